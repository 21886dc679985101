#pragma once

#include <filesystem>
#include <vector>

#include "apps/common/import/conversion.h"

namespace xlaunch {

/// Where `accelerate launch` looks for its config file.
std::filesystem::path default_accelerate_config(const Environment& environment);

/// The fields of an accelerate config, under their full names. Throws UsageError.
std::vector<Field> read_accelerate_fields(const std::filesystem::path& file);

/// distributed_type in lower case, with its old spellings made new.
std::string accelerate_kind(const Field& type);

/// Refuses every field that has no equivalent and would change the run, and notes the harmless
/// ones. With no distributed_type it chooses no device. A DeepSpeed file may lie beside `file`.
Conversion convert_accelerate_fields(std::vector<Field> fields, const std::filesystem::path& file);

}  // namespace xlaunch
