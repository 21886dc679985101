#pragma once

#include <xlaunch/runtime.h>

#include <map>
#include <memory>
#include <string>

// After libtorch, whose logging has a macro of this name.
#undef CHECK
#include <doctest/doctest.h>

/// Flag names in capitals, without XLAUNCH_, and their values.
using Settings = std::map<std::string, std::string>;

/// A runtime with these settings. Under TEST_LATE_BACKEND, it has adopted a backend that completes
/// as late as NCCL may.
std::unique_ptr<xlaunch::Runtime> start(const Settings& settings = {});

/// Bytes that have gone through the late backend. Null on any other.
const std::int64_t* traffic(const xlaunch::Runtime& runtime);

int world_size();

/// "ddp" to "hybrid". Hybrid groups are of two on four ranks, and otherwise of one.
Settings sharded(const std::string& sharding, Settings more = {});
inline const std::vector<std::string> kShardings = {"ddp", "zero1", "zero2", "zero3", "hybrid"};

/// The largest absolute difference; infinite for NaN, or if only one is defined, or shapes differ.
double distance(const at::Tensor& a, const at::Tensor& b);
double distance(const std::vector<at::Tensor>& a, const std::vector<at::Tensor>& b);

bool same_on_all_ranks(const xlaunch::Group& group, const std::vector<at::Tensor>& tensors);

/// What the action throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// What any rank writes to standard error during the action.
std::string warnings_of(const xlaunch::Group& group, const std::function<void()>& action);

inline bool is_last(const xlaunch::Group& group) { return group.rank() == group.size() - 1; }

#define CHECK_HAS(text, part)                                                  \
  do {                                                                         \
    const std::string& checked_text = (text);                                  \
    CHECK_MESSAGE(checked_text.find(part) != std::string::npos, checked_text); \
  } while (false)

#define CHECK_ERROR(expression, text) CHECK_HAS(error_of([&] { (void)(expression); }), text)
