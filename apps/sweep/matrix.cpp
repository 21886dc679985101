#include "apps/sweep/matrix.h"

#include <algorithm>
#include <iomanip>

#include "apps/common/text/display.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

using Line = std::vector<std::string>;

/// An average over fewer runs would not compare with the other rows'.
Cell average(const std::vector<Cell>& cells) {
  long double sum = 0;
  for (const Cell& cell : cells) {
    if (!std::holds_alternative<double>(cell)) return "incomplete";
    sum += std::get<double>(cell);
  }
  return static_cast<double>(sum / static_cast<long double>(cells.size()));
}

std::vector<Line> lines_of(const Matrix& matrix, std::string (*format)(double)) {
  std::vector<Line> lines = {matrix.row_names};
  lines.front().insert(lines.front().end(), matrix.columns.begin(), matrix.columns.end());
  lines.front().emplace_back("average");
  for (const Matrix::Row& row : matrix.rows) {
    std::vector<Cell> cells = row.cells;
    cells.push_back(average(row.cells));
    Line& line = lines.emplace_back(row.labels);
    for (const Cell& cell : cells) {
      const double* number = std::get_if<double>(&cell);
      line.push_back(number ? format(*number) : std::get<std::string>(cell));
    }
  }
  return lines;
}

std::string for_table(double number) {
  const double size = std::abs(number);
  if (size != 0 && (size < 0.01 || size >= 1e9))
    return concat(std::scientific, std::setprecision(3), number);
  return concat(std::fixed, std::setprecision(4), number);
}

std::string csv_field(std::string text) {
  // A spreadsheet would run it as a formula.
  const bool is_formula = trim(text).find_first_of("=+-@") == 0 || text.find_first_of("\t\r") == 0;
  if (is_formula && !parse_number(text)) text.insert(0, "'");
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  return concat(std::quoted(text, '"', '"'));
}

}  // namespace

std::string as_table(const Matrix& matrix) {
  return aligned_table(
      lines_of(matrix, for_table),
      std::string(matrix.row_names.size(), '<') + std::string(matrix.columns.size() + 1, '>'));
}

std::string as_csv(const Matrix& matrix) {
  std::string csv;
  for (Line& line : lines_of(matrix, [](double number) { return in_full(number); })) {
    std::ranges::transform(line, line.begin(), csv_field);
    csv += join(line, ",") + '\n';
  }
  return csv;
}

}  // namespace xlaunch::sweep
