// Small programs that each break one rule of the simulated GPUs. With "mended", they keep it.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>
#include <c10/core/Event.h>

#include <map>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "tests/gpu/cases/streams.h"
#include "tests/sim/nccl.h"

namespace {

const c10::Device kGpu(c10::kCUDA, 0);

c10::Stream current_stream() { return c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(kGpu); }

void order(c10::Stream first, c10::Stream second) {
  c10::Event event(c10::kCUDA);
  event.record(first);
  event.block(second);
}

void read_unordered(bool is_mended) {
  const c10::Stream side = side_stream(kGpu);
  const at::Tensor tensor = at::ones({4}, kGpu);
  if (is_mended) order(current_stream(), side);
  const c10::StreamGuard on_side(side);
  (void)tensor.sum();
}

void write_overlapping(bool is_mended) {
  const at::Tensor tensor = at::ones({4}, kGpu);
  const c10::Stream side = side_stream(kGpu);
  (void)tensor.slice(0, 0, 2).sum();
  const c10::StreamGuard on_side(side);
  tensor.slice(0, is_mended ? 2 : 1).neg_();
}

void reuse_early(bool is_mended) {
  {
    const at::Tensor tensor = at::ones({4}, kGpu);
    const c10::StreamGuard on_side(side_stream(kGpu));
    (void)tensor.sum();
    if (is_mended) tensor.record_stream(current_stream());
  }
  (void)at::ones({4}, kGpu);
}

void use_freed(bool is_mended) {
  at::Tensor owner = at::ones({4}, kGpu);
  const at::Tensor alias = at::from_blob(owner.data_ptr(), {4}, owner.options());
  if (!is_mended) owner.reset();
  (void)alias.sum();
}

void mix_gpus(bool is_mended) {
  const at::Tensor other = at::ones({4}, c10::Device(c10::kCUDA, 1));
  (void)at::ones({4}, kGpu).mul(is_mended ? other.to(kGpu) : other);
}

void mix_with_host(bool is_mended) {
  (void)at::ones({4}, kGpu).mul(is_mended ? at::ones({}) : at::ones({4}));
}

void read_pinned_early(bool is_mended) {
  const at::Tensor pinned = at::ones({1}, kGpu).to(c10::kCPU, /*non_blocking=*/true);
  if (is_mended) current_stream().synchronize();
  (void)pinned.item<float>();
}

void refill_pinned_early(bool is_mended) {
  const at::Tensor pinned = at::ones({1}).pin_memory();
  (void)pinned.to(kGpu, /*non_blocking=*/!is_mended);
  pinned.zero_();
}

void follow_device_pointer(bool is_mended) {
  const at::Tensor tensor = at::ones({1}, is_mended ? c10::kCPU : c10::kCUDA);
  *static_cast<volatile float*>(tensor.data_ptr()) = 2;
}

auto connected_nccl() {
  auto nccl = c10::make_intrusive<sim::ProcessGroupNCCL>(
      c10::make_intrusive<c10d::HashStore>(), 0, 1, sim::ProcessGroupNCCL::Options::create());
  nccl->eagerConnectSingleDevice(kGpu);
  return nccl;
}

void skip_collective_wait(bool is_mended) {
  const auto nccl = connected_nccl();
  std::vector<at::Tensor> tensors{at::ones({4}, kGpu)};
  const auto work = nccl->allreduce(tensors, {});
  if (is_mended) work->wait();
  (void)tensors[0].sum();
  nccl->shutdown();
}

void abort_after_shutdown(bool is_mended) {
  const auto nccl = connected_nccl();
  if (!is_mended) nccl->shutdown();
  nccl->abort();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(bool)> programs = {
      {"read_unordered", read_unordered},
      {"write_overlapping", write_overlapping},
      {"reuse_early", reuse_early},
      {"use_freed", use_freed},
      {"mix_gpus", mix_gpus},
      {"mix_with_host", mix_with_host},
      {"read_pinned_early", read_pinned_early},
      {"refill_pinned_early", refill_pinned_early},
      {"follow_device_pointer", follow_device_pointer},
      {"skip_collective_wait", skip_collective_wait},
      {"abort_after_shutdown", abort_after_shutdown},
  };
  const std::string name = argc > 1 ? argv[1] : "";
  if (name != "mended") {
    programs.at(name)(false);
    return 0;
  }
  for (const auto& [each, program] : programs) {
    program(true);
    c10::impl::VirtualGuardImpl(c10::kCUDA).synchronizeDevice(0);
  }
}
