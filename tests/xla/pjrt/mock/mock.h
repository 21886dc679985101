#pragma once

#include <pjrt_c_api.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#define MOCK_ARGS(function, ...) \
  function##_Args { .struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__ }
/// Calls the real plugin, and returns the arguments with its results filled in.
#define REAL(function, ...) ::mock::call(::mock::real().function, MOCK_ARGS(function, __VA_ARGS__))

namespace mock {

const PJRT_Api& real();
/// Frees the error, whether it is the mock's or the real plugin's.
std::string take_message(PJRT_Error* error);

template <typename Args>
Args call(PJRT_Error* (*function)(Args*), Args args) {
  if (PJRT_Error* error = function(&args)) throw std::runtime_error(take_message(error));
  return args;
}

inline std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value ? value : otherwise;
}

inline int own_rank() { return std::stoi(variable("RANK", "0")); }
inline int world_size() { return std::stoi(variable("WORLD_SIZE", "1")); }

// faults.cpp

PJRT_Error* make_error(PJRT_Error_Code code, std::string message);
void add_faults(PJRT_Api& api);
void reset_faults(PJRT_Client* client);

// exchange.cpp

/// Gives the value to the other ranks, and returns rank 0's. Throws if a callback misbehaves.
std::string exchange_keys(const PJRT_Client_Create_Args& client, const std::string& value);

// slice.cpp: the processes of a job as the chips of one TPU slice.

/// The real device that stands for a rank's chip.
PJRT_Device* chip_of(PJRT_Client* client, int rank);
std::string make_slice_folder();
/// From now on, runs here what the other ranks publish in the folder.
void join_slice(PJRT_Client* client, const std::string& folder);
/// Of each program, with its saved form if it was loaded from one.
void remember(PJRT_LoadedExecutable* loaded, std::string saved = {});
/// Does nothing outside a slice, or for a program of one replica.
void publish(const PJRT_LoadedExecutable_Execute_Args& launch);

}  // namespace mock
