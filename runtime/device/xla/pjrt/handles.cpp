#include "runtime/device/xla/pjrt/handles.h"

#include <future>
#include <tuple>

#include "runtime/device/xla/pjrt/key_value.h"

namespace xlaunch::detail::xla {
namespace {

void destroy_event(const Plugin& plugin, PJRT_Event* event) {
  plugin.destroy(plugin.api().PJRT_Event_Destroy,
                 XLAUNCH_PJRT_ARGS(PJRT_Event_Destroy, .event = event));
}

struct RunningLaunch {
  std::shared_ptr<Plugin> plugin;
  std::shared_ptr<std::atomic<int>> running;
  PJRT_Event* event;
  std::function<void()> on_end;
  std::promise<void> ended;
  ExitDelay exit_delay;
};

void end_launch(PJRT_Error* error, void* user_arg) {
  const std::unique_ptr<RunningLaunch> launch(static_cast<RunningLaunch*>(user_arg));
  destroy_event(*launch->plugin, launch->event);
  // At exit, what it refers to may be destroyed.
  if (launch->on_end && !plugins_are_gone()) launch->on_end();
  launch->on_end = nullptr;
  const std::exception_ptr failure = error ? launch->plugin->to_exception(error) : nullptr;
  --*launch->running;
  if (failure) {
    launch->ended.set_exception(failure);
  } else {
    launch->ended.set_value();
  }
}

}  // namespace

ClientHandle::ClientHandle(std::shared_ptr<Plugin> its_plugin, KeyValueStore its_store)
    : plugin(std::move(its_plugin)), store(std::make_unique<KeyValueStore>(std::move(its_store))) {
  auto args = XLAUNCH_PJRT_ARGS(PJRT_Client_Create);
  set_key_value_callbacks(args, *store);
  handle = plugin->call(plugin->api().PJRT_Client_Create, args).client;
}

ClientHandle::~ClientHandle() {
  // Destroying a client waits for its work, which may wait for a rank that has died.
  if (*running > 0 || plugins_are_gone()) {
    std::ignore = store.release();
    return;
  }
  plugin->destroy(plugin->api().PJRT_Client_Destroy,
                  XLAUNCH_PJRT_ARGS(PJRT_Client_Destroy, .client = handle));
}

Buffer::~Buffer() {
  const Plugin& plugin = *client->plugin;
  plugin.destroy(plugin.api().PJRT_Buffer_Destroy,
                 XLAUNCH_PJRT_ARGS(PJRT_Buffer_Destroy, .buffer = handle));
}

Executable::~Executable() {
  const Plugin& plugin = *client->plugin;
  plugin.destroy(plugin.api().PJRT_Executable_Destroy,
                 XLAUNCH_PJRT_ARGS(PJRT_Executable_Destroy, .executable = compiled));
  plugin.destroy(plugin.api().PJRT_LoadedExecutable_Destroy,
                 XLAUNCH_PJRT_ARGS(PJRT_LoadedExecutable_Destroy, .executable = loaded));
}

void await_event(const Plugin& plugin, PJRT_Event* event) {
  auto args = XLAUNCH_PJRT_ARGS(PJRT_Event_Await, .event = event);
  PJRT_Error* error = plugin.api().PJRT_Event_Await(&args);
  destroy_event(plugin, event);
  if (error) std::rethrow_exception(plugin.to_exception(error));
}

std::function<void()> watch_launch(const ClientHandle& client, PJRT_Event* event,
                                   std::function<void()> on_end) {
  auto* launch = new RunningLaunch{client.plugin, client.running, event, std::move(on_end)};
  std::shared_future<void> ended = launch->ended.get_future();
  ++*client.running;
  auto args = XLAUNCH_PJRT_ARGS(PJRT_Event_OnReady, .event = event, .callback = end_launch,
                                .user_arg = launch);
  if (PJRT_Error* error = client.plugin->api().PJRT_Event_OnReady(&args)) end_launch(error, launch);
  return [ended = std::move(ended)] {
    refuse_forked_child();
    ended.get();
  };
}

}  // namespace xlaunch::detail::xla
