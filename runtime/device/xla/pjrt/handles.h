#pragma once

#include <atomic>

#include "runtime/device/xla/pjrt/plugin.h"

// The owners of the plugin's objects.
namespace xlaunch::detail::xla {

struct ClientHandle {
  ClientHandle(std::shared_ptr<Plugin> its_plugin, KeyValueStore its_store);
  ClientHandle(const ClientHandle&) = delete;
  ClientHandle& operator=(const ClientHandle&) = delete;
  ~ClientHandle();

  std::shared_ptr<Plugin> plugin;
  std::unique_ptr<KeyValueStore> store;
  PJRT_Client* handle = nullptr;
  /// Launches that have not ended. They share the count, and not the client, which must not be
  /// destroyed on one of its own threads.
  std::shared_ptr<std::atomic<int>> running = std::make_shared<std::atomic<int>>(0);
};

class Buffer {
 public:
  Buffer(std::shared_ptr<ClientHandle> its_client, PJRT_Buffer* buffer)
      : client(std::move(its_client)), handle(buffer) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::shared_ptr<ClientHandle> client;
  PJRT_Buffer* handle;
};

class Executable {
 public:
  Executable(std::shared_ptr<ClientHandle> its_client, PJRT_Device* its_device)
      : client(std::move(its_client)), device(its_device) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  std::shared_ptr<ClientHandle> client;
  PJRT_Device* device;
  PJRT_LoadedExecutable* loaded = nullptr;
  PJRT_Executable* compiled = nullptr;
  std::size_t outputs = 0;
  bool is_from_saved_form = false;
};

/// Waits for the event, destroys it, and throws its error.
void await_event(const Plugin& plugin, PJRT_Event* event);

/// Takes the event of a launch. Returns its Launch::wait.
std::function<void()> watch_launch(const ClientHandle& client, PJRT_Event* event,
                                   std::function<void()> on_end);

}  // namespace xlaunch::detail::xla
