#include "apps/complete/help_page.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

// Entries start left of this column, and the further lines of their descriptions right of it.
constexpr std::size_t kDescriptionColumn = 16;

std::string on_one_line(const std::string& text) {
  std::istringstream words(text);
  return join(std::vector<std::string>(std::istream_iterator<std::string>(words), {}), " ");
}

/// An entry, with the further lines of its description joined on.
struct Item {
  std::string heading;
  std::string text;
};

std::vector<Item> items_of(const std::string& page) {
  std::vector<Item> items;
  std::string heading;
  std::istringstream lines(page);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t indent = line.find_first_not_of(' ');
    if (indent == std::string::npos) continue;
    if (indent == 0) {
      heading = to_lower(trim(line));
    } else if (indent < kDescriptionColumn) {
      // Two spaces end the names, even if the description starts on the next line.
      items.push_back({heading, concat(trim(line), "  ")});
    } else if (!items.empty()) {
      items.back().text = concat(items.back().text, trim(line), ' ');
    }
  }
  return items;
}

/// Takes "-n, --nproc-per-node N  How many" apart, into an entry for each name.
void add_entries(std::string_view text, std::vector<HelpEntry>& entries) {
  std::vector<std::string> names;
  for (bool has_more = true; has_more;) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    const std::string_view name = text.substr(0, text.find_first_of(", "));
    names.emplace_back(name);
    text.remove_prefix(name.size());
    has_more = text.starts_with(',');
    if (has_more) text.remove_prefix(1);
  }
  const std::size_t gap = std::min(text.find("  "), text.size());
  const std::string value(trim(text.substr(0, gap)));
  const std::string description = on_one_line(std::string(text.substr(gap)));
  for (const std::string& name : names) entries.push_back({name, value, description});
}

}  // namespace

HelpPage parse_help_page(const std::string& text) {
  HelpPage page;
  for (const Item& item : items_of(text)) {
    if (item.text.starts_with('-')) {
      add_entries(item.text, page.flags);
    } else if (item.heading.ends_with("commands:")) {
      add_entries(item.text, page.commands);
    }
  }
  const std::string prose = on_one_line(text);
  page.takes_program = prose.find("PROGRAM [ARGUMENT") != std::string::npos;
  page.refers_to_run_flags = prose.find("options of `xlaunch run`") != std::string::npos;
  return page;
}

}  // namespace xlaunch
