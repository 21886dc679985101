#include "runtime/device/xla/backend.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <random>
#include <set>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "runtime/device/xla/execution/platform.h"
#include "runtime/device/xla/tensors/access.h"
#include "runtime/device/xla/tensors/copy.h"

namespace xlaunch::detail::xla {
namespace {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

/// For a result that is in the trace: whatever reads it comes after it.
struct TracedWork final : c10d::Work {
  bool isCompleted() override { return true; }
  bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
};

/// A call on the host's backend, whose result is uploaded in the wait.
struct StagedWork final : c10d::Work {
  explicit StagedWork(Executor& on) : executor(on) {}

  bool isCompleted() override { return is_done; }
  bool wait(std::chrono::milliseconds timeout) override {
    if (is_done) return true;
    if (!on_host) executor.start_collectives();
    TORCH_CHECK(on_host, "this collective could not be started");
    on_host->wait(timeout);
    if (result.defined()) copy_tensor(result, staged);
    is_done = true;
    on_host.reset();
    result.reset();
    staged.reset();
    return true;
  }

  Executor& executor;
  WorkPtr on_host;
  at::Tensor result;
  at::Tensor staged;
  bool is_done = false;
};

at::Tensor host_bytes(const at::Tensor& tensor) { return tensor.view(-1).view(at::kByte); }

at::Tensor only_one(const Tensors& tensors) {
  TORCH_CHECK(tensors.size() == 1, "an XLA device's collectives take one tensor");
  return tensors[0];
}

class HostBackend : public c10d::Backend {
 public:
  HostBackend(Executor& executor, BackendHandle on_host)
      : Backend((*on_host)->getRank(), (*on_host)->getSize()),
        executor_(executor),
        host_(std::move(on_host)) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return host_name() + '/' + host_name(); }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return stage(only_one(tensors), tensors[0], [options](Backend& host, Tensors& staged) {
      return host.allreduce(staged, options);
    });
  }
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const at::Tensor result = options.rootRank == rank_ ? at::Tensor() : only_one(tensors);
    return stage(only_one(tensors), result, [options](Backend& host, Tensors& staged) {
      Tensors bytes{host_bytes(staged[0])};
      return host.broadcast(bytes, options);
    });
  }
  WorkPtr _allgather_base(at::Tensor& whole, at::Tensor& part,
                          const c10d::AllgatherOptions& options) override {
    return stage(part, whole,
                 [options, sizes = whole.sizes().vec()](Backend& host, Tensors& staged) {
                   at::Tensor in = host_bytes(staged[0]);
                   at::Tensor out = host_bytes(staged[0] = staged[0].new_empty(sizes));
                   return host._allgather_base(out, in, options);
                 });
  }
  WorkPtr _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                               const c10d::ReduceScatterOptions& options) override {
    return stage(whole, part,
                 [options, sizes = part.sizes().vec()](Backend& host, Tensors& staged) {
                   at::Tensor in = std::exchange(staged[0], staged[0].new_empty(sizes));
                   return host._reduce_scatter_base(staged[0], in, options);
                 });
  }
  WorkPtr send(Tensors& tensors, int to, int tag) override {
    executor_.start_collectives();
    Tensors bytes{host_bytes(only_one(tensors).cpu().contiguous())};
    return (*host_)->send(bytes, to, tag);
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    auto work = stage(only_one(tensors), tensors[0], [from, tag](Backend& host, Tensors& staged) {
      Tensors bytes{host_bytes(staged[0])};
      return host.recv(bytes, from, tag);
    });
    executor_.start_collectives();
    return work;
  }
  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    executor_.start_collectives();
    return (*host_)->barrier(options);
  }

  void shutdown() override {
    executor_.start_collectives();
    executor_.wait();
    (*host_)->shutdown();
  }
  void abort() override { (*host_)->abort(); }
  void setTimeout(std::chrono::milliseconds timeout) override { (*host_)->setTimeout(timeout); }

 protected:
  [[nodiscard]] std::string host_name() const { return (*host_)->getBackendName(); }

  Executor& executor_;

 private:
  /// `start` gets the input on the host, and leaves there what is to become the result.
  WorkPtr stage(const at::Tensor& input, const at::Tensor& result,
                std::function<WorkPtr(Backend&, Tensors&)> start) {
    const at::NoGradGuard no_grad;
    if (size_ == 1) {
      if (result.defined()) copy_tensor(result, input.reshape(result.sizes()));
      return c10::make_intrusive<TracedWork>();
    }
    auto work = c10::make_intrusive<StagedWork>(executor_);
    work->result = result;
    executor_.defer([work, input, host = host_, start = std::move(start)] {
      const at::NoGradGuard unrecorded;
      Tensors staged{at::empty(input.sizes(), input.scalar_type())};
      copy_tensor(staged[0], input);
      work->on_host = start(**host, staged);
      work->staged = staged[0];
    });
    return work;
  }

  BackendHandle host_;
};

