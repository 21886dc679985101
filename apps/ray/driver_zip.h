#pragma once

#include <string_view>

namespace xlaunch {

/// The package python/xlaunch_ray, as the bytes of a zip file. The build generates it.
std::string_view ray_driver_zip();

}  // namespace xlaunch
