#include "apps/common/hardware/tpu.h"

#include <doctest/doctest.h>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

using doctest::Contains;

Settings of_type(std::string_view type) {
  Settings settings;
  settings.set("tpu.type", type, "--tpu-type");
  return settings;
}

std::string shape(const Settings& settings, const Environment& environment = {}, int chips = 0) {
  const TpuTopology topology = tpu_topology(settings, environment, chips);
  return concat(topology.hosts, " x ", topology.chips_per_host, " as ",
                join(topology.process_bounds, ","));
}

TEST_CASE("a TPU type gives the slice's shape") {
  CHECK(shape(of_type("v3-8")) == "1 x 4 as 2,2,1");
  CHECK(shape(of_type("v4-8")) == "1 x 4 as 2,2,1");
  CHECK(shape(of_type("v5litepod-4")) == "1 x 4 as 2,2,1");
  CHECK(shape(of_type("V4-32")) == "4 x 4 as 2,2,4");
  CHECK(shape(of_type("v5litepod-8")) == "1 x 8 as 2,4,1");
  CHECK(shape(of_type("v6e-8")) == "1 x 8 as 2,4,1");
  CHECK(shape(of_type("v5litepod-16")) == "4 x 4 as 4,4,1");
}

TEST_CASE("the TPU's shape comes from the settings, then variables, then the chips") {
  const Environment environment = {{"TPU_ACCELERATOR_TYPE", "v4-32"}};
  CHECK(shape(of_type("v4-8"), environment, 8) == "1 x 4 as 2,2,1");
  CHECK(shape({}, environment, 8) == "4 x 4 as 2,2,4");
  CHECK(shape({}, {}, 8) == "1 x 8 as 2,4,1");
  CHECK_THROWS_WITH_AS(shape({}), Contains("set tpu.type"), UsageError);
}

TEST_CASE("TPU bounds can be overridden, but must fit the type") {
  Settings settings = of_type("v4-32");
  settings.set("tpu.host_bounds", "1,2,2", "test");
  CHECK(shape(settings) == "4 x 4 as 2,4,2");
  settings.set("tpu.host_bounds", "1,1,2", "test");
  CHECK_THROWS_WITH_AS(shape(settings), Contains("make 8 chips, but v4-32 has 16"), UsageError);
  settings.set("tpu.host_bounds", "1,0", "test");
  CHECK_THROWS_WITH_AS(shape(settings), Contains("three whole numbers"), UsageError);

  Settings unknown = of_type("v9-12");
  CHECK_THROWS_WITH_AS(shape(unknown), Contains("shape is not known"), UsageError);
  unknown.set("tpu.host_bounds", "1,1,3", "test");
  unknown.set("tpu.chips_per_host_bounds", "2x2x1", "test");
  CHECK(shape(unknown) == "3 x 4 as 2,2,3");
}

TEST_CASE("a TPU process gets its place in the slice") {
  const Environment environment = {{"TPU_WORKER_HOSTNAMES", "a,b"}, {"TPU_WORKER_ID", "1"}};
  const std::string addresses = "a:8476,a:8477,a:8478,a:8479,b:8476,b:8477,b:8478,b:8479";
  const Environment expected = {
      {"ALLOW_MULTIPLE_LIBTPU_LOAD", "1"},
      {"CLOUD_TPU_TASK_ID", "6"},
      {"PJRT_DEVICE", "TPU"},
      {"PJRT_LOCAL_PROCESS_COUNT", "4"},
      {"PJRT_LOCAL_PROCESS_RANK", "2"},
      {"TORCH_TPU_SLICEBUILDER_ADDRESSES", addresses},
      {"TORCH_TPU_TOPOLOGY", "2,2,2"},
      {"TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1"},
      {"TPU_PROCESS_ADDRESSES", addresses},
      {"TPU_PROCESS_BOUNDS", "2,2,2"},
      {"TPU_PROCESS_PORT", "8478"},
      {"TPU_VISIBLE_CHIPS", "2"},
  };
  CHECK(tpu_worker_env(tpu_slice(of_type("v4-16"), environment, 0), 2) == expected);

  const TpuSlice alone = tpu_slice(of_type("v4-8"), {{"TPU_WORKER_HOSTNAMES", "a"}}, 0);
  CHECK(tpu_worker_env(alone, 0).at("TPU_PROCESS_ADDRESSES").starts_with("localhost:8476,"));
}

TEST_CASE("a TPU slice of several hosts needs their names and this one's number") {
  Settings settings = of_type("v4-16");
  CHECK_THROWS_WITH(tpu_slice(settings, {}, 0), Contains("TPU_WORKER_HOSTNAMES"));
  settings.set("tpu.hosts", "a,b,c", "test");
  CHECK_THROWS_WITH(tpu_slice(settings, {}, 0), Contains("names 3 host(s)"));
  settings.set("tpu.hosts", "a,b", "test");
  CHECK_THROWS_WITH(tpu_slice(settings, {}, 0), Contains("TPU_WORKER_ID"));
  CHECK_THROWS_WITH(tpu_slice(settings, {{"TPU_WORKER_ID", "2"}}, 0), Contains("from 0 to 1"));
  settings.set("cluster.nodes", "3", "test");
  CHECK_THROWS_WITH(tpu_slice(settings, {}, 0), Contains("cluster.nodes is 3"));
}

}  // namespace
}  // namespace xlaunch
