#include "apps/launch/supervise/symbolizer.h"

#include <algorithm>
#include <csignal>

#include "apps/launch/supervise/rank_stacks.h"
#include "lib/base/find_program.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kMostRawFrames = 20;

std::string describe_without_names(const std::string& raw) {
  std::vector<std::string> lines;
  for (const RawStack& stack : parse_stacks(raw)) {
    if (stack.is_sample && !stack.is_main) continue;
    for (const RawFrame& frame : stack.frames) {
      if (!is_library_object(frame.object) && lines.size() < kMostRawFrames)
        lines.push_back("  " + describe_frame(frame));
    }
  }
  if (!raw.empty()) lines.push_back(concat("  ", kNoNames));
  return join(lines, "\n");
}

}  // namespace

Symbolizer::Symbolizer(std::vector<std::string> raw)
    : raw_(std::move(raw)), deadline_(from_now(Seconds(kLongestSymbolizingSeconds))) {
  if (std::ranges::all_of(raw_, &std::string::empty)) return;
  try {
    const auto program = find_program(kSymbolizer);
    if (!program) return;
    const FileDescriptor input = memory_file(join(raw_, std::string(1, '\0')) + '\0');
    const FileDescriptor errors = memory_file("");
    output_ = memory_file("");
    child_.emplace(ChildProcess::Options{.executable = *program,
                                         .argv = {*program},
                                         .environment = current_environment(),
                                         .input = input.get(),
                                         .output = output_.get(),
                                         .errors = errors.get()});
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the results say so
  }
  // Boost.Process resets SIGCHLD as it starts a child, which discards one that was pending.
  (void)std::raise(SIGCHLD);
}

void Symbolizer::note_exit(const ChildExit& exit) {
  if (!child_ || exit.pid != child_->pid()) return;
  has_succeeded_ = exit.wait_status == 0;
  child_.reset();
}

std::vector<std::string> Symbolizer::results() const {
  std::istringstream output(has_succeeded_ ? read_memory_file(output_) : "");
  std::vector<std::string> texts;
  for (const std::string& raw : raw_) {
    std::string& text = texts.emplace_back();
    if (!std::getline(output, text, '\0')) text = describe_without_names(raw);
  }
  return texts;
}

}  // namespace xlaunch
