// The shared-memory transport as a c10d backend.
#include "runtime/comm/backend.h"

#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "lib/base/host.h"
#include "lib/base/text.h"
#include "runtime/comm/shm/queued_work.h"
#include "runtime/comm/shm/reductions.h"

namespace xlaunch::detail {
namespace {

using shm::Transport;
using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

constexpr std::size_t kBackgroundBytes = std::size_t{256} * 1024;

/// Shared with the works, which may outlive their backend.
struct Queues {
  Queues(std::unique_ptr<shm::Segment> segment, std::chrono::milliseconds timeout)
      : transport(std::move(segment), timeout) {}

  Transport transport;
  shm::TaskQueue collectives;
  shm::TaskQueue sends;
  shm::TaskQueue receives;
};

shm::Call call_of(std::string_view name, const at::Tensor& tensor, std::int64_t argument = 0) {
  shm::Call call{.elements = tensor.numel(), .argument = argument};
  name.copy(call.name.data(), call.name.size() - 1);
  std::string_view(c10::toString(tensor.scalar_type()))
      .copy(call.type.data(), call.type.size() - 1);
  return call;
}

std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.is_contiguous(),
              "the shm backend takes contiguous CPU tensors");
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

template <typename Item>
Item& only(std::vector<Item>& items) {
  TORCH_CHECK(items.size() == 1, "the shm backend takes one tensor a call, not ", items.size());
  return items.front();
}

Reduce reduce_of(const c10d::ReduceOp& op) {
  switch (op.op_) {
    case c10d::ReduceOp::SUM:
      return Reduce::kSum;
    case c10d::ReduceOp::AVG:
      return Reduce::kMean;
    case c10d::ReduceOp::MIN:
      return Reduce::kMin;
    case c10d::ReduceOp::MAX:
      return Reduce::kMax;
    case c10d::ReduceOp::PRODUCT:
      return Reduce::kProduct;
    default:
      TORCH_CHECK(false, "the shm backend reduces by SUM, AVG, MIN, MAX or PRODUCT");
  }
}

class ShmBackend : public c10d::Backend {
 public:
  ShmBackend(std::unique_ptr<shm::Segment> segment, std::chrono::milliseconds timeout)
      : Backend(segment->rank(), segment->size()),
        queues_(std::make_shared<Queues>(std::move(segment), timeout)),
        first_timeout_(timeout) {}
  ShmBackend(const ShmBackend&) = delete;
  ShmBackend& operator=(const ShmBackend&) = delete;
  ~ShmBackend() override { queues_->transport.abort(); }

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "shm"; }
  void abort() override { queues_->transport.abort(); }
  void setTimeout(std::chrono::milliseconds timeout) override {
    queues_->transport.set_timeout(timeout == c10d::kUnsetTimeout ? first_timeout_ : timeout);
  }

  WorkPtr barrier(const c10d::BarrierOptions& /*options*/) override {
    return collective({}, [](Transport& transport) { transport.barrier({.name = {"barrier"}}); });
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const int root = checked_rank(options.rootRank);
    return collective(tensors, [call = call_of("broadcast", only(tensors), root), root,
                                data = bytes_of(only(tensors))](Transport& transport) {
      transport.broadcast(call, data, root);
    });
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const at::Tensor& tensor = only(tensors);
    const auto reduction = shm::reduction_for(tensor.scalar_type(), reduce_of(options.reduceOp));
    return collective(tensors, [call = call_of("all_reduce", tensor, options.reduceOp.op_),
                                data = bytes_of(tensor), reduction](Transport& transport) {
      transport.all_reduce(call, data, reduction);
    });
  }

