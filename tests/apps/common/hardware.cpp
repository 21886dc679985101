#include "apps/common/hardware/hardware.h"

#include <doctest/doctest.h>
#include <sched.h>

#include <algorithm>

#include "lib/base/text.h"
#include "tests/unit/scratch_folder.h"

namespace xlaunch {
namespace {

int cores_without_quota() { return usable_cores(ScratchFolder().path()); }

void mount_cgroup_v2(const ScratchFolder& root, std::string_view group, std::string_view top) {
  root.write("proc/self/cgroup", concat("0::", group, '\n'));
  root.write("proc/self/mountinfo", concat("22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 ", top,
                                           " /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"));
}

void add_pci_device(const ScratchFolder& root, int slot, const char* vendor, const char* device) {
  const std::string folder = concat("sys/bus/pci/devices/0000:00:0", slot, ".0/");
  root.write(folder + "vendor", concat(vendor, '\n'));
  root.write(folder + "device", concat(device, '\n'));
}

TEST_CASE("the affinity mask bounds the cores") {
  cpu_set_t before;
  REQUIRE(sched_getaffinity(0, sizeof before, &before) == 0);
  CHECK(cores_without_quota() == CPU_COUNT(&before));

  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(cores_without_quota() == 1);
  REQUIRE(sched_setaffinity(0, sizeof before, &before) == 0);
}

TEST_CASE("a cgroup v2 quota bounds the cores") {
  const ScratchFolder root;
  mount_cgroup_v2(root, "/jobs/mine", "/");
  const auto cores_with = [&](const char* quota) {
    root.write("sys/fs/cgroup/jobs/mine/cpu.max", quota);
    return usable_cores(root.path());
  };
  CHECK(cores_with("max 100000\n") == cores_without_quota());
  CHECK(cores_with("900000000 100000\n") == cores_without_quota());
  CHECK(cores_with("200000 100000\n") == std::min(2, cores_without_quota()));
  CHECK(cores_with("150000 100000\n") == 1);
  CHECK(cores_with("10000 100000\n") == 1);

  root.write("sys/fs/cgroup/jobs/cpu.max", "100000 100000\n");
  CHECK(cores_with("max 100000\n") == 1);
}

TEST_CASE("a container sees only its own part of the cgroup hierarchy") {
  const ScratchFolder root;
  mount_cgroup_v2(root, "/pods/a b/inner", R"(/pods/a\040b)");
  root.write("sys/fs/cgroup/inner/cpu.max", "100000 100000\n");
  CHECK(usable_cores(root.path()) == 1);
}

TEST_CASE("a cgroup v1 quota bounds the cores") {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n0::/\n");
  root.write("proc/self/mountinfo",
             "31 22 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
             "32 22 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
  CHECK(usable_cores(root.path()) == cores_without_quota());
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "100000\n");
  CHECK(usable_cores(root.path()) == 1);
}

TEST_CASE("only TPU chips count among PCI devices") {
  const ScratchFolder root;
  CHECK(detect_tpu_chips(root.path()).count == 0);
  add_pci_device(root, 0, "0x1ae0", "0x0042");  // the same vendor's network card
  add_pci_device(root, 1, "0x10de", "0x005e");
  CHECK(detect_tpu_chips(root.path()).count == 0);
  int slot = 2;
  for (const char* chip : {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f"}) {
    add_pci_device(root, slot++, "0x1ae0", chip);
  }
  CHECK(detect_tpu_chips(root.path()).count == 5);
}

TEST_CASE("CUDA_VISIBLE_DEVICES is read as CUDA reads it") {
  const auto visible = [](const char* value) { return join(parse_visible_devices(value), " "); };
  CHECK(visible("").empty());
  CHECK(visible("-1").empty());
  CHECK(visible("2,1") == "2 1");
  CHECK(visible("0, 1") == "0 1");
  CHECK(visible("0,2,-1,1") == "0 2");
  CHECK(visible("0,1,2,1").empty());
  CHECK(visible("1gpu2,2") == "1 2");
  CHECK(visible("NoDevFiles").empty());
  CHECK(visible("GPU-9e8d35e3,MIG-377e0049-554c") == "GPU-9e8d35e3 MIG-377e0049-554c");
}

}  // namespace
}  // namespace xlaunch
