#include "runtime/device/xla/torch_compat/registration.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/xla/execution/platform.h"
#include "runtime/device/xla/tensors/contents.h"

namespace xlaunch::detail::xla {
namespace {

c10::Device current_device() { return {c10::kPrivateUse1, Platform::current_index()}; }

/// A device has one queue, so streams and events order nothing.
struct GuardImpl final : c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = current_device();
    setDevice(device);
    return before;
  }
  c10::Device getDevice() const override { return current_device(); }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) Platform::current_index() = device.index();
  }
  c10::DeviceIndex deviceCount() const noexcept override {
    return Platform::instance().device_count();
  }

  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  void synchronizeStream(const c10::Stream& stream) const override {
    synchronizeDevice(stream.device_index());
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    Executor& executor = Platform::instance().executor(index);
    executor.launch();
    executor.wait();
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return Platform::instance().device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return Platform::current_index(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::createCPUGenerator();
  }
  /// The plugin stages its copies itself.
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    storage.set_nbytes(bytes);
  }
};

struct ContentsAllocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    // libtorch compares addresses, so each is different. None is valid, so a read by the host
    // faults.
    constexpr std::uint64_t kUnmapped = std::uint64_t{1} << 62U;
    constexpr std::uint64_t kAlignment = 64;
    static std::atomic<std::uint64_t> used = 0;
    const std::uint64_t offset = used.fetch_add((bytes / kAlignment + 1) * kAlignment);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<void*>(kUnmapped + offset % kUnmapped), new Contents,
            [](void* contents) { delete static_cast<Contents*>(contents); }, current_device()};
  }
  void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) const override {
    TORCH_CHECK(false, "an XLA device's storage cannot be copied by address; clone the tensor");
  }
};

void refuse_sparse(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  throw UsageError(concat("an XLA device has no sparse tensors (", op.schema().name(),
                          "); use dense ones, as nn::Embedding does without sparse(true)"));
}

/// Never destroyed: taking kernels out at exit would rebuild every operator's table.
torch::Library& library_for(const char* name_space, c10::DispatchKey key) {
  static auto* const libraries = new std::deque<torch::Library>;
  return libraries->emplace_back(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

}  // namespace

c10::Allocator* contents_allocator() {
  static auto* const allocator = new ContentsAllocator;
  return allocator;
}

void register_backend() {
  // Autograd makes its threads for devices at the first backward pass, which may have been earlier.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  static std::once_flag once;
  std::call_once(once, [] {
    using enum c10::DispatchKey;
    if (at::isPrivateUse1HooksRegistered()) {
      throw UsageError(concat("this program has the backend ", c10::get_privateuse1_backend(),
                              ", and libtorch has room for no other; leave out one of the two"));
    }
    // Not "xla", which libtorch would read back from a saved tensor as torch_xla's device.
    c10::register_privateuse1_backend("pjrt");
    static const c10::impl::DeviceGuardImplRegistrar guard(c10::kPrivateUse1, new GuardImpl);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    c10::SetAllocator(c10::kPrivateUse1, contents_allocator());

    register_memory_operators(library_for("aten", PrivateUse1));
    // Its fallback would clone, which copies.
    library_for("aten", Negative).impl("_copy_from", torch::CppFunction::makeFallthrough());
    register_lowerings(library_for("aten", PrivateUse1));
    register_host_fallback(library_for("_", PrivateUse1));
    register_autocast(library_for("aten", AutocastPrivateUse1));
    library_for("_", AutocastPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
    for (const c10::DispatchKey key : {SparsePrivateUse1, SparseCsrPrivateUse1})
      library_for("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<&refuse_sparse>());
  });
}

}  // namespace xlaunch::detail::xla
