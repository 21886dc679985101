#include <ATen/Parallel.h>
#include <c10/core/StreamGuard.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>
#include <variant>

#include "lib/base/stack/throw_probe.h"
#include "lib/base/text.h"
#include "runtime/data/loader_options.h"
#include "runtime/data/sample_seeds.h"
#include "runtime/data/sampler.h"
#include "runtime/data/source.h"

namespace xlaunch::detail {
namespace {

class DatasetSource : public Source {
 public:
  DatasetSource(std::shared_ptr<Communicator> world, Sampler sampler, std::uint64_t seed,
                SizedData data, const LoaderOptions& options, Order order)
      : data_(std::move(data)),
        world_(std::move(world)),
        seed_(seed),
        order_(std::move(order)),
        sampler_(std::move(sampler)),
        fetch_(data_.open(false)) {
    for (int worker = 0; worker < options.workers; ++worker) {
      workers_.emplace_back(
          [this, fetch = data_.open(true)](const std::stop_token& stop) { work(fetch, stop); });
    }
  }

  [[nodiscard]] bool is_used_up() const override { return position_ == sampler_.end(); }

  std::optional<DeviceBatch> next() override {
    if (is_used_up()) return std::nullopt;
    if (workers_.empty())
      return read(fetch_, sampler_, std::exchange(position_, sampler_.after(position_)));
    read_ahead();
    auto first = std::move(ahead_.front());
    ahead_.pop_front();
    position_ = sampler_.after(position_);
    Result result = first.get();
    if (const auto* failure = std::get_if<CarriedException>(&result)) failure->rethrow();
    return std::get<DeviceBatch>(std::move(result));
  }

  void start(std::int64_t epoch) override { go_to(epoch, 0); }

  [[nodiscard]] std::int64_t position() const override { return position_; }
  void seek(std::int64_t position, bool /*is_own*/) override { go_to(sampler_.epoch(), position); }
  [[nodiscard]] const Order& order() const override { return order_; }

  [[nodiscard]] std::optional<std::int64_t> updates_per_epoch() const override {
    return sampler_.updates_per_epoch();
  }

 private:
  using Result = std::variant<DeviceBatch, CarriedException>;
  using Request = std::packaged_task<Result(const Fetch&)>;

  void go_to(std::int64_t epoch, std::int64_t position) {
    const std::scoped_lock lock(mutex_);
    requests_.clear();
    ahead_.clear();
    sampler_ = sampler_.from(epoch, position);
    position_ = unrequested_ = sampler_.begin();
  }

  [[nodiscard]] DeviceBatch read(const Fetch& fetch, const Sampler& sampler,
                                 std::int64_t position) const {
    const auto share = sampler.share(position);
    SampleSeeds seeds(seed_, share);
    return {fetch(share.indices), share.info, data_.visit, world_->device()};
  }

  void read_ahead() {
    const std::scoped_lock lock(mutex_);
    for (; ahead_.size() <= 2 * workers_.size() && unrequested_ != sampler_.end();
         unrequested_ = sampler_.after(unrequested_)) {
      requests_.emplace_back([this, sampler = sampler_, position = unrequested_,
                              stream = world_->device().stream()](const Fetch& fetch) -> Result {
        // A data set on the device is read after all that the loop has queued, and on its GPU.
        const c10::OptionalStreamGuard as_in_the_loop(stream);
        try {
          return read(fetch, sampler, position);
        } catch (const ThrowProbe&) {
          throw;  // it matches nothing
        } catch (...) {
          return CarriedException::current();
        }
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
  Order order_;
  Sampler sampler_;
  Fetch fetch_;
  std::int64_t position_ = 0;     // of the next batch
  std::int64_t unrequested_ = 0;  // of the first that no worker has been asked for

  std::mutex mutex_;
  std::condition_variable_any has_requests_;
  std::deque<Request> requests_;
  std::deque<std::future<Result>> ahead_;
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
  world->require_same("loaders (give each the whole data set, and the loader shares it out)",
                      describe_loader_options(options, samples));
  Sampler sampler(samples, options, {world->rank(), world->size(), accumulation_steps}, seed);
  Source::Order order{describe_sample_order(options, samples), options.shuffle,
                      !options.lengths.empty()};
  return std::make_unique<DatasetSource>(std::move(world), std::move(sampler), seed,
                                         std::move(data), options, std::move(order));
}

}  // namespace xlaunch::detail
