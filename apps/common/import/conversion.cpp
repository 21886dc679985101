#include "apps/common/import/conversion.h"

#include <algorithm>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kMostSuggestions = 20;
constexpr std::size_t kMostRefusalsShown = 20;

std::optional<std::string> as_boolean(const Field& field) {
  return SettingSpec{.type = SettingType::kBoolean}.canonical(field.text);
}

std::string describe(const Field& field, std::string_view what) {
  if (field.is_flag()) return concat(field.location, ": ", what);
  return concat(field.location, ": ", field.key, " is ", quote(field.text), ": ", what);
}

}  // namespace

bool is_null(const Field& field) { return field.text.empty() || to_lower(field.text) == "none"; }

bool is_off(const Field& field) { return is_null(field) || as_boolean(field) == "false"; }

void Conversion::refuse(const Field& field, std::string_view why) {
  refusals.push_back(describe(field, why));
}

void Conversion::note(const Field& field, std::string_view what) {
  notes.push_back(describe(field, what));
}

void Conversion::set(std::string_view key, std::string_view text, const Field& field) {
  const SettingSpec& spec = *find_setting(key);
  if (spec.canonical(text)) {
    settings.set(key, text, field.location);
  } else {
    refuse(field, concat(key, " takes ", spec.valid_values()));
  }
}

std::optional<bool> Conversion::boolean(const Field& field) {
  if (const auto word = as_boolean(field)) return *word == "true";
  refuse(field, "write true or false");
  return std::nullopt;
}

std::optional<std::int64_t> Conversion::integer(const Field& field, std::int64_t least) {
  const SettingSpec whole{
      .type = SettingType::kInteger, .min = static_cast<double>(least), .max = 1e9};
  // YAML 1.1, which accelerate reads, takes 010 for eight.
  const bool may_be_octal = field.text.starts_with('0') && parse_integer(field.text) > 7;
  const auto text = whole.canonical(field.text);
  if (text && !may_be_octal) return parse_integer(*text);
  refuse(field, text ? "leave out the leading zero" : concat("write a whole number from ", least));
  return std::nullopt;
}

bool Conversion::is_on(const std::optional<Field>& field) {
  return field && boolean(*field).value_or(false);
}

void Conversion::throw_refusals(std::string_view heading) const {
  if (refusals.empty()) return;
  std::vector<std::string> shown = refusals;
  if (shown.size() > kMostRefusalsShown) {
    shown.resize(kMostRefusalsShown);
    shown.push_back(concat("and ", refusals.size() - kMostRefusalsShown, " more"));
  }
  throw UsageError(concat(heading, ":\n  ", join(shown, "\n  ")));
}

std::optional<Field> Source::take(std::string_view key) {
  known_keys_.emplace(key);
  const auto found = std::ranges::find(fields_, key, &Field::key);
  if (found == fields_.end()) return std::nullopt;
  Field field = std::move(*found);
  fields_.erase(found);
  if (is_null(field)) return std::nullopt;
  return field;
}

void Source::leave_out(std::initializer_list<std::string_view> keys, std::string_view why,
                       std::string_view prefix) {
  for (const std::string_view name : keys) {
    const std::string key = concat(prefix, name);
    known_keys_.insert(key);
    const auto belongs = [&](const Field& field) {
      return field.key == key || field.key.starts_with(key + '.');
    };
    bool is_noted = false;  // a section of a file gets one note
    for (const Field& field : fields_) {
      if (!belongs(field) || is_off(field)) continue;
      if (field.key == key || field.is_flag()) {
        conversion_.note(field, why);
      } else if (!std::exchange(is_noted, true)) {
        conversion_.notes.push_back(concat(field.location, ": ", key, ": ", why));
      }
    }
    std::erase_if(fields_, belongs);
  }
}

void Source::refuse_rest(std::string_view why) {
  const std::vector<std::string> known(known_keys_.begin(), known_keys_.end());
  for (const Field& field : std::exchange(fields_, {})) {
    const bool is_section = std::ranges::any_of(
        known, [&](const std::string& key) { return key.starts_with(field.key + '.'); });
    if (is_section && is_null(field)) continue;
    if (is_section) {
      conversion_.refuse(field, "it takes indented `key: value` lines");
      continue;
    }
    const std::string guess =
        conversion_.refusals.size() < kMostSuggestions ? did_you_mean(field.key, known) : "";
    conversion_.refusals.push_back(concat(field.location, ": unknown key ", quote(field.key),
                                          guess.empty() ? concat("; ", why) : guess));
  }
}

}  // namespace xlaunch
