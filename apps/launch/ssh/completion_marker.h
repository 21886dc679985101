#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace xlaunch {

/// The far end's last bytes on standard output, after its launcher has exited with 0. ssh's own 0
/// proves nothing: it gives that too with -f, or where the login runs some other command.
class Receipt {
 public:
  static constexpr std::string_view kText = "\036xlaunch: the node has finished\037";

  /// The bytes without it. What may be its start is held back, until the empty end of the stream.
  std::string filter(std::string_view bytes) {
    std::string text = std::exchange(held_, "").append(bytes);
    if (const std::size_t start = text.find(kText); start != std::string::npos) {
      has_come_ = true;
      text.erase(start, kText.size());
    }
    const std::size_t start = text.rfind(kText.front());
    if (!bytes.empty() && start != std::string::npos && kText.starts_with(text.substr(start))) {
      held_ = text.substr(start);
      text.resize(start);
    }
    return text;
  }

  [[nodiscard]] bool has_come() const { return has_come_; }

 private:
  std::string held_;
  bool has_come_ = false;
};

}  // namespace xlaunch
