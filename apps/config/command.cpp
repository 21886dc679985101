#include "apps/common/commands/commands.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>

#include "apps/common/commands/parse_arguments.h"
#include "apps/common/config/config_file.h"
#include "apps/common/config/settings_toml.h"
#include "apps/common/import/accelerate.h"
#include "apps/config/output_file.h"
#include "apps/config/wizard.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/config_path.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr int kExitInterrupted = 128 + SIGINT;

struct Options {
  bool use_defaults = false;
  bool show = false;
  bool imports = false;
  std::optional<fs::path> import_from;  // otherwise accelerate's own default
  std::optional<fs::path> config;
  std::optional<fs::path> output;
};

/// Nothing when --help has been answered.
std::optional<Options> parse_options(const std::vector<std::string>& arguments) {
  Options options;
  CLI::App app(
      "Asks about your hardware and training, and writes the file that `xlaunch run` reads.",
      "xlaunch config");
  const auto add_file = [&](const char* flag, std::optional<fs::path>& file, const char* help) {
    const auto store = [flag, &file](const std::string& name) {
      if (name.empty()) throw UsageError(concat(flag, " needs the name of a file"));
      file = name;
    };
    app.add_option_function<std::string>(flag, store, help)->type_name("FILE");
  };
  app.add_flag("--default", options.use_defaults, "Ask nothing, and take what is detected");
  app.add_flag("--show", options.show, "Print the settings that `xlaunch run` would use, as TOML");
  const CLI::Option* import =
      app.add_option("--import", "Convert an accelerate config; by default, your own")
          ->expected(0, 1)
          ->type_name("[FILE]");
  add_file("--config", options.config, "The file to show or edit");
  add_file("--output", options.output,
           "The file to write; otherwise --config, XLAUNCH_CONFIG or ./xlaunch.toml");
  if (!parse_arguments(app, arguments)) return std::nullopt;
  options.imports = !import->empty();
  if (options.imports && !import->results().front().empty()) {
    options.import_from = import->results().front();
  }
  // An unset shell variable gives an empty name, which must not import the default file.
  if (options.imports && std::ranges::count(arguments, "") > 0) {
    throw UsageError("--import was given an empty name; name a file, or leave the name out");
  }
  if (options.imports && options.use_defaults) {
    throw UsageError("--import and --default both choose the settings; leave one out");
  }
  if (options.imports && options.config && (options.output || options.show)) {
    throw UsageError("--import starts afresh, so --config would do nothing; leave one out");
  }
  if (options.use_defaults && options.config && (options.output || options.show)) {
    throw UsageError("--default reads no file, so --config would do nothing; leave one out");
  }
  return options;
}

fs::path destination(const Options& options, const Environment& environment) {
  return options.output.value_or(
      options.config.value_or(lookup(environment, "XLAUNCH_CONFIG").value_or("xlaunch.toml")));
}

/// On standard error, so that the TOML depends on the values alone.
void report_sources(const Settings& settings, const std::optional<fs::path>& file) {
  std::cerr << "# Config file: " << (file ? file->string() : "none") << '\n';
  for (const SettingSpec& spec : settings_table()) {
    const auto origin = settings.origin(spec.key);
    if (origin == spec.variable() || origin == spec.variable("PET_")) {
      std::cerr << "# " << origin.value_or("") << " sets " << spec.key << '\n';
    }
  }
}

Settings import_settings(const Options& options, const Environment& environment,
                         std::ostream& report) {
  const fs::path file =
      options.import_from ? *options.import_from : default_accelerate_config(environment);
  if (std::error_code unreadable; !options.import_from && !fs::exists(file, unreadable)) {
    throw UsageError(concat("accelerate has no config at ", file.string(),
                            "; name one, as in `xlaunch config --import FILE`"));
  }
  if (std::error_code missing; fs::equivalent(file, destination(options, environment), missing)) {
    throw UsageError(concat("this would overwrite ", file.string(), "; choose another --output"));
  }
  Conversion imported = convert_accelerate_fields(read_accelerate_fields(file), file);
  imported.throw_refusals(file.string() + " cannot be converted, so nothing was written");
  report << "Converted " << file.string() << (imported.notes.empty() ? ".\n" : ". To note:\n");
  for (const std::string& note : imported.notes) report << "  " << note << '\n';
  return std::move(imported.settings);
}

