// A PJRT plugin that passes its calls to the real one in TEST_PJRT_PLUGIN, except as these say:
//
//   MOCK_PJRT_API_VERSION=0.40          the version of its API
//   MOCK_PJRT_API_SIZE=64               the bytes in its table of functions
//   MOCK_PJRT_STABLEHLO_MINIMUM=2.0.0   the oldest StableHLO that it reads
//   MOCK_PJRT_STABLEHLO_CURRENT=0.9.0   the newest
//   MOCK_PJRT_BROKEN=initialize|create|devices   that call fails, or finds no device
//   MOCK_PJRT_NO_SERIALIZE=1            it cannot save programs
//   MOCK_PJRT_EXCHANGE=1                a new client checks the key-value callbacks, and waits for
//   a
//                                       key of each other rank (RANK, WORLD_SIZE)
//   MOCK_PJRT_TPU=v4                    it is a slice of WORLD_SIZE (at most 4) devices of the kind
//                                       "TPU v4", of which each process has one, with ids in the
//                                       reverse order of ranks. Several ranks exchange keys as
//                                       above, and their collectives work: see slice.cpp.
//
// These faults strike the rank in MOCK_PJRT_RANK, or every rank. A client's executions count
// from 1.
//
//   MOCK_PJRT_COMPILE_SECONDS=2.5       each compilation takes that much longer
//   MOCK_PJRT_OUT_OF_MEMORY_AT=N        execution N is refused with RESOURCE_EXHAUSTED
//   MOCK_PJRT_HANG_AT=N                 it never ends, nor does any later execution or download
//   MOCK_PJRT_FAIL_AT=N                 it starts, and ends with "the mock device halted", as does
//                                       any later execution or download
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <vector>

#include "tests/xla/pjrt/mock/mock.h"

namespace mock {
namespace {

std::vector<std::int64_t> dotted_numbers(const std::string& text) {
  std::vector<std::int64_t> numbers;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, '.');) numbers.push_back(std::stoll(part));
  return numbers;
}

bool is_tpu() { return !variable("MOCK_PJRT_TPU").empty(); }
bool is_broken(std::string_view call) { return variable("MOCK_PJRT_BROKEN") == call; }

/// For what must live as long as the plugin.
template <typename Value>
const Value* for_ever(Value value) {
  static std::mutex mutex;
  static auto& values = *new std::set<Value>;
  const std::scoped_lock lock(mutex);
  return &*values.insert(std::move(value)).first;
}

std::atomic<int> uninitialized_tables = 0;

PJRT_Error* initialize(PJRT_Plugin_Initialize_Args* args) {
  if (is_broken("initialize")) return make_error(PJRT_Error_Code_ABORTED, "the mock\nis in use");
  if (uninitialized_tables-- <= 0) return make_error(PJRT_Error_Code_ABORTED, "initialized twice");
  return real().PJRT_Plugin_Initialize(args);
}

PJRT_Error* attributes(PJRT_Plugin_Attributes_Args* args) {
  if (PJRT_Error* error = real().PJRT_Plugin_Attributes(args)) return error;
  auto* changed = new PJRT_NamedValue[args->num_attributes];
  std::copy_n(args->attributes, args->num_attributes, changed);
  for (PJRT_NamedValue* value = changed; value != changed + args->num_attributes; ++value) {
    const std::string_view name(value->name, value->name_size);
    std::string version;
    if (name == "stablehlo_minimum_version") version = variable("MOCK_PJRT_STABLEHLO_MINIMUM");
    if (name == "stablehlo_current_version") version = variable("MOCK_PJRT_STABLEHLO_CURRENT");
    if (version.empty()) continue;
    const auto* numbers = for_ever(dotted_numbers(version));
    value->int64_array_value = numbers->data();
    value->value_size = numbers->size();
  }
  args->attributes = changed;
  return nullptr;
}

PJRT_Error* create_client(PJRT_Client_Create_Args* args) try {
  if (is_broken("create")) throw std::runtime_error("the mock\nhas no hardware");
  if (args->num_options != 0) throw std::runtime_error("the mock takes no options");
  const bool is_slice = is_tpu() && world_size() > 1;
  std::string folder;
  if (is_slice && own_rank() == 0) folder = make_slice_folder();
  if (is_slice || !variable("MOCK_PJRT_EXCHANGE").empty()) folder = exchange_keys(*args, folder);
  args->client = REAL(PJRT_Client_Create).client;
  reset_faults(args->client);
  if (is_slice) join_slice(args->client, folder);
  return nullptr;
} catch (const std::exception& error) {
  return make_error(PJRT_Error_Code_INTERNAL, error.what());
}

PJRT_Error* destroy_client(PJRT_Client_Destroy_Args* args) {
  // The other ranks' replicas go on running on a slice's client.
  return is_tpu() && world_size() > 1 ? nullptr : real().PJRT_Client_Destroy(args);
}

