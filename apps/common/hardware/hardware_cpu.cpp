#include <algorithm>
#include <fstream>
#include <limits>

#include "apps/common/hardware/hardware.h"
#include "lib/base/host.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::int64_t kNoQuota = std::numeric_limits<std::int64_t>::max();

bool lists(std::string_view controllers, std::string_view controller) {
  return std::ranges::count(split(controllers, ','), controller) > 0;
}

/// This process's cgroup in the hierarchy that has a controller.
struct Membership {
  bool is_v1 = false;
  fs::path group;
};

Membership membership_for(std::string_view controller, const fs::path& root) {
  Membership unified;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {  // id:controllers:path
    const auto fields = split(line, ':');
    if (fields.size() < 3) continue;
    const fs::path group = line.substr(fields[0].size() + fields[1].size() + 2);
    if (lists(fields[1], controller)) return {true, group};
    if (fields[1].empty()) unified.group = group;
  }
  return unified;
}

/// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
std::string unescape(std::string_view field) {
  std::string text;
  while (!field.empty()) {
    const bool is_escape = field.size() >= 4 && field[0] == '\\';
    text += is_escape
                ? static_cast<char>((field[1] - '0') * 64 + (field[2] - '0') * 8 + (field[3] - '0'))
                : field[0];
    field.remove_prefix(is_escape ? 4 : 1);
  }
  return text;
}

std::int64_t quota_of(const fs::path& folder, bool is_v1) {
  std::int64_t quota = 0;  // "max", -1 and a missing file all mean no limit
  std::int64_t period = 0;
  if (is_v1) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  } else {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  }
  if (quota <= 0 || period <= 0) return kNoQuota;
  // Rounded down: threads that run in step all stall when the group is throttled.
  return std::max<std::int64_t>(1, quota / period);
}

}  // namespace

Cgroups find_cgroups(std::string_view controller, const fs::path& root) {
  const Membership membership = membership_for(controller, root);
  Cgroups cgroups{.is_v1 = membership.is_v1};
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // id parent device top mount-point options... - type source super-options
    const auto fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    if (membership.is_v1 ? dash[1] != "cgroup" || !lists(dash[3], controller)
                         : dash[1] != "cgroup2") {
      continue;
    }
    // A container mounts only its own part of the hierarchy.
    fs::path folder = root / fs::path(unescape(fields[4])).relative_path();
    cgroups.folders.push_back(folder);
    for (const auto& name : membership.group.lexically_relative(unescape(fields[3]))) {
      if (name == "..") break;
      folder /= name;
      cgroups.folders.push_back(folder);
    }
  }
  return cgroups;
}

int usable_cores(const fs::path& root) {
  std::int64_t cores = cores_in_affinity_mask();
  const Cgroups cgroups = find_cgroups("cpu", root);
  for (const fs::path& folder : cgroups.folders) {
    cores = std::min(cores, quota_of(folder, cgroups.is_v1));
  }
  return static_cast<int>(cores);
}

}  // namespace xlaunch
