#include <cmath>
#include <iostream>

#include "lib/base/json.h"
#include "lib/base/utf8.h"
#include "runtime/track/log_file.h"
#include "runtime/track/sinks.h"

namespace xlaunch::detail {
namespace {

json::Value json_number(double value) {
  if (!std::isfinite(value)) return {};
  const bool is_whole = std::abs(value) < 0x1p53 && value == std::floor(value);
  return is_whole ? json::Value(static_cast<std::int64_t>(value)) : json::Value(value);
}

class JsonLines : public Sink {
 public:
  explicit JsonLines(const std::filesystem::path& file) : file_(file) {}

  void write(const MetricRow& line) override {
    // Not a json::Object, which would sort the names.
    std::string text = R"({"step":)" + json::write(line.step);
    for (const auto& [name, value] : line.values)
      text += ',' + json::write(repair_utf8(name)) + ':' + json::write(json_number(value));
    file_.append(text + "}\n");
  }

  void keep_first(std::int64_t lines) override {
    std::ifstream old(file_.path(), std::ios::binary);
    std::uintmax_t bytes = 0;
    // A last line with no end was cut short.
    for (std::string line; lines > 0 && std::getline(old, line) && !old.eof(); --lines)
      bytes += line.size() + 1;
    if (!std::filesystem::is_regular_file(file_.path())) return;
    std::filesystem::resize_file(file_.path(), bytes);
    if (lines > 0)
      std::cerr << concat("xlaunch: ", file_.path().string(), " lacks ", lines,
                          " lines from before the checkpoint\n");
  }

 private:
  LogFile file_;
};

}  // namespace

std::unique_ptr<Sink> open_json_lines(const std::filesystem::path& file) {
  return std::make_unique<JsonLines>(file);
}

}  // namespace xlaunch::detail
