#include "lib/base/stack/raw_stack.h"

#include <algorithm>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

bool has_name_among(std::string_view path, std::initializer_list<std::string_view> prefixes) {
  path.remove_prefix(path.rfind('/') + 1);
  return std::ranges::any_of(prefixes, [&](auto prefix) { return path.starts_with(prefix); });
}

}  // namespace

std::vector<RawStack> parse_stacks(std::string_view text) {
  std::vector<RawStack> stacks;
  for (const std::string& line : split(text, '\n')) {
    if (const auto words = split(line, ' '); words.size() >= 4 && words[0] == "stack") {
      stacks.push_back({.is_sample = words[1] == "sample",
                        .thread = static_cast<pid_t>(parse_integer(words[2]).value_or(0)),
                        .is_main = words[3] == "main"});
    }
    if (stacks.empty() || stacks.back().is_whole) continue;
    RawStack& stack = stacks.back();
    stack.text.append(line) += '\n';
    stack.is_whole = line == "end";
    if (const std::size_t plus = line.rfind("+0x"); plus != std::string::npos) {
      RawFrame& frame = stack.frames.emplace_back(RawFrame{line.substr(0, plus)});
      std::ranges::replace_if(frame.object, is_control, '?');
      std::from_chars(line.data() + plus + 3, line.data() + line.size(), frame.offset, 16);
    }
  }
  return stacks;
}

bool is_system_object(std::string_view path) {
  return has_name_among(
      path, {"libc.", "libc-2", "libm.", "libm-2", "libpthread", "libdl.", "ld-linux", "ld-2",
             "linux-vdso", "libstdc++", "libgcc_s", "libasan", "libubsan"});
}

bool is_library_object(std::string_view path) {
  return path.empty() || is_system_object(path) ||
         has_name_among(path, {"libtorch.", "libtorch_", "libc10", "libgomp", "libomp", "libiomp",
                               "libmkl", "libopenblas", "libcuda", "libcublas", "libcudnn",
                               "libnccl", "libtpu", "xla_"});
}

std::string describe_frame(const RawFrame& frame) {
  return concat(frame.object, "+0x", std::hex, frame.offset);
}

}  // namespace xlaunch
