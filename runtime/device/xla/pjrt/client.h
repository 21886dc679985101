#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// PJRT's C API behind a header that does not need it. All calls may come from any thread. The
// plugin's errors are thrown as std::runtime_error, or c10::OutOfMemoryError.
namespace xlaunch::detail::xla {

class Plugin;
class Executable;
/// An array on a device. It keeps its client alive.
class Buffer;

/// Throws UsageError, of one line, for a file that is missing, is no plugin, or is too old or too
/// new for this PJRT or for that version of StableHLO. A plugin is never unloaded.
std::shared_ptr<Plugin> load_plugin(const std::filesystem::path& file,
                                    const std::array<std::int64_t, 3>& stablehlo_version);

/// Where the plugins of several processes find each other. All are empty for a process alone.
/// Several threads may call them at once, and a `put` must not wait for another thread's `get`.
struct KeyValueStore {
  std::function<void(const std::string& key, const std::string& value)> put;
  /// Nothing, if the key has not come in that time.
  std::function<std::optional<std::string>(const std::string& key, std::chrono::milliseconds)> get;
};

struct DeviceInfo {
  int id;  // among all processes' devices
  std::string kind;
};

/// Which devices a program is for.
struct Placement {
  /// Of this process's.
  std::size_t device = 0;
  /// The id of each replica's device, this one among them.
  std::vector<int> replicas;
};

/// A program that has been started.
struct Launch {
  std::vector<std::shared_ptr<Buffer>> outputs;
  /// Returns when it has ended, and throws its error.
  std::function<void()> wait;
};

class Client {
 public:
  /// Throws UsageError if the plugin finds no device, or one that is not supported.
  static std::shared_ptr<Client> create(std::shared_ptr<Plugin> plugin, KeyValueStore store);
  virtual ~Client() = default;

  /// This process's.
  [[nodiscard]] virtual const std::vector<DeviceInfo>& devices() const = 0;
  /// With those of other processes.
  [[nodiscard]] virtual std::size_t all_devices() const = 0;
  /// The file, the platform and the versions, on one line.
  [[nodiscard]] virtual std::string describe() const = 0;

  /// Both take elements in row-major order, and are done with the host's memory when they return.
  virtual std::shared_ptr<Buffer> upload(std::size_t device, const void* data, c10::ScalarType type,
                                         c10::IntArrayRef shape) = 0;
  virtual void download(const Buffer& buffer, std::span<std::byte> into) = 0;

  /// What a program must have been compiled with and for, so that its saved form can be loaded.
  [[nodiscard]] virtual std::string compiler_identity(const Placement& placement) const = 0;
  virtual std::shared_ptr<Executable> compile(const std::string& stablehlo,
                                              const Placement& placement) = 0;
  /// Nothing, if the plugin cannot save programs, or if this one came from `load`.
  virtual std::optional<std::string> save(const Executable& executable) = 0;
  virtual std::shared_ptr<Executable> load(const std::string& saved,
                                           const Placement& placement) = 0;

  /// An argument that the program takes as a donation cannot be used again, unless its position is
  /// in `kept`. `on_end` is called from any thread, perhaps this one, when the device has ended it,
  /// well or not, and before `wait` returns. It is not called if this throws. A plugin may
  /// run the program before it returns, so hold no lock that another replica needs.
  virtual Launch execute(const Executable& executable, std::span<Buffer* const> arguments,
                         std::span<const std::int64_t> kept, std::function<void()> on_end) = 0;
};

}  // namespace xlaunch::detail::xla
