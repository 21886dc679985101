#include "apps/common/commands/commands.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <span>
#include <sstream>

#include "apps/complete/help_page.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

const HelpEntry* find_entry(const std::vector<HelpEntry>& entries, std::string name) {
  std::ranges::replace(name, '_', '-');
  const auto found = std::ranges::find(entries, name, &HelpEntry::name);
  return found == entries.end() ? nullptr : &*found;
}

HelpPage ask_for_help(std::vector<std::string> command, CommandFunction dispatch) {
  const std::ostringstream text;
  const auto restore = [](std::streambuf* output) { std::cout.rdbuf(output); };
  const std::unique_ptr<std::streambuf, decltype(restore)> output(std::cout.rdbuf(text.rdbuf()));
  command.emplace_back("--help");
  dispatch(command);
  return parse_help_page(text.str());
}

/// Takes the names of a command and its subcommands off the front of the words.
HelpPage page_for(std::span<const std::string>& words, CommandFunction dispatch) {
  std::vector<std::string> command;
  HelpPage page = ask_for_help(command, dispatch);
  while (!words.empty() && find_entry(page.commands, words.front()) != nullptr) {
    command.push_back(words.front());
    words = words.subspan(1);
    page = ask_for_help(command, dispatch);
  }
  if (page.refers_to_run_flags) {
    for (const HelpEntry& flag : ask_for_help({"run"}, dispatch).flags) {
      if (find_entry(page.flags, flag.name) == nullptr) page.flags.push_back(flag);
    }
  }
  return page;
}

/// The words among a flag's values: of "N|auto", only "auto".
std::vector<HelpEntry> choices(const HelpEntry* flag, std::string_view prefix = "") {
  std::vector<HelpEntry> entries;
  for (const std::string& word : split(flag ? flag->value : "", '|')) {
    if (word == to_lower(word)) entries.push_back({.name = concat(prefix, word)});
  }
  return entries;
}

std::vector<HelpEntry> candidates(const HelpPage& page, std::span<const std::string> before,
                                  const std::string& typed) {
  const HelpEntry* awaits_value = nullptr;
  for (const std::string& word : before) {
    const bool is_flag = word.starts_with('-');
    const bool starts_program = word == "--" || (!is_flag && awaits_value == nullptr);
    if (starts_program && page.takes_program && !to_lower(word).ends_with(".toml")) return {};
    const HelpEntry* flag = find_entry(page.flags, word);
    awaits_value = flag && !flag->value.empty() ? flag : nullptr;
  }
  if (!typed.starts_with('-')) {
    if (awaits_value) return choices(awaits_value);
    return before.empty() ? page.commands : std::vector<HelpEntry>();
  }
  const std::size_t equals = typed.find('=');
  if (equals == std::string::npos) return page.flags;
  return choices(find_entry(page.flags, typed.substr(0, equals)), typed.substr(0, equals + 1));
}

}  // namespace

int complete_command(const std::vector<std::string>& words, CommandFunction dispatch) {
  if (words.empty()) throw UsageError("--complete needs the word to complete, which may be empty");
  std::span<const std::string> before(words.begin(), words.end() - 1);
  const HelpPage page = page_for(before, dispatch);
  for (const HelpEntry& entry : candidates(page, before, words.back())) {
    if (entry.name.starts_with(words.back())) {
      std::cout << entry.name << '\t' << entry.description << '\n';
    }
  }
  return 0;
}

}  // namespace xlaunch
