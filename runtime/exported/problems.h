#pragma once

#include <algorithm>
#include <map>
#include <ranges>

#include "lib/base/text.h"
#include "runtime/exported/schema.h"

namespace xlaunch::detail::exported {

/// All that an archive has and xlaunch cannot run, so that one error lists it.
class Problems {
 public:
  void add(const std::string& what, const std::string& where) {
    std::vector<std::string>& places = places_[what];
    if (places.empty() || places.back() != where) places.push_back(where);
  }

  /// For what may give other results than in Python, or may not.
  void warn(const std::string& what, const std::string& where) {
    warnings.try_emplace(what, where);
  }

  /// Notes what `work` throws as Unsupported, and returns whether it got through.
  template <typename Work>
  bool attempt(const std::string& where, const Work& work) {
    try {
      work();
      return true;
    } catch (const Unsupported& problem) {
      add(problem.what(), where);
      return false;
    }
  }

  void throw_if_any() const {
    if (places_.empty()) return;
    constexpr std::size_t kShown = 3;
    std::string text = "it has what xlaunch cannot run:";
    for (const auto& [what, places] : places_) {
      text += concat("\n  ", what, ": in ", join(places | std::views::take(kShown), ", "));
      if (places.size() > kShown) text += concat(" and ", places.size() - kShown, " more");
    }
    throw std::runtime_error(
        text +
        "\nExport it with plain PyTorch code in those places; transformers has "
        "the settings attn_implementation and experts_implementation");
  }

  std::map<std::string, std::string> warnings;  // with the first place of each

 private:
  std::map<std::string, std::vector<std::string>> places_;
};

}  // namespace xlaunch::detail::exported
