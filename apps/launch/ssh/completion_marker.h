#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace xlaunch {

/// What the remote side writes last to standard output, once its launcher has exited with 0. ssh's
/// own 0 proves nothing: it also gives that with -f, or if the login runs another command.
class CompletionMarker {
 public:
  static constexpr std::string_view kText = "\036xlaunch: the node has finished\037";

  /// Removes the marker. A possible prefix of it is held back until more bytes, or none at EOF.
  std::string filter(std::string_view bytes) {
    std::string text = std::exchange(held_, "").append(bytes);
    if (const std::size_t start = text.find(kText); start != std::string::npos) {
      was_seen_ = true;
      text.erase(start, kText.size());
    }
    const std::size_t start = text.rfind(kText.front());
    if (!bytes.empty() && start != std::string::npos && kText.starts_with(text.substr(start))) {
      held_ = text.substr(start);
      text.resize(start);
    }
    return text;
  }

  [[nodiscard]] bool was_seen() const { return was_seen_; }

 private:
  std::string held_;
  bool was_seen_ = false;
};

}  // namespace xlaunch
