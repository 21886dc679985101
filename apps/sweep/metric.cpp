#include "apps/sweep/metric.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "lib/base/json.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

constexpr std::size_t kMostNamesListed = 20;

/// Python writes NaN and Infinity, which JSON lacks; the runtime writes null for them.
std::string with_nulls(std::string_view line) {
  std::string text;
  bool is_in_string = false;
  while (!line.empty()) {
    std::size_t length = is_in_string && line.starts_with('\\') ? 2 : 1;
    std::string_view piece = line.substr(0, length);
    if (piece == "\"") is_in_string = !is_in_string;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (is_in_string || !line.starts_with(word)) continue;
      length = word.size();
      piece = "null";
    }
    text += piece;
    line.remove_prefix(std::min(length, line.size()));
  }
  return text;
}

/// Not by MetricsParser, which leaves out names to bound its memory, and is less strict.
class Search {
 public:
  Search(std::string name, Take take) : name_(std::move(name)), take_(take) {}

  void read(const std::string& line, const std::string& place) {
    // A long log is mostly other metrics.
    const bool mentions_it =
        line.find(quoted_) != std::string::npos || line.find("\\u") != std::string::npos;
    if (!mentions_it && (best_ || !problem_.empty())) return;
    try {
      const auto object = json::parse(with_nulls(line)).get<json::Object>();
      for (const auto& [name, value] : object) {
        if (names_.size() < kMostNamesListed && name != "_timestamp") names_.insert(name);
        if (name == name_) consider(value, place);
      }
    } catch (const json::Error& error) {
      if (mentions_it) reject(concat(place, " cannot be read (", error.what(), ')'));
    }
  }

  [[nodiscard]] Measurement result(const std::string& file) const {
    if (best_ || !problem_.empty()) return {best_, problem_};
    if (names_.empty()) return {.problem = file + " has no line with a JSON object"};
    return {.problem = concat(file, " has no ", quote(name_), ", but ", join(names_, ", "),
                              "; choose one with --metric")};
  }

 private:
  void consider(const json::Value& value, const std::string& place) {
    if (!value.is_number()) {
      reject(concat(place, " has a ", quote(name_), " that is NaN, infinite or not a number"));
      return;
    }
    problem_.clear();
    const auto number = value.get<double>();
    if (!best_ || take_ == Take::kLast || (number > *best_) == (take_ == Take::kMax))
      best_ = number;
  }

  void reject(std::string problem) {
    problem_ = std::move(problem);
    if (take_ == Take::kLast) best_.reset();
  }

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
  Search search(name, take);
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    search.read(line, file.string() + ':' + std::to_string(++number));
  }
  return search.result(file);
}

}  // namespace xlaunch::sweep
