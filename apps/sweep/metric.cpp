#include "apps/sweep/metric.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>

#include "apps/common/runs/metrics_line.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

constexpr std::size_t kMostNamesListed = 20;

class Search {
 public:
  Search(std::string file, std::string name, Take take)
      : file_(std::move(file)), name_(std::move(name)), take_(take) {}

  void read(const std::string& text) {
    ++line_number_;
    const MetricsLine* line = parser_.parse(text);
    if (line == nullptr) {
      if (text.find(quoted_) != std::string::npos || text.find("\\u") != std::string::npos)
        reject("cannot be read as a JSON object");
      return;
    }
    if (line->step) consider("step", static_cast<double>(*line->step));
    for (const auto& [name, value] : line->members) consider(parser_.name(name), value);
  }

  [[nodiscard]] Measurement result() const {
    if (best_ || !problem_.empty()) return {best_, problem_};
    if (names_.empty()) return {.problem = file_ + " has no line with a JSON object"};
    return {.problem = concat(file_, " has no ", quote(name_), ", but ", join(names_, ", "),
                              "; choose one with --metric")};
  }

 private:
  void consider(const std::string& name, std::optional<double> value) {
    if (names_.size() < kMostNamesListed) names_.insert(name);
    if (name != name_) return;
    if (!value || !std::isfinite(*value)) {
      reject(concat("has a ", quote(name_), " that is NaN, infinite or not a number"));
      return;
    }
    problem_.clear();
    if (!best_ || take_ == Take::kLast || (*value > *best_) == (take_ == Take::kMax)) best_ = value;
  }

  void reject(const std::string& problem) {
    problem_ = concat(file_, ':', line_number_, ' ', problem);
    if (take_ == Take::kLast) best_.reset();
  }

  MetricsParser parser_;
  std::size_t line_number_ = 0;
  std::string file_;
  std::string name_;
  std::string quoted_ = name_.find_first_of("\"\\") == std::string::npos ? '"' + name_ + '"' : "\\";
  Take take_;
  std::optional<double> best_;
  std::string problem_;
  std::set<std::string> names_;
};

}  // namespace

Measurement read_metric(const std::filesystem::path& file, const std::string& name, Take take) {
  std::ifstream lines;
  if (std::filesystem::is_regular_file(file)) lines.open(file);
  if (!lines.is_open()) {
    return {.problem = concat("there is no readable ", file.string(),
                              "; the program must log into the folder that it is given")};
  }
  Search search(file, name, take);
  for (std::string line; std::getline(lines, line);) search.read(line);
  return search.result();
}

}  // namespace xlaunch::sweep
