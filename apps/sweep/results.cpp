#include "apps/sweep/results.h"

#include <algorithm>
#include <set>

#include "apps/common/runs/metrics_line.h"
#include "apps/sweep/metric.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

std::string with_last_lines(const Run& run, const std::string& headline) {
  std::string text =
      concat('\n', run.name, ' ', headline, ". The end of ", run.folder.log().string(), ":\n");
  for (const std::string& line : run.folder.last_lines()) text += concat("    ", line, '\n');
  return text;
}

/// What the reader of a finished run's value should know.
void add_caveats(const Run& run, const RunFolder::Record& record, std::string& problems) {
  if (!record.begun_as.empty()) {
    problems +=
        concat('\n', run.name, " went on from files that were begun as ", record.begun_as, '\n');
  }
  std::vector<Conditions::value_type> differences;
  std::ranges::set_symmetric_difference(record.conditions, run.conditions,
                                        std::back_inserter(differences));
  std::set<std::string> keys;
  for (const auto& [key, value] : differences) keys.insert(key);
  if (keys.empty()) return;
  problems += concat('\n', run.name, " ran with another ", join(keys, ", "),
                     "; if that matters, delete its folder.\n");
}

Cell cell_of(const Request& request, const Run& run, const Queue& queue, std::string& problems) {
  const auto record = run.folder.record();
  if (!record) return "not run";
  if (record->spec != run.spec) return "changed";
  const auto code = run.folder.exit_code();
  if (code != 0 && queue.contains(record->slurm_task)) return "in SLURM";
  if (code == kExitPreempted) problems += with_last_lines(run, "stopped before its end");
  if (!code || *code == kExitPreempted) return "unfinished";
  if (*code != 0) {
    problems += with_last_lines(run, concat("failed with exit code ", *code));
    return "failed";
  }
  const Measurement result =
      read_metric(run.folder.path() / kMetricsFileName, request.metric, request.take);
  add_caveats(run, *record, problems);
  if (!result.problem.empty()) {
    problems += concat(
        '\n', run.name,
        result.value ? " has a value, but " : " finished with no value: ", result.problem, ".\n");
  }
  if (result.value) return *result.value;
  return "no value";
}

}  // namespace

Results collect_results(const Request& request, const std::vector<Run>& runs, const Queue& queue) {
  Results results;
  Matrix& matrix = results.matrix;
  for (const Axis& axis : request.axes) {
    if (axis.name == request.columns) {
      for (const std::string& value : axis.values)
        matrix.columns.push_back(concat(axis.name, '=', value));
    } else if (!axis.is_fixed) {
      matrix.row_names.push_back(axis.name);
    }
  }
  // The grid's order brings each row's cells in the order of the columns.
  for (const Run& run : runs) {
    std::vector<std::string> labels;
    labels.reserve(matrix.row_names.size());
    for (const std::string& name : matrix.row_names) labels.push_back(run.values.at(name));
    auto row = std::ranges::find(matrix.rows, labels, &Matrix::Row::labels);
    if (row == matrix.rows.end()) row = matrix.rows.insert(row, {.labels = labels});
    row->cells.push_back(cell_of(request, run, queue, results.problems));
    results.is_complete = results.is_complete && std::holds_alternative<double>(row->cells.back());
  }
  return results;
}

}  // namespace xlaunch::sweep
