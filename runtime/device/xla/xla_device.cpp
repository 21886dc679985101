#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <unistd.h>

#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/open.h"
#include "runtime/device/xla/backend.h"
#include "runtime/device/xla/execution/platform.h"
#include "runtime/device/xla/pjrt/libtpu.h"
#include "runtime/device/xla/start.h"
#include "runtime/device/xla/tensors/copy.h"
#include "runtime/device/xla/torch_compat/registration.h"

namespace xlaunch::detail {
namespace xla {
namespace {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

KeyValueStore for_plugin(const StorePtr& store) {
  const auto put = [store](const std::string& key, const std::string& value) {
    store->set("pjrt/" + key, value);
  };
  // It polls, as the store's own wait would keep the plugin's other threads from setting keys.
  const auto get = [store](const std::string& key,
                           std::chrono::milliseconds timeout) -> std::optional<std::string> {
    const auto start = std::chrono::steady_clock::now();
    while (!store->check({"pjrt/" + key})) {
      if (std::chrono::steady_clock::now() - start >= timeout) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return store->get_to_str("pjrt/" + key);
  };
  return {put, get};
}

class XlaDevice : public Device {
 public:
  XlaDevice(c10::Device torch_device, StatusPage status)
      : Device(torch_device, {.is_asynchronous = true,
                              .has_own_memory = true,
                              .sums_pairwise = true,
                              .is_traced = true,
                              .widest_float = c10::kFloat}),
        status_(std::move(status)) {}
  XlaDevice(const XlaDevice&) = delete;
  XlaDevice& operator=(const XlaDevice&) = delete;
  ~XlaDevice() override {
    if (monitor_ && getpid() == pid_) Reporter::instance().summarize();
  }

  void join(const StorePtr& store, int rank, int size, int local_rank) override {
    Platform::instance().connect(size > 1 ? for_plugin(store) : KeyValueStore(), local_rank);
    register_backend();
    Platform::current_index() = executor().index;
    monitor_ = std::make_shared<DeviceMonitor>(status_);
    executor().report_to(status_, monitor_);
    Reporter::instance().join(rank, [store](const std::string& topic) {
      try {
        return store->add("told/" + topic, 1) == 1;
      } catch (const c10::DistError&) {
        return true;  // rank 0 serves the store, and may have finished
      }
    });
    const Client& client = Platform::instance().client();
    if (client.devices().size() > 1 && client.all_devices() > client.devices().size()) {
      Reporter::instance().warn(
          "devices", concat("the plugin gives each process ", client.devices().size(),
                            " devices; a rank uses one, and its collectives go through the host"));
    }
  }
  BackendHandle make_backend(const BackendHandle& on_host) override {
    return make_xla_backend(executor(), on_host);
  }

  Pending upload(at::Tensor& tensor) override {
    const bool is_plain = tensor.is_cpu() && tensor.layout() == at::kStrided;
    tensor = is_plain && !tensor.requires_grad() ? upload_tensor(tensor, id) : tensor.to(id);
    return {};
  }

  DeferredTensor read_later(const at::Tensor& tensor) override {
    if (tensor.is_cpu()) return {tensor, {}};
    const at::Tensor on_host = at::empty(tensor.sizes(), tensor.scalar_type());
    return {on_host,
            Pending([on_host, kept = tensor.detach().clone()] { copy_tensor(on_host, kept); })};
  }

  void flush(std::string_view /*collective*/) override {}  // each launch is watched
  void end_program() override { executor().launch(); }
  void start_collectives() override { executor().start_collectives(); }
  void synchronize() override {
    executor().launch();
    executor().wait();
  }

  [[nodiscard]] std::string describe() const override {
    const Client& client = Platform::instance().client();
    return concat(id, " (", client.describe(), "; ", client.devices().size(), " x ",
                  client.devices().front().kind, " in this process, ", client.all_devices(),
                  " in all)");
  }

 private:
  [[nodiscard]] Executor& executor() const { return Platform::instance().executor(id.index()); }

  StatusPage status_;
  std::shared_ptr<DeviceMonitor> monitor_;
  pid_t pid_ = getpid();
};

std::filesystem::path plugin_file(const Settings& settings, const Environment& environment) {
  if (settings.text("hardware.device") == "tpu") return find_libtpu(environment);
  std::string file = settings.text("xla.pjrt_plugin");
  if (file.empty()) throw UsageError("the device xla needs a plugin; give --pjrt-plugin FILE");
  return file;
}

std::filesystem::path cache_folder(const Settings& settings, const Environment& environment) {
  const std::string given = settings.text("xla.cache");
  if (given == "none" || given.empty()) return {};
  if (given != "auto") return std::filesystem::absolute(given);
  std::filesystem::path base = lookup(environment, "XDG_CACHE_HOME").value_or("");
  if (!base.is_absolute())
    base = std::filesystem::path(lookup(environment, "HOME").value_or("")) / ".cache";
  return base.is_absolute() ? base / "xlaunch" / "xla" : std::filesystem::path();
}

void refuse_unsupported(const Settings& settings) {
  if (settings.text("training.precision") == "fp16")
    throw UsageError("an XLA device does not train in fp16; use --precision bf16");
}

}  // namespace

c10::Device start_alone(const std::filesystem::path& plugin) {
  Platform::open([&] { return plugin; }, {}).connect({}, 0);
  register_backend();
  return {c10::kPrivateUse1, 0};
}

}  // namespace xla

void xlaunch_open_xla_device(c10::Device id, const Settings& settings, const StatusPage& status,
                             std::shared_ptr<Device>& opened) {
  xla::refuse_unsupported(settings);
  const Environment environment = current_environment();
  xla::Platform::open([&] { return xla::plugin_file(settings, environment); },
                      xla::cache_folder(settings, environment));
  opened = std::make_shared<xla::XlaDevice>(id, status);
}

}  // namespace xlaunch::detail
