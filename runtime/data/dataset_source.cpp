#include <ATen/Parallel.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "lib/base/text.h"
#include "runtime/data/sampler.h"
#include "runtime/data/source.h"
#include "runtime/device/random.h"
#include "runtime/torch_compat/private_calls.h"

namespace xlaunch {
namespace {

/// Set while this thread reads from a data set.
thread_local std::optional<std::uint64_t> epoch_seed;

}  // namespace

at::Generator sample_generator(std::size_t index) {
  if (!epoch_seed) {
    throw std::logic_error(
        "sample_generator() works only while a prepared loader reads its data set");
  }
  return detail::torch_private::createCPUGenerator(detail::mix_seed({*epoch_seed, index}));
}

namespace detail {
namespace {

class DatasetSource : public Source {
 public:
  DatasetSource(std::shared_ptr<Communicator> world, const Sampler& sampler, std::uint64_t seed,
                SizedData data, const LoaderOptions& options)
      : data_(std::move(data)),
        world_(std::move(world)),
        seed_(seed),
        sampler_(sampler),
        fetch_(data_.open(false)) {
    for (int worker = 0; worker < options.workers; ++worker) {
      workers_.emplace_back(
          [this, fetch = data_.open(true)](const std::stop_token& stop) { work(fetch, stop); });
    }
  }

  [[nodiscard]] bool is_used_up() const override { return next_batch_ == sampler_.batches(); }

  std::optional<DeviceBatch> next() override {
    if (is_used_up()) return std::nullopt;
    if (workers_.empty()) return read(fetch_, sampler_, epoch_, next_batch_++);
    read_ahead();
    auto first = std::move(ahead_.front());
    ahead_.pop_front();
    ++next_batch_;
    return first.get();
  }

  void start(std::int64_t epoch) override {
    const std::scoped_lock lock(mutex_);
    requests_.clear();
    ahead_.clear();
    epoch_ = epoch;
    next_batch_ = 0;
    sampler_ = sampler_.from(0);
  }

  [[nodiscard]] std::int64_t position() const override { return sampler_.position_of(next_batch_); }
  void seek(std::int64_t position, bool /*is_own*/) override { sampler_ = sampler_.from(position); }
  [[nodiscard]] std::string describe_order() const override { return sampler_.describe_order(); }

  [[nodiscard]] std::optional<std::int64_t> updates_per_epoch() const override {
    return sampler_.from(0).updates_per_epoch();
  }

 private:
  using Request = std::packaged_task<DeviceBatch(const Fetch&)>;

  [[nodiscard]] DeviceBatch read(const Fetch& fetch, const Sampler& sampler, std::int64_t epoch,
                                 std::int64_t batch) const {
    constexpr std::uint64_t kSampleStream = 1;
    const auto share = sampler.share(epoch, batch);
    epoch_seed = mix_seed({seed_, static_cast<std::uint64_t>(epoch), kSampleStream});
    const auto unset = c10::make_scope_exit([] { epoch_seed.reset(); });
    return {fetch(share.indices), share.info, data_.visit, world_->device()};
  }

  void read_ahead() {
    const std::int64_t end =
        std::min(sampler_.batches(), next_batch_ + 1 + 2 * std::ssize(workers_));
    const std::scoped_lock lock(mutex_);
    for (std::int64_t batch = next_batch_ + std::ssize(ahead_); batch < end; ++batch) {
      requests_.emplace_back([this, sampler = sampler_, epoch = epoch_, batch,
                              stream = world_->device().stream()](const Fetch& fetch) {
        // A data set on the device is read after all that the loop has queued, and on its GPU.
        const c10::OptionalStreamGuard as_in_the_loop(stream);
        return read(fetch, sampler, epoch, batch);
      });
      ahead_.push_back(requests_.back().get_future());
      has_requests_.notify_one();
    }
  }

  void work(const Fetch& fetch, const std::stop_token& stop) {
    at::init_num_threads();
    std::unique_lock lock(mutex_);
    while (has_requests_.wait(lock, stop, [this] { return !requests_.empty(); }) &&
           !stop.stop_requested()) {
      Request request = std::move(requests_.front());
      requests_.pop_front();
      lock.unlock();
      request(fetch);
      lock.lock();
    }
  }

  SizedData data_;
  std::shared_ptr<Communicator> world_;
  std::uint64_t seed_;
  Sampler sampler_;
  Fetch fetch_;
  std::int64_t epoch_ = 0;
  std::int64_t next_batch_ = 0;

  std::mutex mutex_;
  std::condition_variable_any has_requests_;
  std::deque<Request> requests_;
  std::deque<std::future<DeviceBatch>> ahead_;
  std::vector<std::jthread> workers_;  // last, so that they stop first
};

}  // namespace

std::unique_ptr<Source> open_dataset(std::shared_ptr<Communicator> world,
                                     std::int64_t accumulation_steps, std::uint64_t seed,
                                     SizedData data, const LoaderOptions& options) {
  constexpr int kMostWorkers = 256;
  if (!data.size) {
    throw std::invalid_argument(
        "prepare() takes a data set that knows its size; use prepare_stream()");
  }
  if (options.workers < 0 || options.workers > kMostWorkers) {
    throw std::invalid_argument(
        concat("a loader takes 0 to ", kMostWorkers, " workers, not ", options.workers));
  }
  const auto samples = static_cast<std::int64_t>(*data.size);
  world->require_same(
      "loaders (give each the whole data set, and the loader shares it out)",
      {concat(samples, " samples"), concat("global_batch_size ", options.global_batch_size),
       concat("batch_size_per_rank ", options.batch_size_per_rank),
       concat("shuffle ", options.shuffle), concat("drop_last ", options.drop_last)});
  const Sampler sampler(samples, options, {world->rank(), world->size(), accumulation_steps}, seed);
  return std::make_unique<DatasetSource>(std::move(world), sampler, seed, std::move(data), options);
}

}  // namespace detail
}  // namespace xlaunch
