#include <istream>
#include <ostream>

#include "apps/common/config/config_text.h"
#include "apps/config/prompter.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// A program that writes the same wrong answer for ever must not be asked for ever.
constexpr int kMostTries = 5;
constexpr std::size_t kLongestAnswer = 65536;

class LinePrompter : public Prompter {
 public:
  LinePrompter(std::istream& input, std::ostream& output) : input_(input), output_(output) {}

  void ask(const Question& question) override {
    output_ << '\n';
    for (std::size_t index = 0; index < question.choices.size(); ++index) {
      const Choice& choice = question.choices[index];
      output_ << "  " << index + 1 << ") " << choice.value << ": " << choice.description << '\n';
    }
    for (int tries = 1;; ++tries) {
      output_ << question.text << " [" << question.default_answer << "]: " << std::flush;
      const std::string answer = answer_to(question, read_line());
      try {
        question.accept(answer);
        return;
      } catch (const UsageError& error) {
        if (tries == kMostTries) throw;
        output_ << error.what() << '\n';
      }
    }
  }

 private:
  static std::string answer_to(const Question& question, const std::string& line) {
    if (line.empty()) return question.default_answer;
    const std::int64_t number = parse_integer(line).value_or(0);
    const bool picks_choice = number >= 1 && number <= std::ssize(question.choices);
    return picks_choice ? question.choices[number - 1].value : line;
  }

  std::string read_line() {
    std::string line;
    for (char c = 0; input_.get(c) && c != '\n';) {
      line += c;
      if (line.size() > kLongestAnswer) {
        throw UsageError(concat("an answer is longer than ", kLongestAnswer,
                                " bytes; give one short line for each question"));
      }
    }
    output_ << '\n';  // a pipe does not echo the end of the line
    if (!input_ && line.empty()) throw PromptCancelled{};
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    return std::string(trim(line));
  }

  std::istream& input_;
  std::ostream& output_;
};

}  // namespace

std::unique_ptr<Prompter> line_prompter(std::istream& input, std::ostream& output) {
  return std::make_unique<LinePrompter>(input, output);
}

}  // namespace xlaunch
