#include "lib/contract/status_page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <utility>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

// Launcher and program are built apart: add fields only at the end, within the page.
constexpr std::uint64_t kMagic = 0x786c61756e636831;  // "xlaunch1"
constexpr std::size_t kPageBytes = 8192;
constexpr auto kRelaxed = std::memory_order_relaxed;

template <std::size_t Size>
void put(std::array<char, Size>& field, std::string_view text) {
  text = text.substr(0, Size - 1);
  *std::ranges::copy(text, field.begin()).out = '\0';
}

template <std::size_t Size>
std::string get(const std::array<char, Size>& field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

std::int64_t steady_time_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void* map_page(int file) {
  void* page = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return page == MAP_FAILED ? nullptr : page;
}

}  // namespace

struct StatusPage::Layout {
  std::uint64_t magic;
  std::atomic<std::int64_t> step;
  std::atomic<std::int64_t> collectives_entered;
  std::atomic<std::int64_t> failure_time_ns;
  std::atomic<bool> attached;
  std::atomic<bool> waiting;
  bool caused_by_peer;
  std::array<char, 32> collective;
  std::array<char, 4000> failure;
  std::atomic<bool> abort_requested;
  std::atomic<std::int32_t> pid;
  std::atomic<std::int64_t> wait_began_ns;
  std::atomic<std::int64_t> waited_ns;  // in waits that have ended
  std::atomic<std::int64_t> device_wait_began_ns;
  std::array<char, 32> device_waits_in;
  std::atomic<bool> wants_to_save;
  std::atomic<bool> has_saved;
  std::atomic<std::int32_t> compilations;  // under way
  std::atomic<bool> has_log_folder;
  std::array<char, 3072> log_folder;
  std::int32_t stack_descriptor;  // the launcher's
  std::atomic<std::int32_t> sampled_thread;
};

StatusPage StatusPage::create() {
  static_assert(sizeof(Layout) <= kPageBytes);
  static_assert(std::atomic<bool>::is_always_lock_free);
  const int file = memfd_create("xlaunch-status", MFD_CLOEXEC);
  void* memory = file >= 0 && ftruncate(file, kPageBytes) == 0 ? map_page(file) : nullptr;
  if (memory == nullptr) {
    const int cause = errno;
    if (file >= 0) close(file);
    throw std::system_error(cause, std::generic_category(), "cannot make a rank's status page");
  }
  StatusPage status;
  status.page_.reset(static_cast<Layout*>(memory), [file](Layout* page) {
    munmap(page, kPageBytes);
    close(file);
  });
  status.page_->magic = kMagic;
  // A path reaches the rank through wrapper scripts, which may close inherited descriptors.
  status.path_ = concat("/proc/", getpid(), "/fd/", file);
  return status;
}

StatusPage StatusPage::attach(const std::string& path) {
  StatusPage status;
  if (const int file = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK); file >= 0) {
    struct stat facts{};
    if (fstat(file, &facts) == 0 && std::cmp_equal(facts.st_size, kPageBytes)) {
      if (void* memory = map_page(file)) {
        status.page_.reset(static_cast<Layout*>(memory),
                           [](Layout* page) { munmap(page, kPageBytes); });
      }
    }
    close(file);
  }
  if (status.page_ && status.page_->magic == kMagic) {
    status.path_ = path;
  } else {
    status.page_ = std::make_shared<Layout>();
  }
  status.page_->pid = getpid();
  status.page_->attached = true;
  return status;
}

RankStatus StatusPage::read() const {
  RankStatus status{.attached = page_->attached,
                    .step = page_->step,
                    .collectives_entered = page_->collectives_entered,
                    .pid = page_->pid,
                    .waited_ns = page_->waited_ns,
                    .is_compiling = page_->compilations > 0,
                    .wants_to_save = page_->wants_to_save,
                    .has_saved = page_->has_saved,
                    .sampled_thread = page_->sampled_thread};
  if (page_->waiting) {
    status.waiting_in = get(page_->collective);
    status.wait_began_ns = page_->wait_began_ns;
    // A program built against an older runtime keeps no times.
    if (status.wait_began_ns != 0) status.waited_ns += steady_time_ns() - status.wait_began_ns;
  }
  if (const std::int64_t began = page_->device_wait_began_ns; began != 0) {
    status.waiting_in = get(page_->device_waits_in);
    status.wait_began_ns = began;
    status.is_device_wait = true;
  }
  if (const std::int64_t time = page_->failure_time_ns; time != 0) {
    status.failure = RankStatus::Failure{get(page_->failure), time, page_->caused_by_peer};
  }
  if (page_->has_log_folder) status.log_folder = get(page_->log_folder);
  return status;
}

void StatusPage::report_step(std::int64_t step) { page_->step.store(step, kRelaxed); }

void StatusPage::enter_collective(std::string_view name) {
  page_->collectives_entered.store(page_->collectives_entered.load(kRelaxed) + 1, kRelaxed);
  resume_collective(name);
}

void StatusPage::resume_collective(std::string_view name) {
  put(page_->collective, name);
  page_->wait_began_ns.store(steady_time_ns(), kRelaxed);
  page_->waiting.store(true, std::memory_order_release);
}

void StatusPage::leave_collective() {
  if (!page_->waiting.load(kRelaxed)) return;  // an inner collective has ended the wait
  page_->waiting.store(false, kRelaxed);
  const std::int64_t waited = steady_time_ns() - page_->wait_began_ns.load(kRelaxed);
  page_->waited_ns.store(page_->waited_ns.load(kRelaxed) + waited, std::memory_order_release);
}

void StatusPage::wait_after_error(std::string_view name, const std::function<void()>& wait) {
  const bool shows = !page_->waiting && page_->pid == getpid();  // a forked child is no rank
  if (shows) resume_collective(name);
  wait();
  if (shows) leave_collective();
}

void StatusPage::begin_device_wait(std::string_view collective) {
  put(page_->device_waits_in, collective.empty() ? RankStatus::kOwnKernel : collective);
  page_->device_wait_began_ns = steady_time_ns();
}

void StatusPage::end_device_wait() { page_->device_wait_began_ns = 0; }

void StatusPage::begin_compiling() { ++page_->compilations; }

void StatusPage::end_compiling() { --page_->compilations; }

void StatusPage::report_failure(std::string_view message, bool caused_by_peer) {
  if (page_->failure_time_ns != 0) return;
  put(page_->failure, message);
  page_->caused_by_peer = caused_by_peer;
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  page_->failure_time_ns = now.count();
}

void StatusPage::report_save_request() const { page_->wants_to_save = true; }

void StatusPage::report_saved() { page_->has_saved = true; }

bool StatusPage::report_log_folder(std::string_view folder) {
  page_->has_log_folder = false;
  put(page_->log_folder, folder);
  return page_->has_log_folder = folder.size() < page_->log_folder.size();
}

void StatusPage::offer_stack_file(int descriptor) { page_->stack_descriptor = descriptor; }

std::string StatusPage::stack_file() const {
  if (page_->stack_descriptor == 0) return "";
  return concat(path_.substr(0, path_.rfind('/') + 1), page_->stack_descriptor);
}

void StatusPage::report_sampled_thread(int thread) { page_->sampled_thread = thread; }

void StatusPage::request_abort() { page_->abort_requested = true; }

bool StatusPage::abort_requested() const { return page_->abort_requested; }

}  // namespace xlaunch