void show(const Options& options, const Environment& environment) {
  Settings settings;
  if (options.imports) {
    settings = import_settings(options, environment, std::cerr);
  } else if (options.use_defaults) {
    settings = detected_settings(detect_hardware(environment), environment);
  } else {
    settings = load_settings(options.config, environment);
    report_sources(settings, options.config ? options.config : find_config_file(environment));
  }
  if (options.output) {
    write_atomically(*options.output, settings_toml(settings, Defaults::kCommentedOut));
  }
  if (!(std::cout << settings_toml(settings, Defaults::kWrittenOut) << std::flush)) {
    throw std::runtime_error("cannot write the settings to standard output");
  }
}

/// The default answers. A damaged file must not block the command that replaces it.
Settings earlier_settings(const Options& options, const fs::path& file) {
  if (options.config && options.output) return read_config_file(*options.config);
  if (!fs::exists(file)) return {};
  try {
    Settings settings = read_config_file(file);
    std::cout << "Editing " << file.string() << "; Enter keeps a value.\n";
    return settings;
  } catch (const UsageError& error) {
    std::cout << error.what() << "\nYour answers will replace the whole file; Ctrl-C keeps it.\n";
    return {};
  }
}

std::unique_ptr<Prompter> suitable_prompter(const Environment& environment) {
  const bool has_terminal = isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0 &&
                            lookup(environment, "TERM") != "dumb";
  return has_terminal ? terminal_prompter() : line_prompter(std::cin, std::cout);
}

Settings choose_settings(const Options& options, const Environment& environment,
                         const fs::path& file) {
  if (options.imports) return import_settings(options, environment, std::cout);
  const Hardware hardware = detect_hardware(environment);
  std::cout << "This machine has " << describe_hardware(hardware) << ".\n";
  if (options.use_defaults) return detected_settings(hardware, environment);
  const Settings earlier = earlier_settings(options, file);
  return run_wizard(*suitable_prompter(environment), earlier, hardware, environment);
}

void write_config(const Options& options, const Environment& environment) {
  const fs::path file = destination(options, environment);
  check_writable(file);  // before the user has spent time on answers
  const Settings settings = choose_settings(options, environment, file);

  const bool existed = fs::exists(file);
  write_atomically(file, settings_toml(settings, Defaults::kCommentedOut));
  std::error_code missing;
  const bool is_found = fs::equivalent(find_config_file(environment).value_or(""), file, missing);
  std::cout << (existed ? "Replaced " : "Wrote ") << file.string() << ". Next: xlaunch run "
            << (is_found ? "" : concat("--config ", file.string(), ' '))
            << (settings.integer("cluster.nodes") > 1 && settings.text("hardware.device") != "tpu"
                    ? "--node-rank N PROGRAM, on each node\n"
                    : "PROGRAM\n");
}

}  // namespace

int config_command(const std::vector<std::string>& arguments) {
  const auto options = parse_options(arguments);
  if (!options) return 0;
  const Environment environment = current_environment();
  try {
    options->show ? show(*options, environment) : write_config(*options, environment);
  } catch (const PromptCancelled& cancelled) {
    if (!cancelled.by_interrupt) {
      throw UsageError(
          "the input ended before the last question, so nothing was written; "
          "`xlaunch config --default` asks none");
    }
    std::cerr << "xlaunch: interrupted; nothing was written\n";
    return kExitInterrupted;
  }
  return 0;
}

}  // namespace xlaunch
