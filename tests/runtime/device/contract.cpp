// What runtime/device/device.h promises, on whichever device the job has.
#include <future>

#include "runtime/device/open.h"
#include "runtime/device/random.h"
#include "tests/runtime/support/support.h"

namespace {

namespace detail = xlaunch::detail;

struct OnDevice {
  [[nodiscard]] at::Tensor counting() const { return at::arange(6.0).to(device->id); }

  std::unique_ptr<xlaunch::Runtime> runtime = start();
  std::shared_ptr<detail::Device> device =
      detail::open_device(runtime->device(), {}, xlaunch::StatusPage::attach(""));
};

}  // namespace

TEST_SUITE_BEGIN("device");

TEST_CASE_FIXTURE(OnDevice, "an upload from another thread arrives with its shape and values") {
  const at::Tensor matrix = at::arange(6.0).view({2, 3});
  for (const at::Tensor& original : {matrix, matrix.t(), matrix.to(at::kBool), at::empty({0})}) {
    at::Tensor tensor = original;
    std::async(std::launch::async, [&] { return device->upload(tensor); }).get().wait();
    CHECK(tensor.device() == device->id);
    CHECK((tensor.scalar_type() == original.scalar_type()));
    CHECK(distance(tensor, original) == 0);
  }
}

TEST_CASE_FIXTURE(OnDevice, "only a device with its own memory copies, and then at once") {
  const at::Tensor original = at::ones({4});
  at::Tensor tensor = original;
  auto upload = device->upload(tensor);
  original.fill_(2);
  upload.wait();
  CHECK(detail::is_in_host_memory(tensor) != device->capabilities.has_own_memory);
  CHECK(distance(tensor, at::full({4}, device->capabilities.has_own_memory ? 1 : 2)) == 0);
}

TEST_CASE_FIXTURE(OnDevice, "a tensor that is there already is not copied") {
  const at::Tensor there = counting();
  at::Tensor tensor = there;
  device->upload(tensor).wait();
  CHECK(tensor.is_same(there));
  const at::Tensor on_host = at::ones({2});
  CHECK(device->read_later(on_host).read().is_same(on_host));
}

TEST_CASE_FIXTURE(OnDevice, "a deferred read gives the values from when it was asked for") {
  const at::Tensor values = counting();
  const auto doubled = device->read_later(values * 2);
  const detail::DeferredNumber last(*device, values[5]);
  values.zero_();
  device->flush();
  CHECK(detail::is_in_host_memory(doubled.read()));
  CHECK(distance(doubled.read(), at::arange(6.0) * 2) == 0);
  CHECK(last.read() == 5);
}

TEST_CASE_FIXTURE(OnDevice, "a copy to the host is whole after synchronize") {
  const at::Tensor staging =
      at::zeros({6}, at::TensorOptions().pinned_memory(device->capabilities.has_own_memory));
  staging.copy_(counting(), /*non_blocking=*/true);
  device->synchronize();
  CHECK(distance(staging, at::arange(6.0)) == 0);
}

TEST_CASE_FIXTURE(OnDevice, "the random state is found with no tensor at hand, and restored") {
  const auto draw = [&] { return at::rand({8}, at::TensorOptions(device->id)); };
  const at::Tensor earlier = draw();
  const auto state = detail::RandomState::of(detail::device_in_use({}));
  const at::Tensor first = draw();
  state.restore();
  CHECK(distance(draw(), first) == 0);
  CHECK(distance(earlier, first) > 0);
}

TEST_SUITE_END();