PJRT_Error* platform_name(PJRT_Client_PlatformName_Args* args) {
  if (!is_tpu()) return real().PJRT_Client_PlatformName(args);
  args->platform_name = "tpu";
  args->platform_name_size = 3;
  return nullptr;
}

PJRT_Error* platform_version(PJRT_Client_PlatformVersion_Args* args) {
  if (!is_tpu()) return real().PJRT_Client_PlatformVersion(args);
  const std::string* version = for_ever("mock TPU " + variable("MOCK_PJRT_TPU") + "\nfor tests");
  args->platform_version = version->data();
  args->platform_version_size = version->size();
  return nullptr;
}

PJRT_Error* all_devices(PJRT_Client_Devices_Args* args) {
  PJRT_Error* error = real().PJRT_Client_Devices(args);
  if (is_tpu()) args->num_devices = std::min<std::size_t>(args->num_devices, world_size());
  return error;
}

PJRT_Error* addressable_devices(PJRT_Client_AddressableDevices_Args* args) {
  PJRT_Error* error = real().PJRT_Client_AddressableDevices(args);
  if (is_tpu()) {
    args->addressable_devices = for_ever(chip_of(args->client, own_rank()));
    args->num_addressable_devices = 1;
  }
  if (is_broken("devices")) args->num_addressable_devices = 0;
  return error;
}

PJRT_Error* device_kind(PJRT_DeviceDescription_Kind_Args* args) {
  if (!is_tpu()) return real().PJRT_DeviceDescription_Kind(args);
  const std::string* kind = for_ever("TPU " + variable("MOCK_PJRT_TPU"));
  args->device_kind = kind->data();
  args->device_kind_size = kind->size();
  return nullptr;
}

PJRT_Error* serialize(PJRT_Executable_Serialize_Args* args) {
  if (variable("MOCK_PJRT_NO_SERIALIZE").empty()) return real().PJRT_Executable_Serialize(args);
  return make_error(PJRT_Error_Code_UNIMPLEMENTED, "the mock cannot serialize");
}

PJRT_Error* deserialize(PJRT_Executable_DeserializeAndLoad_Args* args) {
  if (PJRT_Error* error = real().PJRT_Executable_DeserializeAndLoad(args)) return error;
  remember(args->loaded_executable,
           {args->serialized_executable, args->serialized_executable_size});
  return nullptr;
}

PJRT_Api make_table() {
  PJRT_Api api = real();
  api.extension_start = nullptr;
  api.struct_size = std::stoul(variable("MOCK_PJRT_API_SIZE", std::to_string(sizeof api).c_str()));
  if (const auto version = dotted_numbers(variable("MOCK_PJRT_API_VERSION")); !version.empty()) {
    api.pjrt_api_version.major_version = static_cast<int>(version.at(0));
    api.pjrt_api_version.minor_version = static_cast<int>(version.at(1));
  }
  api.PJRT_Plugin_Initialize = initialize;
  api.PJRT_Plugin_Attributes = attributes;
  api.PJRT_Client_Create = create_client;
  api.PJRT_Client_Destroy = destroy_client;
  api.PJRT_Client_PlatformName = platform_name;
  api.PJRT_Client_PlatformVersion = platform_version;
  api.PJRT_Client_Devices = all_devices;
  api.PJRT_Client_AddressableDevices = addressable_devices;
  api.PJRT_DeviceDescription_Kind = device_kind;
  api.PJRT_Executable_Serialize = serialize;
  api.PJRT_Executable_DeserializeAndLoad = deserialize;
  add_faults(api);
  return api;
}

}  // namespace

const PJRT_Api& real() {
  static const PJRT_Api* const api = [] {
    // A TPU waits for its peers for ever, where the CPU plugin aborts after 40 seconds.
    const std::string flags =
        "--xla_cpu_collective_call_warn_stuck_timeout_seconds=86400 "
        "--xla_cpu_collective_call_terminate_timeout_seconds=86400 " +
        variable("XLA_FLAGS");
    if (is_tpu()) setenv("XLA_FLAGS", flags.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    const std::string file = variable("TEST_PJRT_PLUGIN");
    void* library = file.empty() ? nullptr : dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) {
      std::fputs("the mock plugin needs the CPU plugin's path in TEST_PJRT_PLUGIN\n", stderr);
      std::abort();
    }
    return reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  }();
  return *api;
}

}  // namespace mock

/// One table for each set of versions, so that a process can load the mock as several plugins.
extern "C" [[gnu::visibility("default")]] const PJRT_Api* GetPjrtApi() {
  static auto& tables = *new std::map<std::string, PJRT_Api>;
  std::string versions;
  for (const char* name : {"MOCK_PJRT_API_VERSION", "MOCK_PJRT_API_SIZE",
                           "MOCK_PJRT_STABLEHLO_MINIMUM", "MOCK_PJRT_STABLEHLO_CURRENT"}) {
    versions += mock::variable(name) + ' ';
  }
  const auto [table, is_new] = tables.try_emplace(versions, mock::make_table());
  if (is_new) ++mock::uninitialized_tables;
  return &table->second;
}