Op combiner_of(const c10d::ReduceOp& op) {
  if (op == c10d::ReduceOp::SUM) return Op::kAdd;
  if (op == c10d::ReduceOp::PRODUCT) return Op::kMultiply;
  if (op == c10d::ReduceOp::MIN) return Op::kMinimum;
  TORCH_CHECK(op == c10d::ReduceOp::MAX, "an XLA device reduces by sum, product, min or max");
  return Op::kMaximum;
}

class NativeBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "xla/" + host_name(); }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return trace(Op::kAllReduce, combiner_of(options.reduceOp), only_one(tensors), tensors[0]);
  }
  WorkPtr _allgather_base(at::Tensor& whole, at::Tensor& part,
                          const c10d::AllgatherOptions& /*options*/) override {
    return trace(Op::kAllGather, std::nullopt, part, whole);
  }
  WorkPtr _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                               const c10d::ReduceScatterOptions& options) override {
    return trace(Op::kReduceScatter, combiner_of(options.reduceOp), whole, part);
  }
  /// A sum of the root's bits with zeros.
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const at::Tensor tensor = only_one(tensors);
    if (tensor.numel() == 0) return c10::make_intrusive<TracedWork>();
    const Executor::Scope scope(executor_);
    constexpr std::array kIntegers{c10::kByte, c10::kShort, c10::kInt, c10::kLong};
    const Type type = kIntegers.at(std::countr_zero(tensor.itemsize()));
    const Value own = select(number(options.rootRank == rank_, c10::kBool),
                             reinterpret(read(tensor), type), constant(0, type));
    const Value sum = Trace::current().add_collective(Op::kAllReduce, Op::kAdd, own, size_);
    write(tensor, reshape(reinterpret(sum, tensor.scalar_type()), tensor.sizes()));
    return c10::make_intrusive<TracedWork>();
  }

 private:
  WorkPtr trace(Op op, std::optional<Op> combiner, const at::Tensor& input,
                const at::Tensor& result) {
    if (input.numel() > 0) {
      const Executor::Scope scope(executor_);
      const Value flat = reshape(read(input), input.numel());
      write(result,
            reshape(Trace::current().add_collective(op, combiner, flat, size_), result.sizes()));
    }
    return c10::make_intrusive<TracedWork>();
  }
};

/// Each rank's device, if the plugin joins those and no others.
std::optional<std::vector<int>> joined_devices(const Executor& executor, c10d::Backend& host) {
  static const std::int64_t this_process = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<std::int64_t>()(entropy);
  }();
  at::Tensor own = at::tensor({this_process, static_cast<std::int64_t>(executor.device_id())});
  at::Tensor all = own.new_empty({own.numel() * host.getSize()});
  host._allgather_base(all, own)->wait();
  std::set<std::int64_t> processes;
  std::vector<int> ids;
  for (std::int64_t index = 0; index < all.numel(); index += 2) {
    processes.insert(all.const_data_ptr<std::int64_t>()[index]);
    ids.push_back(static_cast<int>(all.const_data_ptr<std::int64_t>()[index + 1]));
  }
  const Client& client = Platform::instance().client();
  const bool spans_ranks = client.devices().size() == 1 && client.all_devices() == ids.size();
  if (std::set(ids.begin(), ids.end()).size() < ids.size() ||
      (!spans_ranks && processes.size() > 1))
    return std::nullopt;
  return ids;
}

}  // namespace

BackendHandle make_xla_backend(Executor& executor, const BackendHandle& on_host) {
  const auto ids = (*on_host)->getSize() > 1 ? joined_devices(executor, **on_host) : std::nullopt;
  using Pointer = c10::intrusive_ptr<c10d::Backend>;
  if (ids && executor.use_replicas(*ids))
    return std::make_shared<Pointer>(c10::make_intrusive<NativeBackend>(executor, on_host));
  return std::make_shared<Pointer>(c10::make_intrusive<HostBackend>(executor, on_host));
}

}  // namespace xlaunch::detail::xla
