#pragma once

#include "apps/checkpoint/selection.h"

namespace xlaunch {

/// Writes one model of the newest whole checkpoint as a safetensors file.
void export_model(const Selection& selection, int model, const std::filesystem::path& output);

}  // namespace xlaunch
