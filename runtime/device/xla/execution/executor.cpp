#include "runtime/device/xla/execution/executor.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "lib/base/text.h"
#include "runtime/device/xla/execution/reporter.h"

namespace xlaunch::detail::xla {
namespace {

/// The host traces one program while the device runs another. More would only hold memory.
constexpr std::int64_t kMostRunning = 2;
constexpr std::size_t kMostOperations = 200'000;
constexpr std::int64_t kMostHeldBytes = std::int64_t{256} << 20U;

thread_local Executor* current_executor = nullptr;

void spread_bits(const Node& splat, std::int64_t first_byte, std::span<std::byte> into) {
  const std::size_t width = c10::elementSize(splat.type);
  const auto element = std::as_bytes(std::span(&splat.bits, 1));
  if (splat.bits == 0) {
    std::ranges::fill(into, std::byte{0});
    return;
  }
  for (std::size_t index = 0; index < into.size(); ++index)
    into[index] = element[(first_byte + index) % width];
}

}  // namespace

Executor::Executor(std::shared_ptr<Client> client, std::size_t device,
                   const std::filesystem::path& cache_folder, c10::DeviceIndex torch_index)
    : index(torch_index),
      client_(std::move(client)),
      device_(device),
      compiler_(client_, cache_folder) {}

Executor::Scope::Scope(Executor& executor)
    : lock_(executor.mutex_),
      trace_(executor.trace_),
      outer_(std::exchange(current_executor, &executor)) {}

Executor::Scope::~Scope() { current_executor = outer_; }

Executor& Executor::current() {
  TORCH_INTERNAL_ASSERT(current_executor != nullptr, "this thread has no XLA device");
  return *current_executor;
}

void Executor::report_to(StatusPage status, std::weak_ptr<DeviceMonitor> monitor) {
  const Scope scope(*this);
  status_ = std::move(status);
  monitor_ = std::move(monitor);
}

Value Executor::upload(const void* data, Type type, DimsRef shape) const {
  Value node = c10::make_intrusive<Node>(Op::kBuffer, type, shape);
  node->buffer = client_->upload(device_, data, type, shape);
  return node;
}

void Executor::download(const Value& value, std::int64_t first_byte, std::span<std::byte> into) {
  const Scope scope(*this);
  if (value->is_splat()) {
    spread_bits(*value, first_byte, into);
    return;
  }
  if (value->is_pending()) launch();
  wait_through(value->launch);
  if (std::ssize(into) == value->bytes()) {
    client_->download(*value->buffer, into);
    return;
  }
  if (copied_buffer_.lock() != value->buffer) {
    copied_buffer_.reset();
    copied_bytes_.resize(value->bytes());
    client_->download(*value->buffer, copied_bytes_);
    copied_buffer_ = value->buffer;
  }
  std::memcpy(into.data(), &copied_bytes_[first_byte], into.size());
}

std::vector<Value> Executor::upload_numbers(const Program& program) const {
  std::vector<Value> vectors;
  for (const auto& numbers : program.numbers) {
    const Type type = numbers.front()->type;
    const std::size_t width = c10::elementSize(type);
    std::vector<std::byte> bytes(numbers.size() * width);
    for (std::size_t place = 0; place < numbers.size(); ++place)
      std::memcpy(&bytes[place * width], &numbers[place]->bits, width);
    vectors.push_back(upload(bytes.data(), type, std::ssize(numbers)));
  }
  return vectors;
}

void Executor::launch() {
  const Scope scope(*this);
  if (trace_.is_empty()) return;
  const auto [program, kept, errors] = trace_.finish();
  if (program.outputs.empty()) return;
  copied_buffer_.reset();
  copied_bytes_ = std::vector<std::byte>();

  const Compiler::Compiled& compiled = compiler_.compiled(
      program, {device_, program.replicas > 1 ? replicas_ : std::vector{device_id()}}, status_);
  const std::vector<Value> numbers = upload_numbers(program);
  std::vector<Buffer*> arguments;
  arguments.reserve(program.buffers.size() + numbers.size());
  for (const Node* node : program.buffers) arguments.push_back(node->buffer.get());
  for (const Value& vector : numbers) arguments.push_back(vector->buffer.get());
  wait_through(launches_ + 1 - kMostRunning);

  // Marked first, as a plugin may run the program within the call.
  const auto has_ended = std::make_shared<std::atomic<bool>>(false);
  if (const auto monitor = monitor_.lock())
    monitor->mark([has_ended] { return has_ended->load(); }, trace_.collective());
  Launch started;
  try {
    started =
        client_->execute(*compiled.executable, arguments, kept, [has_ended] { *has_ended = true; });
  } catch (...) {
    *has_ended = true;
    throw;
  }
  running_.push_back({++launches_, std::move(started.wait),
                      errors.empty() ? nullptr : started.outputs.back(), errors});
  for (std::size_t place = 0; place < program.buffers.size(); ++place) {
    if (compiled.donations[place] >= 0)
      running_.back().donated.push_back(program.buffers[place]->buffer);
  }
  trace_.resolve(program, started.outputs, launches_);
  Reporter::instance().count([](Statistics& counts) { ++counts.launches; });
}

void Executor::limit_trace() {
  if (trace_.size() > kMostOperations) {
    Reporter::instance().warn(
        "length",
        concat("an XLA program was ended at ", kMostOperations, " operations, which take ",
               "long to compile; in a long loop, read a value now and then"));
    launch();
  } else if (trace_.holds_more_than(kMostHeldBytes)) {
    launch();
  }
}

void Executor::wait() {
  const Scope scope(*this);
  wait_through(launches_);
}

void Executor::wait_through(std::int64_t launch) {
  while (!running_.empty() && running_.front().number <= launch) {
    const Running oldest = std::move(running_.front());
    running_.pop_front();
    oldest.wait();
    if (!oldest.flags) continue;
    std::vector<std::byte> flags(oldest.errors.size());
    client_->download(*oldest.flags, flags);
    const auto failed = std::ranges::find(flags, std::byte{0});
    TORCH_CHECK_INDEX(failed == flags.end(), oldest.errors[failed - flags.begin()],
                      " (on the XLA device, some calls ago; --device cpu shows where)");
  }
}

bool Executor::use_replicas(const std::vector<int>& device_ids) {
  const Scope scope(*this);
  if (replicas_.empty()) {
    replicas_ = device_ids;
    constexpr float kZero = 0;
    trace_.start_order(upload(&kZero, c10::kFloat, 1));
  }
  return replicas_ == device_ids;
}

void Executor::defer(std::function<void()> start) {
  const Scope scope(*this);
  deferred_.push_back(std::move(start));
}

void Executor::start_collectives() {
  const Scope scope(*this);
  if (!trace_.collective().empty()) launch();
  for (const auto& start : std::exchange(deferred_, {})) start();
}

}  // namespace xlaunch::detail::xla
