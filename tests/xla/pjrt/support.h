#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>

#include "lib/base/environment.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/xla/pjrt/client.h"

// test_pjrt.py runs each suite in a process and an empty folder of its own.
namespace xlaunch::detail::xla::test {

namespace fs = std::filesystem;
using Floats = std::vector<float>;

inline constexpr std::array<std::int64_t, 3> kVersion{1, 0, 0};

inline fs::path cpu_plugin() {
  const auto file = lookup(current_environment(), "TEST_PJRT_PLUGIN");
  if (!file) throw std::runtime_error("TEST_PJRT_PLUGIN is not set; use scripts/test.sh");
  return *file;
}

inline fs::path mock_plugin() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "libmock_pjrt.so";
}

inline std::shared_ptr<Client> client_of(const fs::path& plugin, KeyValueStore store = {}) {
  return Client::create(load_plugin(plugin, kVersion), std::move(store));
}

/// Sets a variable for its lifetime.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }  // NOLINT(concurrency-mt-unsafe)

 private:
  const char* name_;
};

inline fs::path write_file(const fs::path& path, const std::string& text = "") {
  fs::create_directories(fs::absolute(path).parent_path());
  std::ofstream(path, std::ios::binary) << text;
  return fs::absolute(path);
}

/// The message of the UsageError, which must be one line with a remedy.
inline std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const UsageError& error) {
    std::string message = error.what();
    CHECK_MESSAGE(message.find('\n') == std::string::npos, message);
    CHECK_MESSAGE(message.find("; ") != std::string::npos, message);
    return message;
  }
  return "nothing was refused";
}

#define CHECK_HAS(text, part) CHECK(doctest::String((text).c_str()) == doctest::Contains(part))

inline Placement alone(const Client& client, std::size_t device = 0) {
  return {device, {client.devices().at(device).id}};
}

inline std::shared_ptr<Buffer> upload(Client& client, const Floats& values,
                                      std::size_t device = 0) {
  return client.upload(device, values.data(), c10::kFloat, {std::ssize(values)});
}

inline Floats download(Client& client, const Buffer& buffer, std::size_t count = 2) {
  Floats values(count);
  client.download(buffer, std::as_writable_bytes(std::span(values)));
  return values;
}

inline Launch run(Client& client, const Executable& program,
                  const std::shared_ptr<Buffer>& argument,
                  const std::vector<std::int64_t>& kept = {}, std::function<void()> on_end = {}) {
  return client.execute(program, std::array{argument.get()}, kept, std::move(on_end));
}

/// A program from two floats to two, by an operation on its argument and itself.
inline std::string binary_program(std::string_view operation, bool donates = false) {
  return concat("func.func @main(%x: tensor<2xf32>",
                donates ? " {tf.aliasing_output = 0 : i32}" : "",
                ") -> tensor<2xf32> {\n  %y = stablehlo.", operation,
                " %x, %x : tensor<2xf32>\n  return %y : tensor<2xf32>\n}");
}

// The CPU plugin runs a program of under 1000 operations on the caller's thread, and others on its
// own. It counts a loop's body once.

/// Each replica gets all replicas' two floats, in their order. The second result only gives it
/// twice `ballast` operations.
inline std::string gather_program(int replicas, int ballast) {
  std::vector<int> group;
  while (std::ssize(group) < replicas) group.push_back(static_cast<int>(group.size()));
  const std::string all = concat("tensor<", 2 * replicas, "xf32>");
  const std::string wide = concat("tensor<", ballast, "x2xf32>");
  return concat("func.func @main(%x: tensor<2xf32>) -> (", all, ", ", wide, R"() {
      %y = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = dense<[[)",
                join(group, ", "), "]]> : tensor<1x", replicas, "xi64>} : (tensor<2xf32>) -> ", all,
                "\n%a = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<2xf32>) -> ", wide,
                "\n%b = stablehlo.iota dim = 0 : ", wide, "\n%c = stablehlo.add %a, %b : ", wide,
                "\nreturn %y, %c : ", all, ", ", wide, "\n}");
}

/// Takes the cosine again and again, so that it is still running when its caller goes on.
inline constexpr const char* kLongProgram = R"(
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<4096xi32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<2xf32>
  cond {
    %end = stablehlo.constant dense<5000000> : tensor<i32>
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %z = stablehlo.cosine %y : tensor<2xf32>
    stablehlo.return %next, %z : tensor<i32>, tensor<2xf32>
  }
  %a = stablehlo.broadcast_in_dim %r#0, dims = [] : (tensor<i32>) -> tensor<4096xi32>
  %b = stablehlo.iota dim = 0 : tensor<4096xi32>
  %ballast = stablehlo.add %a, %b : tensor<4096xi32>
  return %r#1, %ballast : tensor<2xf32>, tensor<4096xi32>
})";

}  // namespace xlaunch::detail::xla::test
