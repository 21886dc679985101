#include "lib/base/stack/capture.h"

#include <link.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csetjmp>
#include <span>

#include "lib/base/stack/raw_stack.h"

namespace xlaunch {
namespace {

std::atomic<pid_t> unwinding_thread = 0;
sigjmp_buf before_unwinding;

struct Walk {
  CapturedStack& stack;
  bool is_in_handler = false;
};

_Unwind_Reason_Code add_frame(_Unwind_Context* context, void* argument) {
  Walk& walk = *static_cast<Walk*>(argument);
  int was_interrupted = 0;
  const std::uintptr_t address = _Unwind_GetIPInfo(context, &was_interrupted);
  walk.is_in_handler = walk.is_in_handler && was_interrupted == 0;
  if (walk.is_in_handler || address == 0) return _URC_NO_REASON;
  // A return address may belong to the line after the call.
  walk.stack.addresses[walk.stack.depth++] = was_interrupted != 0 ? address : address - 1;
  return walk.stack.depth < walk.stack.addresses.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/// No unwinder finds its way out of a call through a bad pointer, so this undoes the call.
void step_out_of_bad_call([[maybe_unused]] const siginfo_t& info,
                          [[maybe_unused]] mcontext_t& registers) {
#ifdef __x86_64__
  if (info.si_code <= 0 || info.si_signo != SIGSEGV ||
      registers.gregs[REG_RIP] != reinterpret_cast<greg_t>(info.si_addr))
    return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  registers.gregs[REG_RIP] = *reinterpret_cast<greg_t*>(registers.gregs[REG_RSP]) - 1;
  registers.gregs[REG_RSP] += sizeof(greg_t);
#endif
}

struct Location {
  std::uintptr_t offset = 0;  // the address, until an object is found
  const char* object = nullptr;
};

int find_object(dl_phdr_info* object, std::size_t /*size*/, void* argument) {
  Location& location = *static_cast<Location*>(argument);
  const std::uintptr_t offset = location.offset - object->dlpi_addr;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz) {
      location = {offset, object->dlpi_name};
      return 1;
    }
  }
  return 0;
}

class Digits {
 public:
  Digits(std::uintptr_t number, int base)
      : size_(std::to_chars(text_.begin(), text_.end(), number, base).ptr - text_.data()) {}
  [[nodiscard]] std::string_view view() const { return {text_.data(), size_}; }

 private:
  std::array<char, 20> text_{};
  std::size_t size_;
};

void write_frames(int file, const CapturedStack& stack, bool has_libraries) {
  // Read now: the name of a program that has been rebuilt ends in " (deleted)", and so no wrong
  // lines are taken from the new file.
  std::array<char, PATH_MAX> program{};
  if (readlink("/proc/thread-self/exe", program.data(), program.size() - 1) < 0) program[0] = '?';
  for (const std::uintptr_t address : std::span(stack.addresses).first(stack.depth)) {
    Location location{address};
    std::string_view object;
    if (dl_iterate_phdr(find_object, &location) != 0)
      object = *location.object == '\0' ? program.data() : location.object;
    if (has_libraries || !is_library_object(object))
      write_parts(file, {"  ", object, "+0x", Digits(location.offset, 16).view(), "\n"});
  }
}

}  // namespace

pid_t current_thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

void capture_own_stack(CapturedStack& stack) {
  stack.depth = 0;
  Walk walk{stack};
  _Unwind_Backtrace(add_frame, &walk);
}

void capture_interrupted_stack(CapturedStack& stack, const siginfo_t& info, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  const mcontext_t original = registers;
  stack.depth = 0;
  if (sigsetjmp(before_unwinding, 1) == 0) {
    unwinding_thread = current_thread_id();
    step_out_of_bad_call(info, registers);
    Walk walk{stack, true};
    _Unwind_Backtrace(add_frame, &walk);
  }
  unwinding_thread = 0;
  registers = original;
}

void abandon_faulty_capture() {
  if (unwinding_thread == current_thread_id()) siglongjmp(before_unwinding, 1);
}

void write_parts(int file, std::initializer_list<std::string_view> parts) {
  std::array<iovec, 8> pieces{};
  std::ranges::transform(parts, pieces.begin(), [](std::string_view part) {
    return iovec{const_cast<char*>(part.data()), part.size()};
  });
  while (writev(file, pieces.data(), static_cast<int>(parts.size())) < 0 && errno == EINTR)
    continue;
}

void write_raw_stack(int file, const CapturedStack& stack, std::string_view kind, bool is_main) {
  write_parts(file, {"stack ", kind, " ", Digits(current_thread_id(), 10).view(),
                     is_main ? " main\n" : " other\n"});
  write_frames(file, stack, true);
  write_parts(file, {"end\n"});
}

void write_program_frames(int file, const CapturedStack& stack) {
  write_frames(file, stack, false);
}

}  // namespace xlaunch
