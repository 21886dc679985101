#pragma once

#include <pjrt_c_api.h>

#include <exception>
#include <string_view>

#include "runtime/device/xla/pjrt/client.h"
#include "runtime/device/xla/pjrt/process.h"

/// The arguments of a PJRT function. A plugin learns from their size which fields we know of.
#define XLAUNCH_PJRT_ARGS(function, ...) \
  function##_Args { .struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__ }

/// Calls a PJRT function with the named fields, and returns them with its results filled in.
#define XLAUNCH_PJRT_CALL(plugin, function, ...) \
  (plugin).call((plugin).api().function, XLAUNCH_PJRT_ARGS(function, __VA_ARGS__))

namespace xlaunch::detail::xla {

class Plugin {
 public:
  /// Initializes it. Throws UsageError if its API is not one that we can call.
  Plugin(std::filesystem::path file, const PJRT_Api& api);

  [[nodiscard]] const PJRT_Api& api() const { return api_; }
  [[nodiscard]] const std::filesystem::path& file() const { return file_; }
  /// Of PJRT's API and of StableHLO.
  [[nodiscard]] std::string versions() const;
  /// Changes when the file is replaced by another build.
  [[nodiscard]] const std::string& identity() const { return identity_; }
  void require_stablehlo(const std::array<std::int64_t, 3>& version) const;

  template <typename Args>
  Args call(PJRT_Error* (*function)(Args*), Args args) const {
    refuse_forked_child();
    if (PJRT_Error* error = function(&args)) std::rethrow_exception(to_exception(error));
    return args;
  }

  /// For destructors. It does nothing once `plugins_are_gone`.
  template <typename Args>
  void destroy(PJRT_Error* (*function)(Args*), Args args) const noexcept;

  /// These two free the error, and `discard` takes null too.
  std::exception_ptr to_exception(PJRT_Error* error) const;
  void discard(PJRT_Error* error) const noexcept;
  PJRT_Error_Code code_of(const PJRT_Error* error) const;

 private:
  void read_attributes();

  std::filesystem::path file_;
  const PJRT_Api& api_;
  std::string identity_;
  std::vector<std::int64_t> oldest_stablehlo_;  // empty if it does not say
  std::vector<std::int64_t> newest_stablehlo_;
};

template <typename Args>
void Plugin::destroy(PJRT_Error* (*function)(Args*), Args args) const noexcept {
  if (!plugins_are_gone()) discard(function(&args));
}

/// A plugin's text may have many lines.
std::string on_one_line(std::string_view text);

}  // namespace xlaunch::detail::xla
