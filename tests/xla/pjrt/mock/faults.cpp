#include <atomic>
#include <chrono>
#include <mutex>
#include <set>
#include <thread>

#include "tests/xla/pjrt/mock/mock.h"

namespace mock {
namespace {

struct Error {
  PJRT_Error_Code code;
  std::string message;
};

// The real plugin's errors and events pass through the same functions, and are told apart by
// address.
std::mutex errors_mutex;
auto& own_errors = *new std::set<const void*>;

const Error* own_error(const PJRT_Error* error) {
  const std::scoped_lock lock(errors_mutex);
  return own_errors.contains(error) ? reinterpret_cast<const Error*>(error) : nullptr;
}

void destroy_error(PJRT_Error_Destroy_Args* args) {
  const Error* error = own_error(args->error);
  if (error == nullptr) {
    real().PJRT_Error_Destroy(args);
    return;
  }
  const std::scoped_lock lock(errors_mutex);
  own_errors.erase(error);
  delete error;
}

void error_message(PJRT_Error_Message_Args* args) {
  if (const Error* error = own_error(args->error)) {
    args->message = error->message.data();
    args->message_size = error->message.size();
  } else {
    real().PJRT_Error_Message(args);
  }
}

PJRT_Error* error_code(PJRT_Error_GetCode_Args* args) {
  const Error* error = own_error(args->error);
  if (error == nullptr) return real().PJRT_Error_GetCode(args);
  args->code = error->code;
  return nullptr;
}

char endless_tag;
char halted_tag;
auto* const kEndless = reinterpret_cast<PJRT_Event*>(&endless_tag);
auto* const kHalted = reinterpret_cast<PJRT_Event*>(&halted_tag);
/// What every execution and download gives, once a fault has struck.
std::atomic<PJRT_Event*> fault_event = nullptr;
std::atomic<int> executions = 0;
std::atomic<PJRT_Client*> newest_client = nullptr;

PJRT_Error* halted_error() {
  return make_error(PJRT_Error_Code_INTERNAL, "the mock device halted");
}

PJRT_Error* destroy_event(PJRT_Event_Destroy_Args* args) {
  if (args->event == kEndless || args->event == kHalted) return nullptr;
  return real().PJRT_Event_Destroy(args);
}

PJRT_Error* await_event(PJRT_Event_Await_Args* args) {
  while (args->event == kEndless) std::this_thread::sleep_for(std::chrono::hours(1));
  return args->event == kHalted ? halted_error() : real().PJRT_Event_Await(args);
}

PJRT_Error* on_ready(PJRT_Event_OnReady_Args* args) {
  if (args->event == kEndless) return nullptr;
  if (args->event != kHalted) return real().PJRT_Event_OnReady(args);
  std::thread(args->callback, halted_error(), args->user_arg).detach();
  return nullptr;
}

/// The variable's number, or 0 if the fault is not for this rank.
double fault(const char* name) {
  const std::string rank = variable("MOCK_PJRT_RANK");
  return rank.empty() || std::stoi(rank) == own_rank() ? std::stod(variable(name, "0")) : 0;
}

PJRT_Error* compile(PJRT_Client_Compile_Args* args) {
  std::this_thread::sleep_for(std::chrono::duration<double>(fault("MOCK_PJRT_COMPILE_SECONDS")));
  PJRT_Error* error = real().PJRT_Client_Compile(args);
  if (error == nullptr) remember(args->executable);
  return error;
}

void make_blank_outputs(PJRT_Executable* program, PJRT_Device* device, PJRT_Buffer** outputs) {
  if (REAL(PJRT_Executable_NumOutputs, .executable = program).num_outputs == 0) return;
  const auto types = REAL(PJRT_Executable_OutputElementTypes, .executable = program);
  const auto shapes = REAL(PJRT_Executable_OutputDimensions, .executable = program);
  const std::int64_t* dims = shapes.dims;
  for (std::size_t i = 0; i < types.num_output_types; dims += shapes.dim_sizes[i++]) {
    outputs[i] = REAL(PJRT_Client_CreateUninitializedBuffer, .client = newest_client,
                      .shape_dims = dims, .shape_num_dims = shapes.dim_sizes[i],
                      .shape_element_type = types.output_types[i], .device = device)
                     .buffer;
  }
}

PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args* args) try {
  const int number = ++executions;
  if (number == fault("MOCK_PJRT_OUT_OF_MEMORY_AT")) {
    return make_error(PJRT_Error_Code_RESOURCE_EXHAUSTED, "the mock cannot allocate 32.00G");
  }
  if (number == fault("MOCK_PJRT_HANG_AT")) fault_event = kEndless;
  if (number == fault("MOCK_PJRT_FAIL_AT")) fault_event = kHalted;
  if (fault_event == nullptr) {
    publish(*args);
    return real().PJRT_LoadedExecutable_Execute(args);
  }
  // Nothing runs, so that peers wait as they would for a stuck chip. The outputs have their shapes.
  PJRT_Executable* program =
      REAL(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = args->executable).executable;
  make_blank_outputs(program, args->execute_device, args->output_lists[0]);
  REAL(PJRT_Executable_Destroy, .executable = program);
  args->device_complete_events[0] = fault_event;
  return nullptr;
} catch (const std::exception& error) {
  return make_error(PJRT_Error_Code_INTERNAL, error.what());
}

PJRT_Error* to_host(PJRT_Buffer_ToHostBuffer_Args* args) {
  if (fault_event == nullptr || args->dst == nullptr) return real().PJRT_Buffer_ToHostBuffer(args);
  args->event = fault_event;
  return nullptr;
}

PJRT_Error* ready_event(PJRT_Buffer_ReadyEvent_Args* args) {
  if (fault_event == nullptr) return real().PJRT_Buffer_ReadyEvent(args);
  args->event = fault_event;
  return nullptr;
}

}  // namespace

PJRT_Error* make_error(PJRT_Error_Code code, std::string message) {
  auto* error = new Error{code, std::move(message)};
  const std::scoped_lock lock(errors_mutex);
  own_errors.insert(error);
  return reinterpret_cast<PJRT_Error*>(error);
}

std::string take_message(PJRT_Error* error) {
  auto asked = MOCK_ARGS(PJRT_Error_Message, .error = error);
  error_message(&asked);
  std::string message(asked.message, asked.message_size);
  auto destroyed = MOCK_ARGS(PJRT_Error_Destroy, .error = error);
  destroy_error(&destroyed);
  return message;
}

void reset_faults(PJRT_Client* client) {
  newest_client = client;
  executions = 0;
  fault_event = nullptr;
}

void add_faults(PJRT_Api& api) {
  api.PJRT_Error_Destroy = destroy_error;
  api.PJRT_Error_Message = error_message;
  api.PJRT_Error_GetCode = error_code;
  api.PJRT_Event_Destroy = destroy_event;
  api.PJRT_Event_Await = await_event;
  api.PJRT_Event_OnReady = on_ready;
  // These would be handed the mock's events.
  api.PJRT_Event_IsReady = nullptr;
  api.PJRT_Event_Error = nullptr;
  api.PJRT_Client_Compile = compile;
  api.PJRT_LoadedExecutable_Execute = execute;
  api.PJRT_Buffer_ToHostBuffer = to_host;
  api.PJRT_Buffer_ReadyEvent = ready_event;
}

}  // namespace mock
