#pragma once

#include <xlaunch/runtime.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

/// As unkind as an asynchronous backend may be. Outputs are NaN until `wait()`, and `wait()` throws
/// if anything wrote to the inputs or outputs in the meantime.
class LateBackend : public c10d::Backend {
  using Tensors = std::vector<at::Tensor>;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

 public:
  explicit LateBackend(std::unique_ptr<xlaunch::Runtime> real)
      : Backend(real->rank(), real->size()), real_(std::move(real)) {}

  [[nodiscard]] c10::Device device() const { return real_->device(); }
  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "late"; }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    Tensors copy{tensors[0].clone()};
    return delay(real_->backend()->allreduce(copy, options), tensors[0], tensors[0], copy[0]);
  }
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    Tensors copy{tensors[0].clone()};
    return delay(real_->backend()->broadcast(copy, options), tensors[0], tensors[0], copy[0]);
  }
  WorkPtr _allgather_base(at::Tensor& out, at::Tensor& in,
                          const c10d::AllgatherOptions& options) override {
    at::Tensor result = at::empty_like(out);
    at::Tensor copy = in.clone();
    return delay(real_->backend()->_allgather_base(result, copy, options), in, out, result);
  }
  WorkPtr _reduce_scatter_base(at::Tensor& out, at::Tensor& in,
                               const c10d::ReduceScatterOptions& options) override {
    at::Tensor result = at::empty_like(out);
    at::Tensor copy = in.clone();
    return delay(real_->backend()->_reduce_scatter_base(result, copy, options), in, out, result);
  }
  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return real_->backend()->send(tensors, to, tag);
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    Tensors result{at::empty_like(tensors[0])};
    return delay(real_->backend()->recv(result, from, tag), tensors[0], tensors[0], result[0]);
  }

  std::int64_t bytes = 0;

 private:
  static at::Tensor raw(const at::Tensor& tensor) {
    return tensor.variable_data().flatten().view(at::kByte);
  }

  struct LateWork : c10d::Work {
    bool wait(std::chrono::milliseconds /*timeout*/) override {
      real->wait();
      TORCH_CHECK(input.equal(input_then) && (output == 255).all().item<bool>(),
                  "a tensor was written while a collective was using it");
      output.copy_(result);
      return true;
    }
    WorkPtr real;
    at::Tensor input, input_then, output, result;
  };

  WorkPtr delay(WorkPtr real, const at::Tensor& input, const at::Tensor& output,
                const at::Tensor& result) {
    bytes += static_cast<std::int64_t>(input.nbytes());
    auto work = c10::make_intrusive<LateWork>();
    work->real = std::move(real);
    work->output = raw(output).fill_(255);
    work->input = raw(input);
    work->input_then = work->input.clone();
    work->result = raw(result);
    return work;
  }

  std::unique_ptr<xlaunch::Runtime> real_;
};
