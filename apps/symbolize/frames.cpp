#include "apps/symbolize/frames.h"

#include <algorithm>
#include <cpptrace/basic.hpp>
#include <cpptrace/utils.hpp>
#include <filesystem>
#include <map>

namespace xlaunch {
namespace {

// Names that start with two underscores are reserved for the compiler and its libraries.
constexpr std::array kLibraryScopes = {
    "std::", "__", "at::", "c10::", "c10d::", "torch::", "xlaunch::", "nlohmann::"};
// Debug information gives no scope for what has no linkage, such as a template of a lambda.
constexpr std::array kLibraryFolders = {"/include/c++/",     "/include/ATen/",
                                        "/include/c10/",     "/include/torch/",
                                        "/include/xlaunch/", "/include/nlohmann/"};
constexpr std::array kOwnFolders = {"/runtime/", "/lib/"};

/// F, of "std::_Function_handler<Signature, F>::_M_invoke(...)"; else empty.
std::string callable_of(const std::string& symbol) {
  if (!symbol.starts_with("std::_Function_handler<")) return "";
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t index = 0; index < symbol.size(); ++index) {
    const char c = symbol[index];
    if (c == '<' || c == '(') ++depth;
    if (c == ',' && depth == 1) start = index + 2;
    if ((c == '>' || c == ')') && --depth == 0)
      return start == 0 ? "" : symbol.substr(start, index - start);
  }
  return "";
}

std::string short_name(const cpptrace::stacktrace_frame& frame, bool may_hold_lambda) {
  std::string symbol = frame.symbol.substr(0, frame.symbol.find(" [clone"));
  // An optimised lambda, such as that of xlaunch::run, has no symbol but std::function's.
  if (const std::string callable = callable_of(symbol);
      may_hold_lambda && callable.find("{lambda") != std::string::npos &&
      !callable.starts_with("std::"))
    symbol = callable + "::operator()()";
  std::string name = cpptrace::prune_symbol(symbol);
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (std::size_t at = 0; (at = name.find(kAnonymous)) != std::string::npos;)
    name.erase(at, kAnonymous.size());
  if (name.starts_with("__GI_")) name.erase(0, 5);  // glibc's name for its own function
  if (name.ends_with(">::operator()")) name.erase(name.rfind("::"));
  return name;
}

bool is_library_code(const Frame& frame) {
  const auto is_in_scope = [&](const char* scope) { return frame.function.starts_with(scope); };
  const auto is_in_folder = [&](const char* folder) {
    return frame.file.find(folder) != std::string::npos;
  };
  return is_library_object(frame.raw.object) || frame.function == "_start" ||
         std::ranges::any_of(kLibraryScopes, is_in_scope) ||
         std::ranges::any_of(kLibraryFolders, is_in_folder);
}

/// Where xlaunch has debug information, its named functions show which folders hold its lambdas.
void mark_own_sources(std::vector<Frame>& frames) {
  for (const Frame& named : frames) {
    if (!named.function.starts_with("xlaunch::")) continue;
    for (const std::string_view folder : kOwnFolders) {
      const std::size_t at = named.file.rfind(folder);
      if (at == std::string::npos) continue;
      const std::string sources = named.file.substr(0, at + folder.size());
      for (Frame& frame : frames) frame.is_library |= frame.file.starts_with(sources);
      break;
    }
  }
}

/// Unoptimised, a lambda has a frame of its own as well as that of its std::function.
void mark_lambda_wrappers(std::vector<Frame>& frames) {
  const auto is_wrapper = [](const Frame& frame) { return !callable_of(frame.symbol).empty(); };
  const Frame* inner = nullptr;
  for (Frame& frame : frames) {
    if (frame.is_library) continue;
    frame.is_library = inner != nullptr && inner->function == frame.function && is_wrapper(frame) &&
                       !is_wrapper(*inner);
    inner = &frame;
  }
}

std::vector<Frame> look_up(const RawFrame& raw) {
  const cpptrace::object_trace trace{{{raw.offset, raw.offset, raw.object}}};
  std::vector<Frame> frames;
  for (const cpptrace::stacktrace_frame& found : trace.resolve()) {
    Frame frame{.raw = raw, .symbol = found.symbol, .line = found.line.value_or(0)};
    if (frame.line != 0) frame.file = std::filesystem::path(found.filename).lexically_normal();
    frame.function = short_name(found, frame.line == 0);
    frame.is_library = is_library_code(frame);
    frames.push_back(std::move(frame));
  }
  return frames;
}

}  // namespace

std::vector<Frame> resolve_frames(const RawStack& stack) {
  // Ranks and recursions repeat their addresses.
  static std::map<std::string, std::vector<Frame>> known;
  std::vector<Frame> frames;
  for (const RawFrame& raw : stack.frames) {
    const auto [entry, is_new] = known.try_emplace(describe_frame(raw));
    if (is_new) entry->second = look_up(raw);
    std::ranges::copy(entry->second, std::back_inserter(frames));
  }
  mark_own_sources(frames);
  mark_lambda_wrappers(frames);
  return frames;
}

}  // namespace xlaunch
