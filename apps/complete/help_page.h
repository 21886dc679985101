#pragma once

#include <string>
#include <vector>

namespace xlaunch {

struct HelpEntry {
  std::string name;   // "run", "-n" or "--precision"
  std::string value;  // "FILE" or "fp32|bf16|fp16"; empty for a switch or a command
  std::string description;
};

/// What the `--help` text of a command lists.
struct HelpPage {
  std::vector<HelpEntry> commands;
  std::vector<HelpEntry> flags;
  bool takes_program = false;  // whose own flags follow its name
  bool refers_to_run_flags = false;
};

HelpPage parse_help_page(const std::string& text);

}  // namespace xlaunch