  WorkPtr _allgather_base(at::Tensor& whole, at::Tensor& part,
                          const c10d::AllgatherOptions& /*options*/) override {
    check_parts(whole, part);
    return collective({whole, part}, [call = call_of("all_gather", part), out = bytes_of(whole),
                                      in = bytes_of(part)](Transport& transport) {
      transport.all_gather(call, out, in);
    });
  }

  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& /*options*/) override {
    const at::Tensor& part = only(inputs);
    TORCH_CHECK(std::ssize(only(outputs)) == size_, "all_gather needs one output for each rank");
    const at::Tensor whole = part.new_empty({size_, part.numel()});
    return collective({whole, part}, [call = call_of("all_gather", part), in = bytes_of(part),
                                      whole, parts = only(outputs)](Transport& transport) {
      transport.all_gather(call, bytes_of(whole), in);
      const at::NoGradGuard no_grad;
      std::int64_t rank = 0;
      for (const auto& out : parts) out.copy_(whole[rank++].view_as(out));
    });
  }

  WorkPtr _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                               const c10d::ReduceScatterOptions& options) override {
    check_parts(whole, part);
    const auto reduction = shm::reduction_for(part.scalar_type(), reduce_of(options.reduceOp));
    return collective({whole, part}, [call = call_of("reduce_scatter", part, options.reduceOp.op_),
                                      out = bytes_of(part), in = bytes_of(whole),
                                      reduction](Transport& transport) {
      transport.reduce_scatter(call, out, in, reduction);
    });
  }

  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    at::Tensor whole = at::stack(only(inputs)).detach();
    return _reduce_scatter_base(only(outputs), whole, options);
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return submit(
        queues_->sends, tensors, true,
        [call = call_of("message", only(tensors), tag), data = bytes_of(only(tensors)),
         to = checked_rank(to)](Transport& transport) { transport.send(call, data, to); });
  }

  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return submit(
        queues_->receives, tensors, true,
        [call = call_of("message", only(tensors), tag), data = bytes_of(only(tensors)),
         from = checked_rank(from)](Transport& transport) { transport.receive(call, data, from); });
  }

 private:
  int checked_rank(std::int64_t rank) const {
    TORCH_CHECK(rank >= 0 && rank < size_, "there is no rank ", rank, " in a group of ", size_);
    return static_cast<int>(rank);
  }

  void check_parts(const at::Tensor& whole, const at::Tensor& part) const {
    TORCH_CHECK(whole.dtype() == part.dtype() && whole.numel() == part.numel() * size_,
                "the whole tensor must hold ", size_, " parts of ", part.numel(), ' ', part.dtype(),
                ", not ", whole.numel(), ' ', whole.dtype());
  }

  template <typename Run>
  WorkPtr collective(Tensors tensors, Run run) {
    const bool in_background =
        size_ > 1 && !tensors.empty() && tensors[0].nbytes() >= kBackgroundBytes &&
        // Otherwise the thread would only take turns with the caller on its one core.
        (at::get_num_threads() > 1 || cores_ >= 2 * size_);
    return submit(queues_->collectives, std::move(tensors), in_background, std::move(run));
  }

  /// `tensors` are kept alive until `run` is over.
  template <typename Run>
  WorkPtr submit(shm::TaskQueue& queue, Tensors tensors, bool in_background, Run run) {
    const auto ticket = queue.submit([&transport = queues_->transport, kept = std::move(tensors),
                                      run = std::move(run)] { run(transport); },
                                     in_background);
    return c10::make_intrusive<shm::QueuedWork>(std::shared_ptr<shm::TaskQueue>(queues_, &queue),
                                                ticket);
  }

  std::shared_ptr<Queues> queues_;
  std::chrono::milliseconds first_timeout_;
  int cores_ = cores_in_affinity_mask();
};

}  // namespace

BackendHandle make_shm_backend(std::unique_ptr<shm::Segment> segment,
                               std::chrono::milliseconds timeout) {
  return share(c10::make_intrusive<ShmBackend>(std::move(segment), timeout));
}

std::pair<BackendHandle, std::string> connect_shm(const Rendezvous& rendezvous) {
  std::unique_ptr<shm::Segment> segment;
  std::string failure;
  const auto attempt = [&](const auto& open) {
    try {
      segment = open();
    } catch (const std::runtime_error& error) {
      failure = concat("rank ", rendezvous.rank, ": ", error.what());
    }
  };
  if (rendezvous.rank == 0) attempt([&] { return shm::Segment::create(rendezvous.size); });
  const std::string handle = rendezvous.broadcast("segment", segment ? segment->handle() : "");
  if (rendezvous.rank != 0 && !handle.empty())
    attempt([&] { return shm::Segment::join(handle, rendezvous.rank, rendezvous.size); });
  failure = rendezvous.any_text("shm", failure);
  if (!failure.empty()) return {nullptr, failure};
  return {make_shm_backend(std::move(segment), rendezvous.timeout), ""};
}

}  // namespace xlaunch::detail
