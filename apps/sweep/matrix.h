#pragma once

#include <string>
#include <variant>
#include <vector>

namespace xlaunch::sweep {

/// A result, or a word for why there is none.
using Cell = std::variant<double, std::string>;

struct Matrix {
  struct Row {
    std::vector<std::string> labels;  // one for each of `row_names`
    std::vector<Cell> cells;          // one for each of `columns`
  };
  std::vector<std::string> row_names;
  std::vector<std::string> columns;
  std::vector<Row> rows;
};

// Both add the average of each row that is complete.
std::string as_table(const Matrix& matrix);
std::string as_csv(const Matrix& matrix);

}  // namespace xlaunch::sweep
