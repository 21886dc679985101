#include "lib/contract/hostlist.h"

#include <algorithm>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kLongestName = 255;
constexpr std::int64_t kMostTasksOnNode = 65535;

std::optional<std::int64_t> digits(std::string_view text) {
  if (text.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
  return parse_integer(text);
}

class Expansion {
 public:
  Expansion(std::string_view list, std::string_view origin) : list_(list), origin_(origin) {}

  [[nodiscard]] std::vector<std::string> hosts() const {
    std::vector<std::string> all;
    std::string_view rest = list_;
    while (!rest.empty()) {
      if (kSeparators.find(rest.front()) != std::string_view::npos) {
        rest.remove_prefix(1);
        continue;
      }
      const std::vector<std::string> names = take_pattern(rest);
      check_count(all.size() + names.size());
      all.insert(all.end(), names.begin(), names.end());
    }
    if (all.empty()) refuse("it names no host");
    return all;
  }

 private:
  static constexpr std::string_view kSeparators = ", \t\n";

  [[noreturn]] void refuse(std::string_view why) const {
    throw UsageError(
        concat(origin_, " is ", quote(list_), ", which is not a list like c[01-04,07],d: ", why));
  }

  void check_count(std::size_t count) const {
    if (count > kMostHosts) refuse(concat("it names more than ", kMostHosts, " hosts"));
  }

  /// Takes text and brackets up to the next separator.
  std::vector<std::string> take_pattern(std::string_view& rest) const {
    std::vector<std::string> names = {""};
    while (!rest.empty() && kSeparators.find(rest.front()) == std::string_view::npos) {
      const std::vector<std::string> endings = take_part(rest);
      check_count(names.size() * endings.size());
      std::vector<std::string> longer;
      for (const std::string& name : names) {
        for (const std::string& ending : endings) {
          check_length(name.size() + ending.size());
          longer.push_back(name + ending);
        }
      }
      names = std::move(longer);
    }
    return names;
  }

  void check_length(std::size_t length) const {
    if (length > kLongestName) refuse(concat("a name has over ", kLongestName, " characters"));
  }

  std::vector<std::string> take_part(std::string_view& rest) const {
    if (rest.front() == ']') refuse("a ] has no [");
    if (rest.front() != '[') {
      const std::string text(rest.substr(0, rest.find_first_of("[], \t\n")));
      rest.remove_prefix(text.size());
      return {text};
    }
    const std::size_t end = rest.find(']');
    if (end == std::string_view::npos) refuse("a [ has no ]");
    std::vector<std::string> numbers;
    for (const std::string& range : split(rest.substr(1, end - 1), ',')) add_range(range, numbers);
    if (numbers.empty()) refuse("there is nothing between [ and ]");
    rest.remove_prefix(end + 1);
    return numbers;
  }

  void add_range(std::string_view range, std::vector<std::string>& numbers) const {
    const std::size_t dash = range.find('-');
    const std::string_view first = range.substr(0, dash);
    const auto low = digits(first);
    const auto high = dash == std::string_view::npos ? low : digits(range.substr(dash + 1));
    if (!low || !high) refuse(quote(range) + " is not a number or a range");
    if (*low > *high) refuse(quote(range) + " counts down");
    check_length(first.size());
    const std::size_t count = static_cast<std::size_t>(*high - *low) + 1;
    check_count(numbers.size() + count);
    for (std::size_t offset = 0; offset < count; ++offset) {
      const std::string number = std::to_string(*low + offset);
      // The lower end, as written, gives the width.
      numbers.push_back(std::string(first.size() - std::min(first.size(), number.size()), '0') +
                        number);
    }
  }

  std::string_view list_;
  std::string_view origin_;
};

}  // namespace

std::vector<std::string> expand_hostlist(std::string_view list, std::string_view origin) {
  return Expansion(list, origin).hosts();
}

std::vector<int> expand_counts(std::string_view list, std::string_view origin) {
  const auto refusal = [&] {
    return UsageError(concat(origin, " is ", quote(list),
                             ", which is not a list like 2(x3),1 for up to ", kMostHosts,
                             " nodes"));
  };
  std::vector<int> counts;
  for (const std::string& item : split(list, ',')) {
    const std::size_t open = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const std::int64_t count = digits(item.substr(0, open)).value_or(-1);
    const std::size_t times =
        open == std::string::npos
            ? 1
            : digits(item.substr(open + 2, item.size() - open - 3)).value_or(0);
    if (count < 0 || count > kMostTasksOnNode || times == 0 || counts.size() + times > kMostHosts) {
      throw refusal();
    }
    counts.insert(counts.end(), times, static_cast<int>(count));
  }
  if (counts.empty()) throw refusal();
  return counts;
}

}  // namespace xlaunch
