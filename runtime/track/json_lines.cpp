#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "runtime/track/log_file.h"
#include "runtime/track/sinks.h"

namespace xlaunch::detail {
namespace {

class JsonLines : public Sink {
 public:
  explicit JsonLines(const std::filesystem::path& file) : file_(file) {}

  void write(const Line& line) override {
    using Json = nlohmann::ordered_json;
    Json object = {{"step", line.step}};
    for (const auto& [name, value] : line.values) {
      const bool is_whole = std::abs(value) < 0x1p53 && value == std::floor(value);
      object[name] =
          is_whole ? Json(static_cast<std::int64_t>(value)) : Json(value);  // NaN is null
    }
    file_.append(object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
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
