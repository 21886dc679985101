// The CPU plugin's collectives meet only within a process. So each process runs the other ranks'
// replicas too, on its spare devices: a rank writes each launch, with its program and arguments,
// to a file for each peer, where a thread replays it. Such a launch first waits for its arguments.
// The files are in a new folder in rank 0's working folder.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/xla/pjrt/mock/mock.h"

namespace mock {
namespace {

namespace fs = std::filesystem;

auto& slice_folder = *new fs::path;
/// The CPU plugin leaves out the code when it saves a program that it has loaded.
auto& saved_programs = *new std::map<const PJRT_LoadedExecutable*, std::string>;
std::mutex slice_mutex;
std::atomic<int> published = 0;
std::atomic<int> replaying = 0;
std::atomic<bool> is_exiting = false;

/// The real plugin's static destructors free the code that a replay runs. This comes before them.
struct ExitWait {
  ~ExitWait() {
    is_exiting = true;
    for (int waited = 0; replaying > 0 && waited < 3000; ++waited) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
};

fs::path launch_file(int from, int to, int number) {
  return slice_folder /
         (std::to_string(from) + '-' + std::to_string(to) + '-' + std::to_string(number));
}

template <typename Item>
void write_items(std::ostream& file, const Item* items, std::size_t count) {
  file << count << '\n';
  file.write(reinterpret_cast<const char*>(items),
             static_cast<std::streamsize>(count * sizeof(Item)));
}

template <typename Item>
std::vector<Item> read_items(std::istream& file) {
  std::size_t count = 0;
  (file >> count).ignore();
  std::vector<Item> items(count);
  file.read(reinterpret_cast<char*>(items.data()),
            static_cast<std::streamsize>(count * sizeof(Item)));
  return items;
}

void finish(PJRT_Event* event) {
  REAL(PJRT_Event_Await, .event = event);
  REAL(PJRT_Event_Destroy, .event = event);
}

void write_array(std::ostream& file, PJRT_Buffer* buffer) {
  const PJRT_Buffer_Type type = REAL(PJRT_Buffer_ElementType, .buffer = buffer).type;
  const auto shape = REAL(PJRT_Buffer_Dimensions, .buffer = buffer);
  std::vector<char> bytes(REAL(PJRT_Buffer_ToHostBuffer, .src = buffer).dst_size);
  if (!bytes.empty()) {
    finish(
        REAL(PJRT_Buffer_ToHostBuffer, .src = buffer, .dst = bytes.data(), .dst_size = bytes.size())
            .event);
  }
  write_items(file, &type, 1);
  write_items(file, shape.dims, shape.num_dims);
  write_items(file, bytes.data(), bytes.size());
}

PJRT_Buffer* read_array(std::istream& file, PJRT_Client* client, PJRT_Device* device) {
  const PJRT_Buffer_Type type = read_items<PJRT_Buffer_Type>(file).at(0);
  const auto shape = read_items<std::int64_t>(file);
  const auto bytes = read_items<char>(file);
  const auto made =
      REAL(PJRT_Client_BufferFromHostBuffer, .client = client, .data = bytes.data(), .type = type,
           .dims = shape.data(), .num_dims = shape.size(), .device = device);
  finish(made.done_with_host_buffer);
  return made.buffer;
}

using Programs = std::map<std::vector<char>, PJRT_LoadedExecutable*>;

void replay(std::istream& file, PJRT_Client* client, PJRT_Device* device, Programs& programs) {
  const auto saved = read_items<char>(file);
  PJRT_LoadedExecutable*& program = programs[saved];
  if (program == nullptr) {
    program =
        REAL(PJRT_Executable_DeserializeAndLoad, .client = client,
             .serialized_executable = saved.data(), .serialized_executable_size = saved.size())
            .loaded_executable;
  }
  std::vector<PJRT_Buffer*> outputs(read_items<std::size_t>(file).at(0));
  std::vector<PJRT_Buffer*> inputs;
  while (file.peek() != EOF) inputs.push_back(read_array(file, client, device));
  PJRT_Buffer* const* input_list = inputs.data();
  PJRT_Buffer** output_list = outputs.data();
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT_Event* ended = nullptr;
  REAL(PJRT_LoadedExecutable_Execute, .executable = program, .options = &options,
       .argument_lists = &input_list, .num_devices = 1, .num_args = inputs.size(),
       .output_lists = &output_list, .device_complete_events = &ended, .execute_device = device);
  finish(ended);
  for (PJRT_Buffer* buffer : inputs) REAL(PJRT_Buffer_Destroy, .buffer = buffer);
  for (PJRT_Buffer* buffer : outputs) REAL(PJRT_Buffer_Destroy, .buffer = buffer);
}

void follow(PJRT_Client* client, PJRT_Device* device, int peer, int rank) {
  Programs programs;
  for (int number = 0;; ++number) {
    const fs::path path = launch_file(peer, rank, number);
    while (!fs::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::ifstream file(path, std::ios::binary);
    fs::remove(path);
    ++replaying;
    const bool is_needed = !is_exiting || number < published;
    if (is_needed) replay(file, client, device, programs);
    --replaying;
    if (!is_needed) return;
  }
}

}  // namespace

PJRT_Device* chip_of(PJRT_Client* client, int rank) {
  return REAL(PJRT_Client_LookupDevice, .client = client, .id = world_size() - 1 - rank).device;
}

std::string make_slice_folder() {
  std::string name = fs::absolute("mock-slice-XXXXXX");
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  return name;
}

void join_slice(PJRT_Client* client, const std::string& folder) {
  slice_folder = folder;
  if (syscall(SYS_gettid) == getpid()) {
    thread_local const ExitWait wait;
  }
  for (int peer = 0; peer < world_size(); ++peer) {
    if (peer == own_rank()) continue;
    std::thread(follow, client, chip_of(client, peer), peer, own_rank()).detach();
  }
}

void remember(PJRT_LoadedExecutable* loaded, std::string saved) {
  if (slice_folder.empty()) return;
  if (saved.empty()) {
    PJRT_Executable* program =
        REAL(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = loaded).executable;
    const auto made = REAL(PJRT_Executable_Serialize, .executable = program);
    saved.assign(made.serialized_bytes, made.serialized_bytes_size);
    made.serialized_executable_deleter(made.serialized_executable);
    REAL(PJRT_Executable_Destroy, .executable = program);
  }
  const std::scoped_lock lock(slice_mutex);
  saved_programs[loaded] = std::move(saved);
}

void publish(const PJRT_LoadedExecutable_Execute_Args& launch) {
  if (slice_folder.empty()) return;
  const std::scoped_lock lock(slice_mutex);
  PJRT_Executable* program =
      REAL(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = launch.executable).executable;
  if (REAL(PJRT_Executable_NumReplicas, .executable = program).num_replicas > 1) {
    const std::string& saved = saved_programs.at(launch.executable);
    const fs::path whole = launch_file(own_rank(), own_rank(), published);
    std::ofstream file(whole, std::ios::binary);
    write_items(file, saved.data(), saved.size());
    const std::size_t outputs = REAL(PJRT_Executable_NumOutputs, .executable = program).num_outputs;
    write_items(file, &outputs, 1);
    for (std::size_t i = 0; i < launch.num_args; ++i)
      write_array(file, launch.argument_lists[0][i]);
    file.close();
    for (int peer = 0; peer < world_size(); ++peer) {
      if (peer != own_rank()) fs::create_hard_link(whole, launch_file(own_rank(), peer, published));
    }
    fs::remove(whole);
    ++published;
  }
  REAL(PJRT_Executable_Destroy, .executable = program);
}

}  // namespace mock
