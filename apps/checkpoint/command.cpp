#include "apps/common/commands/commands.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "apps/checkpoint/selection.h"
#include "apps/common/commands/parse_arguments.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {

int checkpoint_command(const std::vector<std::string>& arguments) {
  std::string path;
  std::string output;
  std::string best;
  int model = 0;
  double timeout = 60;
  CLI::App app("Describes, checks and exports checkpoints.", "xlaunch checkpoint");
  app.require_subcommand(1);
  std::vector<std::string> actions;
  const auto add_action = [&](const char* name, const char* help) {
    actions.emplace_back(name);
    CLI::App* action = app.add_subcommand(name, help);
    action
        ->add_option("PATH", path,
                     "A checkpoint, a folder of them, or one with checkpoints/; also in s3://, "
                     "gs:// or az://")
        ->required();
    action
        ->add_option("--store-timeout", timeout,
                     "Seconds that an object store may make no progress")
        ->capture_default_str();
    return action;
  };
  const CLI::App* info = add_action("info", "List a folder's checkpoints, or one's tensors");
  const CLI::App* verify = add_action("verify", "Check every byte; exit with 1 on damage");
  CLI::App* exporting = add_action("export", "Write a model's weights as one safetensors file");
  exporting->add_option("OUTPUT,--output", output, "The file to write")->required();
  exporting->add_option("--model", model, "Which of the program's models; the first is 0");
  exporting->add_flag(
      "--best{saved}", best,
      "Take the best by metric, not the newest; or say which: --best=lowest, --best=highest");

  if (!arguments.empty() && !arguments[0].starts_with('-') &&
      std::ranges::count(actions, arguments[0]) == 0) {
    throw UsageError(concat("unknown action ", quote(arguments[0]), "; the actions are ",
                            join(actions, ", "), did_you_mean(arguments[0], actions)));
  }
  if (!parse_arguments(app, arguments)) return 0;

  if (!(timeout > 0)) throw UsageError(concat("--store-timeout must be above 0, not ", timeout));

  const Selection selection = select_checkpoints(
      path,
      {.timeout = std::chrono::duration<double>(timeout), .caches_reads = exporting->parsed()});
  if (info->parsed()) {
    print_info(selection);
  } else if (verify->parsed()) {
    return print_verdicts(selection) ? 0 : kExitFailure;
  } else {
    export_model(selection, model, best, output);
  }
  return 0;
}

}  // namespace xlaunch
