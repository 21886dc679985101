#pragma once

#include <initializer_list>
#include <optional>
#include <set>

#include "apps/common/import/yaml_fields.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// The result of an import so far. It continues after a refusal, so all are reported at once.
struct Conversion {
  Settings settings;
  std::vector<std::string> notes;
  std::vector<std::string> refusals;

  void refuse(const Field& field, std::string_view why);
  void note(const Field& field, std::string_view what);
  /// Refuses the field if the setting does not take the text.
  void set(std::string_view key, std::string_view text, const Field& field);

  /// Each records a refusal and returns nothing for a value of another type.
  std::optional<bool> boolean(const Field& field);
  std::optional<std::int64_t> integer(const Field& field, std::int64_t least);
  bool is_on(const std::optional<Field>& field);

  /// Throws a UsageError that lists the refusals under the heading, if there are any.
  void throw_refusals(std::string_view heading) const;
};

/// The fields of one file. Each must be taken or left out, or else it is refused as unknown.
class Source {
 public:
  Source(std::vector<Field> fields, Conversion& conversion)
      : fields_(std::move(fields)), conversion_(conversion) {}

  /// Nothing for a key that is absent or null.
  std::optional<Field> take(std::string_view key);
  /// Notes these keys, or all that is left under them, unless they are null or false.
  void leave_out(std::initializer_list<std::string_view> keys, std::string_view why,
                 std::string_view prefix = "");
  /// The fields that nothing has taken.
  [[nodiscard]] const std::vector<Field>& rest() const { return fields_; }
  /// `why` is for a key that resembles no known one.
  void refuse_rest(std::string_view why);

 private:
  std::vector<Field> fields_;
  std::set<std::string> known_keys_;
  Conversion& conversion_;
};

/// Null, or Python's None.
bool is_null(const Field& field);
/// Null, or a spelling of false.
bool is_off(const Field& field);

}  // namespace xlaunch
