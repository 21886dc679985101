#include "apps/symbolize/describe.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <ranges>
#include <set>
#include <span>

#include "apps/symbolize/frames.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

using Frames = std::span<const Frame>;
using Lines = std::vector<std::string>;

constexpr std::size_t kMostFrames = 20;
constexpr std::size_t kMostOtherThreads = 4;
constexpr std::size_t kLongestName = 160;

std::string object_name(const Frame& frame) {
  if (frame.raw.object.empty()) return "code made at run time";
  return std::filesystem::path(frame.raw.object).filename();
}

std::string function_name(const Frame& frame) {
  if (frame.function.size() <= kLongestName) return frame.function;
  return frame.function.substr(0, kLongestName) + "...";
}

std::string describe_place(const Frame& frame) {
  if (frame.function.empty()) return describe_frame(frame.raw);
  if (frame.file.empty()) return concat(function_name(frame), " in ", object_name(frame));
  return concat(function_name(frame), " at ", frame.file, ':', frame.line);
}

bool is_throw(const Frame& frame) {
  return frame.function == "__cxa_throw" || frame.function == "__cxa_rethrow" ||
         frame.function == "std::rethrow_exception";
}

/// Not one of those that every error passes through.
bool tells_where(const Frame& frame) {
  return !frame.function.empty() && !is_system_object(frame.raw.object) &&
         !frame.function.starts_with("c10::detail::") && !frame.function.starts_with("std::") &&
         frame.file.find("/include/c++/") == std::string::npos;
}

/// One line for a run of libraries' frames.
std::string describe_call(Frames run, bool names_innermost) {
  const Frame& called = run.back();
  std::string line =
      "    calling " + (called.function.empty() ? object_name(called) : function_name(called));
  const auto innermost = std::ranges::find_if(run, tells_where);
  if (names_innermost && innermost != run.end() && innermost->function != called.function)
    line += concat(", which reached ", function_name(*innermost));
  return line;
}

/// An entry for each of the program's frames.
std::vector<Lines> fold_libraries(Frames frames, bool is_sample) {
  std::vector<Lines> entries;
  std::size_t run = 0;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    if (frames[index].is_library) continue;
    Lines entry = {describe_place(frames[index])};
    if (run < index)
      entry.push_back(describe_call(frames.subspan(run, index - run), run == 0 && !is_sample));
    entries.push_back(std::move(entry));
    run = index + 1;
  }
  return entries;
}

Lines fold_repeats(const std::vector<Lines>& entries) {
  Lines lines;
  std::size_t shown = 0;
  for (auto entry = entries.begin(); entry != entries.end(); ++shown) {
    if (shown == kMostFrames) {
      lines.push_back(concat("and ", entries.end() - entry, " more frames"));
      break;
    }
    const auto next = std::find_if(entry, entries.end(), [&](auto& it) { return it != *entry; });
    lines.push_back(entry->front() +
                    (next - entry > 1 ? concat(" (", next - entry, " times)") : ""));
    lines.insert(lines.end(), entry->begin() + 1, entry->end());
    entry = next;
  }
  return lines;
}

bool is_in_program(const Frame& frame) { return !is_library_object(frame.raw.object); }

/// The program's code may be inlined into a library's template, whose arguments then name it.
Lines list_without_own_frames(std::vector<Frame> frames) {
  if (const auto innermost = std::ranges::find_if(frames, is_in_program);
      innermost != frames.end()) {
    innermost->function = innermost->symbol;
    while (!is_in_program(frames.back())) frames.pop_back();  // the start of the thread
  }
  std::vector<Lines> entries;
  entries.reserve(frames.size());
  for (const Frame& frame : frames) entries.push_back({describe_place(frame)});
  return fold_repeats(entries);
}

Lines describe_thread(const RawStack& stack, Frames all) {
  // What follows a throw is the same for every exception.
  const Frames frames(std::ranges::find_if(std::views::reverse(all), is_throw).base(), all.end());
  if (!std::ranges::all_of(frames, &Frame::is_library))
    return fold_repeats(fold_libraries(frames, stack.is_sample));
  if (stack.is_sample && !stack.is_main) return {};  // one of libtorch's idle threads
  return list_without_own_frames({frames.begin(), frames.end()});
}

/// Empty if any has a line, as the others may belong to a library that the user did not build.
std::string_view advise_on_lines(std::vector<Frame> frames) {
  std::erase_if(frames, std::not_fn(is_in_program));
  // xlaunch may have debug information where the program has none.
  if (!std::ranges::all_of(frames, &Frame::is_library))
    std::erase_if(frames, std::mem_fn(&Frame::is_library));
  if (std::ranges::any_of(frames, &Frame::line) || frames.empty()) return "";
  if (std::ranges::all_of(frames, &std::string::empty, &Frame::function))
    return "It has no names: it is stripped, or has been replaced since it started.";
  return "Build with -g for files and lines.";
}

}  // namespace

std::string describe_stacks(std::vector<RawStack> stacks) {
  std::ranges::stable_partition(stacks, &RawStack::is_main);
  Lines lines;
  std::set<Lines> others;
  std::vector<Frame> shown;
  for (const RawStack& stack : stacks) {
    const std::vector<Frame> frames = resolve_frames(stack);
    Lines thread = describe_thread(stack, frames);
    if (!thread.empty()) shown.insert(shown.end(), frames.begin(), frames.end());
    if (stack.is_main) {
      lines = std::move(thread);
    } else if (!thread.empty()) {
      others.insert(std::move(thread));
    }
  }
  for (const Lines& thread : others | std::views::take(kMostOtherThreads)) {
    lines.emplace_back("In another thread:");
    for (const std::string& line : thread) lines.push_back("  " + line);
  }
  if (others.size() > kMostOtherThreads)
    lines.push_back(concat("Threads are at ", others.size() - kMostOtherThreads, " more places."));
  if (const auto advice = advise_on_lines(std::move(shown)); !advice.empty())
    lines.emplace_back(advice);
  for (std::string& line : lines) {
    std::ranges::replace_if(line, is_control, '?');
    line.insert(0, "  ");
  }
  return join(lines, "\n");
}

}  // namespace xlaunch
