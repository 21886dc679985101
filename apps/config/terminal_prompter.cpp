#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
#include <iomanip>
#include <iostream>

#include "apps/config/prompter.h"
#include "apps/config/terminal.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

// A terminal UI library would be loaded by every `xlaunch run`, for the sake of one menu.
namespace xlaunch {
namespace {

constexpr std::string_view kBold = "\x1b[1m";
constexpr std::string_view kPlain = "\x1b[0m";
constexpr std::string_view kClearBelow = "\x1b[J";
// Without wrapping, a menu has as many rows on a narrow terminal as on a wide one.
constexpr std::string_view kWrapOff = "\x1b[?7l";
constexpr std::string_view kWrapOn = "\x1b[?7h";

void draw_menu(const Question& question, std::size_t current) {
  std::ostringstream menu;
  menu << kWrapOff << question.text << " (arrow keys, then Enter)\n" << std::left;
  for (std::size_t index = 0; index < question.choices.size(); ++index) {
    const Choice& choice = question.choices[index];
    menu << (index == current ? concat(kBold, "> ") : "  ") << std::setw(8) << choice.value
         << choice.description << kPlain << '\n';
  }
  std::cout << menu.str() << kWrapOn << std::flush;
}

void erase_menu(const Question& question) {
  std::cout << "\x1b[" << question.choices.size() + 1 << "A\r" << kClearBelow;
}

std::size_t moved(std::size_t current, Key key, std::size_t count) {
  if (key.kind == KeyKind::kUp || key.byte == 'k') return (current + count - 1) % count;
  if (key.kind == KeyKind::kDown || key.byte == 'j') return (current + 1) % count;
  const auto numbered = static_cast<std::size_t>(key.byte - '1');
  return numbered < count ? numbered : current;
}

std::string pick_from_menu(const Question& question) {
  const auto& choices = question.choices;
  const auto preset = std::ranges::find(choices, question.default_answer, &Choice::value);
  std::size_t current = preset == choices.end() ? 0 : preset - choices.begin();
  Key key;
  while (key.kind != KeyKind::kEnter) {
    draw_menu(question, current);
    key = read_key();
    erase_menu(question);
    current = moved(current, key, choices.size());
  }
  std::cout << question.text << ": " << choices[current].value << '\n';
  return choices[current].value;
}

void erase_character(std::string& line) {
  while (!line.empty() && boost::nowide::utf::utf_traits<char>::is_trail(line.back()))
    line.pop_back();
  if (line.empty()) return;
  line.pop_back();
  std::cout << "\b \b";
}

std::string read_typed_answer(const Question& question) {
  std::cout << question.text << " [" << question.default_answer << "]: " << std::flush;
  std::string line;
  for (Key key = read_key(); key.kind != KeyKind::kEnter; key = read_key()) {
    if (key.kind == KeyKind::kText) {
      line += key.byte;
      std::cout << key.byte;
    }
    if (key.kind == KeyKind::kErase) erase_character(line);
    while (key.kind == KeyKind::kEraseLine && !line.empty()) erase_character(line);
    std::cout << std::flush;
  }
  const std::string answer(trim(line));
  std::cout << (answer.empty() ? question.default_answer : "") << '\n';
  return answer.empty() ? question.default_answer : answer;
}

class TerminalPrompter : public Prompter {
 public:
  void ask(const Question& question) override {
    while (true) {
      try {
        question.accept(question.choices.empty() ? read_typed_answer(question)
                                                 : pick_from_menu(question));
        return;
      } catch (const UsageError& error) {
        std::cout << error.what() << '\n';
      } catch (const PromptCancelled&) {
        std::cout << '\n' << std::flush;
        throw;
      }
    }
  }

 private:
  RawTerminal terminal_;
};

}  // namespace

std::unique_ptr<Prompter> terminal_prompter() { return std::make_unique<TerminalPrompter>(); }

}  // namespace xlaunch
