#include "runtime/device/xla/pjrt/compile_options.h"

#include <cstdint>

namespace xlaunch::detail::xla {
namespace {

// Protocol Buffers' wire format, as far as these few fields need it.

std::string proto_varint(std::int64_t number) {
  std::string bytes;
  auto rest = static_cast<std::uint64_t>(number);
  for (; rest >= 0x80; rest >>= 7) bytes += static_cast<char>(rest | 0x80);
  return bytes + static_cast<char>(rest);
}

std::string proto_integer(int field, std::int64_t value) {
  return proto_varint(field << 3) + proto_varint(value);
}

std::string proto_bytes(int field, const std::string& value) {
  return proto_varint(field << 3 | 2) + proto_varint(std::ssize(value)) + value;
}

}  // namespace

std::string compile_options(std::span<const int> replicas, std::string_view platform) {
  std::string ids;
  for (const int id : replicas) ids += proto_varint(id);
  const std::string computation_device = proto_bytes(/*replica_device_ids*/ 1, ids);
  const std::string assignment = proto_integer(/*replica_count*/ 1, std::ssize(replicas)) +
                                 proto_integer(/*computation_count*/ 2, 1) +
                                 proto_bytes(/*computation_devices*/ 3, computation_device);
  // Without debug_options, the plugin takes its defaults and XLA_FLAGS. An ordinal of -1 is "not
  // set", where leaving it out would mean device 0.
  const std::string build_options = proto_integer(/*device_ordinal*/ 1, -1) +
                                    proto_integer(/*num_replicas*/ 4, std::ssize(replicas)) +
                                    proto_integer(/*num_partitions*/ 5, 1) +
                                    proto_bytes(/*device_assignment*/ 9, assignment);
  std::string options = proto_bytes(/*executable_build_options*/ 3, build_options);
  if (platform != "cpu") return options;
  // By default, the CPU's maximum and minimum drop a NaN.
  const std::string keep_nan = proto_bytes(/*key*/ 1, "xla_cpu_enable_fast_min_max") +
                               proto_bytes(/*value*/ 2, proto_integer(/*bool_field*/ 2, 0));
  return options + proto_bytes(/*env_option_overrides*/ 7, keep_nan);
}

}  // namespace xlaunch::detail::xla
