// plain_rank FAULT...: a rank with the runtime's stack reports and no libtorch. Each rank takes the
// fault at its number. The tests find lines by the comments that start with "at:".
#include <link.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <map>
#include <thread>

#include "lib/base/environment.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/signals.h"
#include "lib/base/stack/stack_reports.h"
#include "lib/base/stack/throw_probe.h"
#include "lib/contract/status_page.h"

// The faults are meant.
// NOLINTBEGIN(clang-analyzer-*,concurrency-mt-unsafe,performance-no-int-to-ptr)
namespace {

xlaunch::StatusPage page;
int rank = 0;
volatile int sink = 0;
volatile int zero = 0;
int* volatile nowhere = nullptr;

void announce() { std::ofstream("ready" + std::to_string(rank)) << getpid(); }

[[gnu::always_inline]] inline void store(int value) {
  *nowhere = value;  // at: null
}

[[gnu::noinline]] void write_null() {
  store(1);  // at: inlined
}

[[gnu::noinline]] void call_null() {
  reinterpret_cast<void (*)()>(nowhere)();  // at: call_null
  sink = 1;
}

[[gnu::noinline]] void divide() {
#ifdef __x86_64__
  sink = sink / zero;  // at: divide
#endif
}

[[gnu::noinline]] void trap() {
  __builtin_trap();  // at: trap
}

[[gnu::noinline]] void read_past_file() {
  const xlaunch::FileDescriptor empty = xlaunch::memory_file("");
  void* memory = mmap(nullptr, 1, PROT_READ, MAP_SHARED, empty.get(), 0);
  sink = *static_cast<volatile int*>(memory);  // at: bus
}

// On one line, as any of its instructions may be the one that overflows.
// clang-format off
[[gnu::noinline]] void recurse() { if (zero == 0) recurse(); sink = 1; }  // at: overflow
// clang-format on

/// With a second thread, malloc holds its lock as it aborts.
[[gnu::noinline]] void free_twice() {
  std::thread([] {}).join();
  void* volatile block = std::malloc(5000);
  void* volatile next = std::malloc(5000);
  std::free(block);
  std::free(block);  // at: free_twice
  std::free(next);
}

[[gnu::noinline]] void wreck_stack() {
  auto* volatile frame = static_cast<std::uintptr_t*>(__builtin_frame_address(0));
  frame[1] = 8;  // the return address
  *nowhere = 1;  // at: wreck_stack
}

[[gnu::noinline]] void throw_error() {
  throw std::runtime_error("no such label");  // at: throw
}

void throw_to_probe() {
  try {
    [[maybe_unused]] const std::string unwound(100, 'x');
    throw_error();
  } catch (const xlaunch::ThrowProbe&) {
    std::exit(9);
  } catch (const std::exception&) {
    xlaunch::report_thrown_stack(xlaunch::stack_of_throw());
    std::exit(1);
  }
}

void crash_with_loader_locked() {
  static std::promise<void> is_locked;
  const auto hold = [](dl_phdr_info*, std::size_t, void*) -> int {
    is_locked.set_value();
    while (true) pause();
  };
  std::thread([hold] { dl_iterate_phdr(hold, nullptr); }).detach();
  is_locked.get_future().wait();
  write_null();
}

void crash_on_threads() {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread(write_null);
}

void crash_in_child() {
  if (fork() == 0) write_null();
  int status = 0;
  wait(&status);
  std::cout << "signal " << WTERMSIG(status) << '\n' << std::flush;
  std::exit(3);
}

[[gnu::noinline]] void spin() {
  announce();
  while (zero == 0) continue;  // at: spin
}

[[gnu::noinline]] void wait_for_peers() {
  page.enter_collective("barrier");
  std::promise<void> never;
  never.get_future().wait();  // at: wait
  sink = 1;
}

/// Its peers start their clock only when it has come to its place.
void wait_after_last_rank() {
  const auto size = xlaunch::lookup(xlaunch::current_environment(), "WORLD_SIZE").value_or("1");
  while (!std::filesystem::exists("ready" + std::to_string(std::stoi(size) - 1))) usleep(10000);
  wait_for_peers();
}

[[gnu::noinline]] void sleep_long() {
  announce();
  sink = static_cast<int>(sleep(1000));  // at: sleep
  std::ofstream("woken").put('\n');
  spin();
}

void spin_with_signal_blocked() {
  const sigset_t blocked = xlaunch::signal_set(std::array{SIGURG});
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  spin();
}

void freeze() {
  announce();
  (void)std::raise(SIGSTOP);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::map<std::string, std::function<void()>> faults = {
      {"null", write_null},
      {"call_null", call_null},
      {"divide", divide},
      {"trap", trap},
      {"bus", read_past_file},
      {"overflow", recurse},
      {"free_twice", free_twice},
      {"wreck_stack", wreck_stack},
      {"uncaught", throw_error},
      {"caught", throw_to_probe},
      {"lambda", [] { *nowhere = 2; }},
      // Its result keeps the frame of its std::function, as in a build that is not optimised.
      {"called_lambda", []() __attribute__((noinline)) { return std::to_string(*nowhere); }},
      {"thread_lambda", [] { std::thread([] { *nowhere = 3; }).join(); }},
      {"deadlock", crash_with_loader_locked},
      {"threads", crash_on_threads},
      {"child", crash_in_child},
      {"own_handler", write_null},
      {"spin", spin},
      {"old_runtime", spin},
      {"wait", wait_after_last_rank},
      {"sleep", sleep_long},
      {"blocked", spin_with_signal_blocked},
      {"freeze", freeze}};
  const xlaunch::Environment environment = xlaunch::current_environment();
  rank = std::stoi(xlaunch::lookup(environment, "RANK").value_or("0"));
  const std::string fault = argv[1 + rank];
  if (fault == "own_handler") (void)std::signal(SIGSEGV, [](int) { _exit(42); });
  page =
      xlaunch::StatusPage::attach(xlaunch::lookup(environment, "XLAUNCH_STATUS_FILE").value_or(""));
  if (fault != "old_runtime")
    page.report_sampled_thread(xlaunch::start_stack_reports(page.stack_file(), rank));
  faults.at(fault)();  // at: main
}
// NOLINTEND(clang-analyzer-*,concurrency-mt-unsafe,performance-no-int-to-ptr)
