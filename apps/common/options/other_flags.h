#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

enum class Tool : std::uint8_t { kAccelerate, kDeepSpeed, kBoth };

/// A flag of `accelerate launch` or `deepspeed` that is not one of ours too.
struct OtherFlag {
  std::string_view name;  // with dashes; a last * stands for a family of flags
  Tool tool = Tool::kAccelerate;
  char letter = '\0';
  std::string_view implies;  // a switch's value; empty if the flag takes one
  /// The key of accelerate's config file that it sets. A last dot is followed by the flag's name.
  std::string_view key;
  std::string_view variable;  // in which `accelerate launch` hands the value to a script
  std::string_view usual;     // the variable's value when none is given
  std::string_view note;      // why the flag needs no equivalent
  std::string_view refusal;   // why it cannot have one, and what to do instead

  [[nodiscard]] bool is_family() const { return name.ends_with('*'); }
  /// `written` is the flag as spell_with_underscores gives it.
  [[nodiscard]] std::string config_key(std::string_view written) const;
};

const std::vector<OtherFlag>& other_flags();

/// By "--name-with-dashes" or "-x". Null if there is none.
const OtherFlag* find_other_flag(std::string_view word);

/// "--num_gpus" for "num-gpus", as those tools' users write it.
std::string spell_with_underscores(std::string_view name);

}  // namespace xlaunch
