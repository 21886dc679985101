#pragma once

#include <string_view>
#include <vector>

#include "apps/common/import/yaml_fields.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// What `accelerate launch` would tell a script that uses accelerate, which reads none of our
/// settings. `kind` is from accelerate_kind.
Environment accelerate_variables(const std::vector<Field>& fields, std::string_view kind,
                                 const Settings& settings);

}  // namespace xlaunch
