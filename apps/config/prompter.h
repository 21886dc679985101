#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

namespace xlaunch {

struct Choice {
  std::string value;
  std::string description;
};

struct Question {
  std::string text;
  std::string default_answer;
  std::vector<Choice> choices;  // none when the answer is typed
  /// Takes the answer, or throws a UsageError that says why not.
  std::function<void(const std::string&)> accept;
};

/// Thrown when the user leaves a question unanswered.
struct PromptCancelled {
  bool by_interrupt = false;  // otherwise the input ended
};

class Prompter {
 public:
  virtual ~Prompter() = default;
  /// Returns once the question has accepted an answer.
  virtual void ask(const Question& question) = 0;
};

/// One line for each answer, with no escape sequences. An empty line takes the default.
std::unique_ptr<Prompter> line_prompter(std::istream& input, std::ostream& output);

/// Arrow-key menus on the terminal behind standard input and output.
std::unique_ptr<Prompter> terminal_prompter();

}  // namespace xlaunch
