#include "runtime/device/xla/pjrt/client.h"

#include <algorithm>
#include <fstream>

#include "lib/base/environment.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/xla/pjrt/compile_options.h"
#include "runtime/device/xla/pjrt/handles.h"
#include "runtime/device/xla/pjrt/transfer.h"

namespace xlaunch::detail::xla {
namespace {

/// The first processor's model and instruction sets, on x86 and on Arm.
std::string host_processor() {
  std::ifstream file("/proc/cpuinfo");
  std::string facts;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    for (const std::string_view name : {"model name", "flags", "CPU part", "Features"}) {
      if (line.starts_with(name)) facts += line + '\n';
    }
  }
  return facts;
}

class PjrtClient final : public Client {
 public:
  explicit PjrtClient(std::shared_ptr<ClientHandle> client)
      : client_(std::move(client)), plugin_(*client_->plugin) {
    PJRT_Client* handle = client_->handle;
    const auto name = XLAUNCH_PJRT_CALL(plugin_, PJRT_Client_PlatformName, .client = handle);
    platform_.assign(name.platform_name, name.platform_name_size);
    const auto version = XLAUNCH_PJRT_CALL(plugin_, PJRT_Client_PlatformVersion, .client = handle);
    platform_version_ = on_one_line({version.platform_version, version.platform_version_size});
    all_devices_ = XLAUNCH_PJRT_CALL(plugin_, PJRT_Client_Devices, .client = handle).num_devices;
    const auto own = XLAUNCH_PJRT_CALL(plugin_, PJRT_Client_AddressableDevices, .client = handle);
    handles_.assign(own.addressable_devices, own.addressable_devices + own.num_addressable_devices);
    for (PJRT_Device* device : handles_) devices_.push_back(info_of(device));

    // The plugin has read its flags by now, and does not read them again.
    const Environment environment = current_environment();
    compiler_ = concat(plugin_.identity(), '\n', describe(), '\n', all_devices_, " devices\n",
                       lookup(environment, "XLA_FLAGS").value_or(""), '\n',
                       lookup(environment, "LIBTPU_INIT_ARGS").value_or(""), '\n',
                       lookup(environment, "TPU_PROCESS_BOUNDS").value_or(""), '\n',
                       platform_ == "cpu" ? host_processor() : "");
  }

  const std::vector<DeviceInfo>& devices() const override { return devices_; }
  std::size_t all_devices() const override { return all_devices_; }

  std::string describe() const override {
    const std::string version = platform_version_ == platform_ ? "" : ", " + platform_version_;
    return concat(plugin_.file().string(), " (", platform_, version, ", ", plugin_.versions(), ")");
  }

  std::shared_ptr<Buffer> upload(std::size_t device, const void* data, c10::ScalarType type,
                                 c10::IntArrayRef shape) override {
    return to_device(client_, handles_.at(device), data, type, shape);
  }

  void download(const Buffer& buffer, std::span<std::byte> into) override { to_host(buffer, into); }

  std::string compiler_identity(const Placement& placement) const override {
    const DeviceInfo& device = devices_.at(placement.device);
    return concat(compiler_, device.kind, ' ', device.id, '\n', options_for(placement));
  }

  std::shared_ptr<Executable> compile(const std::string& stablehlo,
                                      const Placement& placement) override {
    constexpr std::string_view kFormat = "mlir";
    const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                               .code = const_cast<char*>(stablehlo.data()),
                               .code_size = stablehlo.size(),
                               .format = kFormat.data(),
                               .format_size = kFormat.size()};
    const std::string options = options_for(placement);
    const auto made = XLAUNCH_PJRT_CALL(plugin_, PJRT_Client_Compile, .client = client_->handle,
                                        .program = &program, .compile_options = options.data(),
                                        .compile_options_size = options.size());
    return adopt(made.executable, placement);
  }

  std::optional<std::string> save(const Executable& executable) override {
    // The CPU plugin would leave out its code, and say so only when it is run.
    if (executable.is_from_saved_form) return std::nullopt;
    if (plugin_.api().PJRT_Executable_Serialize == nullptr) return std::nullopt;
    auto args = XLAUNCH_PJRT_ARGS(PJRT_Executable_Serialize, .executable = executable.compiled);
    if (PJRT_Error* error = plugin_.api().PJRT_Executable_Serialize(&args)) {
      if (plugin_.code_of(error) != PJRT_Error_Code_UNIMPLEMENTED) {
        std::rethrow_exception(plugin_.to_exception(error));
      }
      plugin_.discard(error);
      return std::nullopt;
    }
    std::string saved(args.serialized_bytes, args.serialized_bytes_size);
    args.serialized_executable_deleter(args.serialized_executable);
    return saved;
  }

