#pragma once

#include <CLI/CLI.hpp>
#include <iostream>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {

/// Returns false once it has printed the help that was asked for. Throws UsageError.
inline bool parse_arguments(CLI::App& app, const std::vector<std::string>& arguments) {
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    return true;
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError(concat(error.what(), "; see `", app.get_name(), " --help`"));
  }
}

}  // namespace xlaunch
