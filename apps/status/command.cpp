#include "apps/common/commands/commands.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "apps/common/commands/parse_arguments.h"
#include "apps/common/text/display.h"
#include "apps/status/plot.h"
#include "apps/status/views.h"
#include "apps/status/watch.h"
#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::status {
namespace fs = std::filesystem;
namespace {

// One or two for each column of a curve, or pixel of a panel.
constexpr std::size_t kBucketsForText = 128;
constexpr std::size_t kBucketsForPlot = 512;

struct Request {
  std::vector<std::string> folders;
  std::vector<std::string> metrics;
  std::optional<std::string> plot;
  bool is_json = false;
  bool watches = false;
};

/// Nothing after --help.
std::optional<Request> parse_request(const std::vector<std::string>& arguments) {
  Request request;
  CLI::App app("Shows how a run or a sweep is doing, from its folder alone.", "xlaunch status");
  // Taken from what is left over, as CLI11 would read "[a,b]" as two.
  app.allow_extras()->usage("xlaunch status [OPTIONS] DIR...");
  app.footer("DIR is a run's folder, which holds its metrics.jsonl, or a sweep's.");
  app.add_flag("--json", request.is_json,
               "Print one JSON object; with --watch, one for each update");
  app.add_flag("--watch", request.watches, "Follow until every run has ended");
  app.add_option("--plot", request.plot, "Draw the metrics of all the runs into this file")
      ->type_name("FILE.svg");
  app.add_option_function<std::string>(
         "--metric", [&](const std::string& name) { request.metrics.push_back(name); },
         "Only this metric; it may hold * and ?, and be repeated")
      ->type_name("NAME")
      ->trigger_on_parse();
  if (!parse_arguments(app, arguments)) return std::nullopt;
  bool takes_flags = true;
  for (const std::string& word : app.remaining()) {
    if (word == "--" && std::exchange(takes_flags, false)) continue;
    if (takes_flags && word.starts_with('-')) {
      const std::string guess = did_you_mean(word, {"--json", "--watch", "--plot", "--metric"});
      throw UsageError(concat("unknown option ", quote(word),
                              guess.empty() ? "; see `xlaunch status --help`" : guess));
    }
    request.folders.push_back(word);
  }
  if (request.folders.empty())
    throw UsageError("name the folder of a run or a sweep: xlaunch status DIR");
  // `--plot runs/*` must not take the first run for the picture.
  if (request.plot && !to_lower(*request.plot).ends_with(".svg"))
    throw UsageError(concat("--plot writes an SVG file, so its name must end in .svg, unlike ",
                            quote(*request.plot)));
  return request;
}

fs::path folder_named(const std::string& word) {
  require_local_path(word);
  fs::path path = word;
  if (std::error_code unreadable;
      word.empty() || (fs::exists(path, unreadable) && !fs::is_directory(path, unreadable))) {
    if (path.filename() != kMetricsFileName)
      throw UsageError(
          concat(quote(word), " is not a folder; name the one that holds metrics.jsonl"));
    return path.has_parent_path() ? path.parent_path() : ".";
  }
  return path.has_filename() ? path : path.parent_path();
}

void show(const Request& request) {
  std::vector<fs::path> folders;
  std::ranges::transform(request.folders, std::back_inserter(folders), folder_named);
  Observer observer(folders, request.metrics, request.plot ? kBucketsForPlot : kBucketsForText);
  const auto draw = [&](const Overview& overview) {
    if (request.plot) replace_file(*request.plot, as_svg(overview));
  };
  if (request.watches) {
    watch(observer, request.is_json, draw);
    if (std::cout) observer.check_patterns();  // only now, as a metric may come late
    return;
  }
  const Overview overview = observer.look();
  if (!overview.not_found.empty()) {
    throw UsageError(concat(why_no_run(overview.not_found.front()),
                            "; name the folder with a run's metrics.jsonl, or a sweep's, or wait "
                            "for one with --watch"));
  }
  observer.check_patterns();
  draw(overview);
  std::cout << (request.is_json ? as_json(overview) : as_text(overview, output_width()));
}

}  // namespace
}  // namespace xlaunch::status

int xlaunch::status_command(const std::vector<std::string>& arguments) {
  // The messages quote names of folders and metrics.
  try {
    if (const auto request = status::parse_request(arguments)) status::show(*request);
    return 0;
  } catch (const UsageError& error) {
    throw UsageError(printable(error.what()));
  } catch (const std::exception& error) {
    throw std::runtime_error(printable(error.what()));
  }
}
