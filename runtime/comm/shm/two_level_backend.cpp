// CPU ranks on several hosts. Only one rank of each host puts a reduction on the network.
#include <ATen/core/grad_mode.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "runtime/comm/backend.h"
#include "runtime/comm/error.h"
#include "runtime/comm/shm/queued_work.h"

namespace xlaunch::detail {
namespace {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

/// Up to this, a collective's time is that of its hops, and it is not worth a thread.
constexpr std::size_t kSmallBytes = 1024;

struct Levels {
  void all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op,
                  std::chrono::milliseconds timeout) const {
    Tensors tensors{tensor};
    c10d::AllreduceOptions options;
    options.reduceOp = op;
    options.timeout = timeout;
    (*on_host)->setTimeout(timeout);  // it takes none from a call, and these run one at a time
    try {
      (*on_host)->allreduce(tensors, options)->wait();
      if (leaders) (*leaders)->allreduce(tensors, options)->wait();
      (*on_host)->broadcast(tensors)->wait();
    } catch (const PeerError& error) {
      throw PeerError(std::string("on this host, local ") + error.what());
    } catch (const MismatchError& error) {
      throw std::runtime_error(std::string("on this host, by local rank, ") + error.what());
    }
  }

  BackendHandle on_host;
  BackendHandle leaders;
};

bool suits_levels(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  using Op = c10d::ReduceOp;
  return tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.is_contiguous() &&
         (op == Op::SUM || op == Op::MIN || op == Op::MAX || op == Op::PRODUCT);
}

class TwoLevelBackend : public c10d::Backend {
 public:
  TwoLevelBackend(BackendHandle all, Levels levels)
      : Backend((*all)->getRank(), (*all)->getSize()),
        all_(std::move(all)),
        levels_(std::move(levels)) {}
  TwoLevelBackend(const TwoLevelBackend&) = delete;
  TwoLevelBackend& operator=(const TwoLevelBackend&) = delete;
  ~TwoLevelBackend() override { (*levels_.on_host)->abort(); }

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "shm+gloo"; }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (tensors.size() != 1 || !suits_levels(tensors[0], options.reduceOp))
      return (*all_)->allreduce(tensors, options);
    return submit(tensors[0], [tensor = tensors[0], options](const Levels& levels) {
      levels.all_reduce(tensor, options.reduceOp, options.timeout);
    });
  }

  WorkPtr _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                               const c10d::ReduceScatterOptions& options) override {
    if (!suits_levels(whole, options.reduceOp) || !is_part_of(whole, part))
      return (*all_)->_reduce_scatter_base(part, whole, options);
    return submit(whole, [part, whole, options, rank = rank_](const Levels& levels) {
      const at::Tensor sums = whole.flatten().clone();
      levels.all_reduce(sums, options.reduceOp, options.timeout);
      part.copy_(sums.narrow(0, rank * part.numel(), part.numel()).view_as(part));
    });
  }

  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    return (*all_)->reduce_scatter(outputs, inputs, options);
  }

  /// Gloo's ring takes a hop for each rank. As a sum with zeros, a small part takes one a host.
  WorkPtr _allgather_base(at::Tensor& whole, at::Tensor& part,
                          const c10d::AllgatherOptions& options) override {
    if (part.nbytes() > kSmallBytes || part.scalar_type() != at::kByte ||
        !suits_levels(whole, c10d::ReduceOp::SUM) || !is_part_of(whole, part))
      return (*all_)->_allgather_base(whole, part, options);
    return submit(part, [whole, part, options, rank = rank_](const Levels& levels) {
      const at::Tensor own = part.flatten().clone();  // it may lie within the whole
      whole.zero_().view(-1).narrow(0, rank * own.numel(), own.numel()).copy_(own);
      levels.all_reduce(whole, c10d::ReduceOp::SUM, options.timeout);
    });
  }

  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override {
    return (*all_)->allgather(outputs, inputs, options);
  }
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return (*all_)->broadcast(tensors, options);
  }
  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    return (*all_)->barrier(options);
  }
  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return (*all_)->send(tensors, to, tag);
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return (*all_)->recv(tensors, from, tag);
  }

 private:
  [[nodiscard]] bool is_part_of(const at::Tensor& whole, const at::Tensor& part) const {
    return whole.dtype() == part.dtype() && whole.numel() == part.numel() * size_;
  }

  template <typename Run>
  WorkPtr submit(const at::Tensor& sent, Run run) {
    const auto ticket = queue_->submit(
        [levels = levels_, run = std::move(run)] {
          const at::NoGradGuard no_grad;
          run(levels);
        },
        sent.nbytes() > kSmallBytes);
    return c10::make_intrusive<shm::QueuedWork>(queue_, ticket);
  }

  BackendHandle all_;
  Levels levels_;
  std::shared_ptr<shm::TaskQueue> queue_ = std::make_shared<shm::TaskQueue>();
};

}  // namespace

BackendHandle make_two_level_backend(BackendHandle all, BackendHandle on_host,
                                     BackendHandle leaders) {
  return share(c10::make_intrusive<TwoLevelBackend>(
      std::move(all), Levels{std::move(on_host), std::move(leaders)}));
}

}  // namespace xlaunch::detail