  // The saved form has the options, and with them the devices, that it was compiled with.
  std::shared_ptr<Executable> load(const std::string& saved, const Placement& placement) override {
    require_own_replica(placement);
    const auto made = XLAUNCH_PJRT_CALL(
        plugin_, PJRT_Executable_DeserializeAndLoad, .client = client_->handle,
        .serialized_executable = saved.data(), .serialized_executable_size = saved.size());
    auto executable = adopt(made.loaded_executable, placement);
    executable->is_from_saved_form = true;
    return executable;
  }

  Launch execute(const Executable& executable, std::span<Buffer* const> arguments,
                 std::span<const std::int64_t> kept, std::function<void()> on_end) override {
    std::vector<PJRT_Buffer*> inputs(arguments.size());
    std::ranges::transform(arguments, inputs.begin(), &Buffer::handle);
    std::vector<PJRT_Buffer*> outputs(executable.outputs);
    PJRT_Buffer* const* input_list = inputs.data();
    PJRT_Buffer** output_list = outputs.data();
    // The launch id stays 0. Collectives meet only between launches with the same id, and a rank
    // may cut its work into other programs than its peers do.
    PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                                .non_donatable_input_indices = kept.data(),
                                .num_non_donatable_input_indices = kept.size()};
    PJRT_Event* ended = nullptr;
    XLAUNCH_PJRT_CALL(plugin_, PJRT_LoadedExecutable_Execute, .executable = executable.loaded,
                      .options = &options, .argument_lists = &input_list, .num_devices = 1,
                      .num_args = inputs.size(), .output_lists = &output_list,
                      .device_complete_events = &ended, .execute_device = executable.device);
    Launch launch{.wait = watch_launch(*client_, ended, std::move(on_end))};
    launch.outputs.reserve(outputs.size());
    for (PJRT_Buffer* output : outputs) {
      launch.outputs.push_back(std::make_shared<Buffer>(client_, output));
    }
    return launch;
  }

 private:
  DeviceInfo info_of(PJRT_Device* device) const {
    PJRT_DeviceDescription* description =
        XLAUNCH_PJRT_CALL(plugin_, PJRT_Device_GetDescription, .device = device).device_description;
    const auto kind =
        XLAUNCH_PJRT_CALL(plugin_, PJRT_DeviceDescription_Kind, .device_description = description);
    return {
        XLAUNCH_PJRT_CALL(plugin_, PJRT_DeviceDescription_Id, .device_description = description).id,
        {kind.device_kind, kind.device_kind_size}};
  }

  void require_own_replica(const Placement& placement) const {
    const int id = devices_.at(placement.device).id;
    if (std::ranges::count(placement.replicas, id) == 1) return;
    throw std::logic_error(concat("the XLA device ", id, " must be once among the replicas [",
                                  join(placement.replicas, ", "), "]"));
  }

  std::string options_for(const Placement& placement) const {
    require_own_replica(placement);
    return compile_options(placement.replicas, platform_);
  }

  std::shared_ptr<Executable> adopt(PJRT_LoadedExecutable* loaded, const Placement& placement) {
    auto executable = std::make_shared<Executable>(client_, handles_.at(placement.device));
    executable->loaded = loaded;
    executable->compiled =
        XLAUNCH_PJRT_CALL(plugin_, PJRT_LoadedExecutable_GetExecutable, .loaded_executable = loaded)
            .executable;
    executable->outputs =
        XLAUNCH_PJRT_CALL(plugin_, PJRT_Executable_NumOutputs, .executable = executable->compiled)
            .num_outputs;
    return executable;
  }

  std::shared_ptr<ClientHandle> client_;
  const Plugin& plugin_;
  std::string platform_;
  std::string platform_version_;
  std::string compiler_;
  std::vector<PJRT_Device*> handles_;
  std::vector<DeviceInfo> devices_;
  std::size_t all_devices_ = 0;
};

}  // namespace

std::shared_ptr<Client> Client::create(std::shared_ptr<Plugin> plugin, KeyValueStore store) {
  const std::string named = "the PJRT plugin " + plugin->file().string();
  constexpr std::string_view kRemedy =
      "; check that this machine has its hardware, and that nothing else holds it";
  std::shared_ptr<ClientHandle> handle;
  try {
    handle = std::make_shared<ClientHandle>(std::move(plugin), std::move(store));
  } catch (const std::exception& error) {
    throw UsageError(
        concat(named, " cannot open its devices (", on_one_line(error.what()), ")", kRemedy));
  }
  auto client = std::make_shared<PjrtClient>(std::move(handle));
  if (client->devices().empty()) throw UsageError(concat(named, " finds no device", kRemedy));
  const std::string& kind = client->devices().front().kind;
  if (kind.starts_with("TPU v2") || kind.starts_with("TPU v3")) {
    throw UsageError(
        concat(kind, " is not supported, as it has two devices a chip; use TPU v4 or later"));
  }
  return client;
}

}  // namespace xlaunch::detail::xla
