#pragma once

#include <concepts>
#include <sstream>

#include "xlaunch/checkpoints.h"
#include "xlaunch/detail/module_pointer.h"
#include "xlaunch/detail/prepare_errors.h"
#include "xlaunch/group.h"
#include "xlaunch/loader.h"
#include "xlaunch/log.h"
#include "xlaunch/model.h"
#include "xlaunch/optimizer.h"
#include "xlaunch/script_model.h"

namespace xlaunch {

/// One process's part in a training job, and the group of all its ranks. It takes its place and
/// settings from the environment that xlaunch or torchrun gives; without one, it is a world of one.
/// Create it first: it seeds libtorch.
class Runtime : public Group {
 public:
  Runtime();
  /// Sends tensors through a process group that the program already has.
  Runtime(const c10::intrusive_ptr<c10d::Backend>& backend,
          const c10::intrusive_ptr<c10d::Store>& store, c10::Device device);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  [[nodiscard]] int world_size() const { return size(); }
  /// This rank's number among those of its node.
  [[nodiscard]] int local_rank() const;
  /// Where prepared models and batches are. Put other inputs there too.
  [[nodiscard]] c10::Device device() const;
  /// The micro-batches in an update, for a loop that cuts its batches without a loader.
  [[nodiscard]] std::int64_t accumulation_steps() const;
  /// The value of a setting, such as "training.precision".
  [[nodiscard]] std::string setting(std::string_view key) const;

  /// Moves the module, which may be a `torch::jit::Module`, to the device, and gives it rank 0's
  /// weights. Collective.
  template <detail::MutableModule Module>
  auto prepare(Module&& module, const DdpOptions& options = {}) {
    return Model(job_, detail::module_pointer(std::forward<Module>(module)), options);
  }
  /// After the model whose parameters it holds. Collective.
  template <std::derived_from<torch::optim::Optimizer> Stock>
    requires(!std::is_const_v<Stock>)
  Optimizer prepare(Stock& optimizer) {
    return {job_, optimizer};
  }
  PlateauScheduler prepare(torch::optim::ReduceLROnPlateauScheduler& scheduler) {
    return {job_, scheduler};
  }
  /// Any sized `torch::data` data set, the same on every rank. Examples are stacked, or `collate`
  /// makes a batch of any type from a vector of them. Collective.
  template <detail::AnyDataset Dataset, typename Collate = detail::StackExamples>
  auto prepare(Dataset dataset, const LoaderOptions& options, Collate collate = {}) {
    using Batch = decltype(detail::batch_type<Dataset, Collate>())::type;
    if constexpr (std::is_void_v<Batch>) {
      return detail::NotPrepared();
    } else {
      return Loader<Batch>(job_, detail::erase_type<Batch>(std::move(dataset), std::move(collate)),
                           options);
    }
  }
  /// All three at once, for `auto [model, optimizer, loader]`.
  template <typename Module, typename Stock, detail::AnyDataset Dataset, typename... Collate>
  auto prepare(Module&& module, Stock& optimizer, Dataset dataset, const LoaderOptions& options,
               Collate... collate) {
    return std::tuple{prepare(std::forward<Module>(module)), prepare(optimizer),
                      prepare(std::move(dataset), options, std::move(collate)...)};
  }
  /// A loader over this rank's own batches: `next()` returns an optional one, empty at the end of
  /// an epoch. Ranks may have different numbers of them. A batch's samples are the rows of its
  /// first tensor.
  template <std::invocable Next>
  auto prepare_stream(Next next) {
    return Loader<detail::StreamBatchOf<Next>>(job_, detail::erase_stream(std::move(next)));
  }
  /// Prepares a part of a model as soon as it is built and initialised, and returns it. Under zero3
  /// only this rank's shard stays, so the whole model need never fit. Collective.
  template <detail::AnyModule Module>
  Module shard(Module part, const DdpOptions& options = {}) {
    (void)prepare(part, options);
    return part;
  }

  /// In place of `loss.backward()`, for a loss that is a mean over this rank's batch: weights it,
  /// scales it for fp16, and reduces the gradients when an update is due. Collective.
  void backward(const at::Tensor& loss, const BackwardOptions& options = {});
  void backward(const at::Tensor& loss, std::int64_t count) { backward(loss, {.count = count}); }
  /// A count that is a tensor on a GPU is waited for.
  template <detail::Count T>
  void backward(const at::Tensor& loss, const T& count) {
    backward(loss, {.count = detail::as_number(count)});
  }
  /// Backward passes in this scope leave gradients unreduced, unless they are sharded.
  Scope no_sync();

