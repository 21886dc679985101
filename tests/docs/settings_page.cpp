// Prints docs/settings.md from the table of settings.
#include <iostream>

#include "apps/common/config/config_names.h"
#include "lib/base/text.h"
#include "lib/contract/settings.h"

namespace xlaunch {
namespace {

constexpr std::string_view kIntroduction = R"(# Settings

<!-- Generated from lib/contract/settings_table.cpp by this command:
scripts/build.sh settings_page && build/bin/settings_page > docs/settings.md
-->

Each setting is a key of the [config file](configuration.md), a flag of `xlaunch run` and an
environment variable. The flag wins over the variable, and the variable over the file. The flags
of [slurm] are those of [`xlaunch slurm`](slurm.md), which takes all the others too.
)";

constexpr std::string_view kEnvTable = R"(
## [env]

Each key is a variable that every process gets, such as `NCCL_DEBUG = "WARN"`. The variables that
xlaunch sets itself, such as `RANK`, and those of the settings above are refused here.
)";

std::string code(std::string_view text) { return concat('`', text, '`'); }

void print_row(const SettingSpec& spec) {
  std::string values = spec.valid_values();
  for (const auto& [synonym, word] : spec.synonyms) values += concat("; ", synonym, " is ", word);
  const std::string torchrun = spec.in_torchrun ? ", " + code(spec.variable("PET_")) : "";
  std::cout << "| " << code(name_of(spec.key)) << " | " << spec.help << " | " << values << " | "
            << (spec.default_value.empty() ? "empty" : code(spec.default_value)) << " | "
            << code(concat("--", spec.flag)) << ", " << code(spec.variable()) << torchrun << " |\n";
}

void print_page() {
  std::cout << kIntroduction;
  for (const std::string& table : config_tables()) {
    if (table == "env") continue;
    std::cout << "\n## [" << table << "]\n\n"
              << "| Key | Meaning | Values | Default | Flag and variables |\n"
              << "| --- | --- | --- | --- | --- |\n";
    for (const SettingSpec& spec : settings_table()) {
      if (table_of(spec.key) == table) print_row(spec);
    }
  }
  std::cout << kEnvTable;
}

}  // namespace
}  // namespace xlaunch

int main() { xlaunch::print_page(); }
