#include "apps/common/options/output_options.h"

#include <algorithm>

#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr int kBothStreams = 3;
constexpr int kLargestRank = 1 << 20;

std::optional<int> small_number(std::string_view text, int max) {
  const auto value = parse_integer(text);
  if (!value || *value < 0 || *value > max) return std::nullopt;
  return static_cast<int>(*value);
}

StreamChoice parse_streams(const std::optional<FlagValue>& flag) {
  if (!flag) return {};
  if (const auto all = small_number(trim(flag->text), kBothStreams)) return {*all, {}};
  StreamChoice choice;
  for (const std::string& item : split(flag->text, ',')) {
    auto halves = split(item, ':');
    if (halves.size() != 2) halves.assign(2, "");
    const auto rank = small_number(halves[0], kLargestRank);
    const auto streams = small_number(halves[1], kBothStreams);
    if (!rank || !streams) {
      flag->refuse(
          "it takes 0 (nothing), 1 (stdout), 2 (stderr) or 3 (both), or one for each local rank, "
          "as in 0:1,1:3");
    }
    choice.by_local_rank[*rank] = *streams;
  }
  return choice;
}

std::set<int> parse_ranks(const FlagValue& flag) {
  std::set<int> ranks;
  for (const std::string& item : split(flag.text, ',')) {
    const auto rank = small_number(item, kLargestRank);
    if (!rank) flag.refuse("it takes local ranks, as in 0,1");
    ranks.insert(*rank);
  }
  return ranks;
}

std::string expand(std::string_view text, const WorkerPlace& place, std::string_view host) {
  const std::map<std::string_view, std::string> macros = {
      {"${rank}", std::to_string(place.rank)},
      {"${local_rank}", std::to_string(place.local_rank)},
      {"${role_name}", place.role},
      {"${hostname}", std::string(host)}};
  std::string expanded;
  for (auto start = text.find("${"); start != std::string_view::npos; start = text.find("${")) {
    expanded += text.substr(0, start);
    text.remove_prefix(start);
    const std::string_view name = text.substr(0, std::min(text.find('}'), text.size()) + 1);
    const auto macro = macros.find(name);
    if (macro == macros.end()) {
      throw UsageError(concat("--log-line-prefix-template cannot hold ", quote(name),
                              "; it knows ${rank}, ${local_rank}, ${role_name} and ${hostname}"));
    }
    expanded += macro->second;
    text.remove_prefix(name.size());
  }
  return expanded.append(text);
}

}  // namespace

bool StreamChoice::has(int local_rank, int stream) const {
  const auto own = by_local_rank.find(local_rank);
  return ((own == by_local_rank.end() ? for_every_rank : own->second) & stream) != 0;
}

bool StreamChoice::is_empty() const { return for_every_rank == 0 && by_local_rank.empty(); }

bool OutputOptions::writes_files() const {
  return log_dir || !redirects.is_empty() || !tee.is_empty();
}

Route OutputOptions::route(const WorkerPlace& place, int stream, std::string_view host) const {
  const bool is_teed = tee.has(place.local_rank, stream);
  const bool is_redirected = !is_teed && redirects.has(place.local_rank, stream);
  const bool passes_filter = !shown_local_ranks || shown_local_ranks->contains(place.local_rank);
  const char* const usual_prefix = is_teed ? "[${role_name}${local_rank}]:" : "";
  return {.is_shown = passes_filter && !is_redirected,
          .is_logged = log_dir || is_teed || is_redirected,
          .prefix = expand(prefix_template.value_or(usual_prefix), place, host)};
}

OutputOptions read_output_options(const CommandLine& line, const Environment& environment) {
  OutputOptions options{
      .prefix_template = lookup(environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"),
      .redirects = parse_streams(line.find("redirects")),
      .tee = parse_streams(line.find("tee")),
      .reports_once = line.has("report-once")};
  if (line.has("rank-prefix")) options.prefix_template = "[rank ${rank}] ";
  if (const auto flag = line.find("log-line-prefix-template")) options.prefix_template = flag->text;
  if (const auto flag = line.find("local-ranks-filter")) {
    options.shown_local_ranks = parse_ranks(*flag);
  }
  if (const auto flag = line.find("log-dir")) options.log_dir = flag->text;
  if (options.log_dir) require_local_path(*options.log_dir);
  expand(options.prefix_template.value_or(""), {}, "");  // refuses a bad one before anything starts
  return options;
}

}  // namespace xlaunch
