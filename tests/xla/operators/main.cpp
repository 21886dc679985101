// Starts the device, and after a whole run requires that the tests reached every lowering.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <iostream>
#include <mutex>
#include <set>

#include "runtime/device/xla/operators/lowering.h"
#include "runtime/device/xla/start.h"
#include "tests/xla/operators/table.h"

#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

namespace operator_table {
namespace {

std::mutex reached_mutex;
std::set<std::string> reached;

bool is_on_device(const c10::IValue& value) {
  if (value.isList()) return std::ranges::any_of(value.toListRef(), is_on_device);
  return value.isTensor() && value.toTensor().is_privateuseone();
}

std::unique_ptr<at::ObserverContext> note_call(const at::RecordFunction& call) {
  if (const auto name = call.operator_name();
      name && std::ranges::any_of(call.inputs(), is_on_device)) {
    const std::scoped_lock lock(reached_mutex);
    reached.insert(c10::toString(*name));
  }
  return nullptr;
}

bool was_every_lowering_reached() {
  xlaunch::detail::xla::Lowerings lowerings;
  add_tensor_lowerings(lowerings);
  add_nn_lowerings(lowerings);
  std::set<std::string> known;  // some names are of other versions of libtorch
  for (const auto& name : c10::Dispatcher::singleton().getAllOpNames())
    known.insert(c10::toString(name));
  std::erase_if(lowerings, [&](const auto& entry) {
    return reached.contains("aten::" + entry.first) || !known.contains("aten::" + entry.first);
  });
  for (const auto& entry : lowerings) std::cout << "no test calls " << entry.first << '\n';
  return lowerings.empty();
}

}  // namespace

std::string setting(const char* name, const char* usual) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): none is ever set
  return value ? value : usual;
}

at::Device device() {
  static const at::Device started = xlaunch::detail::xla::start_alone(setting("TEST_PJRT_PLUGIN"));
  return started;
}

}  // namespace operator_table

int main(int argc, char** argv) {
  at::addGlobalCallback(at::RecordFunctionCallback(operator_table::note_call).needsInputs(true));
  const int status = doctest::Context(argc, argv).run();
  const bool is_whole_run = argc == 1 && operator_table::setting("TEST_ROWS").empty();
  return is_whole_run && !operator_table::was_every_lowering_reached() ? 1 : status;
}
