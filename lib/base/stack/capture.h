#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <initializer_list>
#include <string_view>

// Taking a thread's stack, and writing it as raw_stack.h says. Nothing here allocates, so all of it
// serves a signal handler. The unwinder takes the dynamic loader's lock, which is recursive.
namespace xlaunch {

struct CapturedStack {
  std::array<std::uintptr_t, 256> addresses{};  // the innermost, each within its instruction
  std::size_t depth = 0;
};

pid_t current_thread_id();

void capture_own_stack(CapturedStack& stack);

/// The stack that a signal has interrupted. If that is damaged, it gives the frames up to the
/// damage, provided that the fault's handler calls abandon_faulty_capture. One thread at a time.
void capture_interrupted_stack(CapturedStack& stack, const siginfo_t& info, void* context);
/// Returns only if this thread is not in that function.
void abandon_faulty_capture();

/// In one system call, of at most eight parts.
void write_parts(int file, std::initializer_list<std::string_view> parts);
void write_raw_stack(int file, const CapturedStack& stack, std::string_view kind, bool is_main);
/// For the user to read: the frames alone, less those of libraries.
void write_program_frames(int file, const CapturedStack& stack);

}  // namespace xlaunch
