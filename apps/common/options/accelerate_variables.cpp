#include "apps/common/options/accelerate_variables.h"

#include <algorithm>

#include "apps/common/import/conversion.h"
#include "apps/common/options/other_flags.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

/// YAML has more spellings of a truth value than accelerate's variables do.
std::string as_variable(const Field& field, const OtherFlag& flag) {
  if (parse_number(field.text) || flag.name == "dynamo-backend") return field.text;
  return SettingSpec{.type = SettingType::kBoolean}.canonical(field.text).value_or(field.text);
}

}  // namespace

Environment accelerate_variables(const std::vector<Field>& fields, std::string_view kind,
                                 const Settings& settings) {
  const std::string precision = settings.text("training.precision");
  Environment variables = {{"ACCELERATE_MIXED_PRECISION", precision == "fp32" ? "no" : precision}};
  if (settings.text("hardware.device") == "cpu") {
    variables["ACCELERATE_USE_CPU"] = "true";
    kind = "";  // accelerate shards nothing there
  }
  if (kind == "fsdp") variables["ACCELERATE_USE_FSDP"] = "true";
  if (kind == "deepspeed") variables["ACCELERATE_USE_DEEPSPEED"] = "true";

  for (const OtherFlag& flag : other_flags()) {
    const bool is_mesh = flag.key == "parallelism_config.";
    if (flag.variable.empty() || (flag.key == "deepspeed_config." && kind != "deepspeed") ||
        ((flag.key == "fsdp_config." || is_mesh) && kind != "fsdp")) {
      continue;
    }
    const auto field =
        std::ranges::find(fields, flag.config_key(spell_with_underscores(flag.name)), &Field::key);
    const bool is_given =
        field != fields.end() && (flag.key.ends_with('.') ? !is_null(*field) : !is_off(*field));
    const std::string text = is_given ? as_variable(*field, flag) : std::string(flag.usual);
    if (text.empty()) continue;
    variables[std::string(flag.variable)] = text;
    if (is_mesh) variables["ACCELERATE_USE_PARALLELISM_CONFIG"] = "true";
  }
  return variables;
}

}  // namespace xlaunch
