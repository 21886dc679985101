#include "lib/base/utf8.h"

#include "lib/base/json.h"

namespace xlaunch {

bool is_utf8(std::string_view text) {
  try {
    return !json::Value(text).dump().empty();
  } catch (const json::Value::type_error&) {
    return false;
  }
}

std::string repair_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  constexpr auto kReplace = json::Value::error_handler_t::replace;
  return json::parse(json::Value(text).dump(-1, ' ', false, kReplace)).get<std::string>();
}

}  // namespace xlaunch
