#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace xlaunch {

/// A program that xlaunch runs itself: the one beside this process's executable, else on PATH.
std::optional<std::filesystem::path> find_program(std::string_view name);

}  // namespace xlaunch