  /// Checkpoints of these prepared models, optimizers, loaders and schedulers, in a folder or at a
  /// URL. Collective.
  template <typename... Prepared>
  Checkpoints checkpoints(const std::filesystem::path& folder, const CheckpointOptions& options,
                          const Prepared&... prepared) {
    Checkpoints made(job_, folder, options);
    (made.add(prepared), ...);
    return made;
  }
  template <typename... Prepared>
  Checkpoints checkpoints(const std::filesystem::path& folder, const Prepared&... prepared) {
    return checkpoints(folder, CheckpointOptions(), prepared...);
  }

  /// The rows of all ranks for the present batch, in the loader's order, without fillers. Rows
  /// that are shorter than another rank's are padded at the end.
  [[nodiscard]] at::Tensor gather_for_metrics(const at::Tensor& rows, double padding = 0) const;
  /// The sum over the ranks of a value that each has computed from the present batch, without
  /// fillers.
  [[nodiscard]] at::Tensor sum_for_metrics(const at::Tensor& value) const;
  template <detail::Number T>
  [[nodiscard]] auto sum_for_metrics(T value) const {
    return all_reduce<detail::Widened<T>>(is_filler() ? 0 : value);
  }

  /// Makes rank 0 write `metrics.jsonl` in this folder, and show progress. Collective.
  void open_log(const std::filesystem::path& folder, const LogOptions& options = {});
  /// Adds to the present update's line. Values of one name are averaged over ranks and batches,
  /// weighted by samples, or by `count` if it is given. Any ranks may call it.
  void log(const std::vector<Metric>& metrics, std::optional<double> count = {});
  /// Writes what has been logged now, rather than during the next update. Collective.
  void flush_log();

  /// Prints a line on rank 0 only.
  template <typename... Parts>
  void print(const Parts&... parts) const {
    if (!is_main()) return;
    std::ostringstream line;
    (line << ... << parts);
    print_line(line.str());
  }
  /// Every rank runs `work` and waits for the others, which may take longer than --hang-timeout.
  void long_work(const std::function<void()>& work) const;
  /// Runs long `work` on rank 0, and on the others once that is over: for downloads and caches.
  void main_rank_first(const std::function<void()>& work) const;

  // These four only make the compiler say what `prepare` takes.
  template <typename Other>
    requires(!detail::PreparedAlone<Other>)
  auto prepare(Other&& /*other*/) {
    return detail::refuse_to_prepare<Other>();
  }
  template <typename Other, typename... Collate>
    requires(!detail::MutableModule<Other> && !detail::AnyDataset<std::remove_cvref_t<Other>>)
  auto prepare(Other&& /*other*/, const LoaderOptions& /*options*/, Collate&&... /*collate*/) {
    return detail::refuse_to_prepare<Other>();
  }
  template <typename First, typename Second, typename... Third>
    requires(!detail::AnyOptions<Second> && sizeof...(Third) <= 1)
  auto prepare(First&& /*first*/, Second&& /*second*/, Third&&... /*third*/) {
    static_assert(detail::kNever<First>,
                  "prepare() takes a module, an optimizer, or a data set with its options, or all "
                  "of them: prepare(net, adamw, dataset, {.global_batch_size = 64})");
    return detail::NotPrepared();
  }
  template <typename Module, typename Stock, typename Data, typename... Collate>
    requires(!std::is_lvalue_reference_v<Stock> || !detail::AnyDataset<std::remove_cvref_t<Data>>)
  auto prepare(Module&& /*module*/, Stock&& /*optimizer*/, Data&& /*data*/,
               const LoaderOptions& /*options*/, Collate&&... /*collate*/) {
    using Wrong = std::conditional_t<std::is_lvalue_reference_v<Stock>, Data, Stock>;
    const auto refused = detail::refuse_to_prepare<Wrong>();
    return std::tuple{refused, refused, refused};
  }

 private:
  friend int run(const std::function<void(Runtime&)>& program);
  explicit Runtime(std::shared_ptr<detail::Job> job);
  [[nodiscard]] bool is_filler() const;
  static void print_line(const std::string& line);

  std::shared_ptr<detail::Job> job_;
};

/// Runs a program with a runtime, and returns its exit code: 0, 75 after a preemption, 2 for a bad
/// setting, or 1 for any other exception, which is printed and reported to the launcher.
int run(const std::function<void(Runtime&)>& program);

}  // namespace xlaunch
