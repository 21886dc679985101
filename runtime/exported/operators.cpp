#include "runtime/exported/operators.h"

#include <set>

#include "lib/base/text.h"
#include "runtime/exported/schema.h"

namespace xlaunch::detail::exported {
namespace {

bool acts_on_files_or_process(const std::string& space, const std::string& name) {
  static const std::set<std::string> kNames{
      "from_file", "save",      "_print",   "warn",          "manual_seed",
      "backward",  "_backward", "set_data", "record_stream", "set_grad_enabled"};
  static const std::set<std::string> kSpaces{
      "c10d", "_c10d_functional", "_c10d_functional_autograd", "symm_mem", "debugprims", "prim",
      "cuda"};
  return kSpaces.contains(space) ||
         (space == "aten" && (kNames.contains(name) || name.starts_with("_cufft_")));
}

}  // namespace

std::optional<c10::OperatorHandle> find_operator(const std::string& target,
                                                 const std::vector<std::string>& namespaces) {
  const std::vector<std::string> parts = split(target, '.');
  if (!target.starts_with("torch.ops.") || parts.size() < 4 || parts.size() > 5)
    throw Unsupported(concat("the function ", quote(target), ", which exists only in Python"));
  const std::string& space = parts[2];
  const std::string& name = parts[3];
  const std::string overload = parts.size() == 4 || parts[4] == "default" ? "" : parts[4];
  const std::string label = "the operator " + quote(concat(space, "::", name));
  if (acts_on_files_or_process(space, name))
    throw Unsupported(label + ", which acts on files or on the process");
  // It would fail under autocast, and on another device than the export's.
  if (space == "aten" && name == "_assert_tensor_metadata") return std::nullopt;

  const auto op = c10::Dispatcher::singleton().findSchema({concat(space, "::", name), overload});
  if (!op) {
    throw Unsupported(label + (space == "aten" ? ", which this libtorch lacks"
                                               : ", which exists only in Python"));
  }
  if (space != "aten" && std::ranges::count(namespaces, space) == 0)
    throw Unsupported(label + ", whose namespace is not in ExportedOptions::operator_namespaces");
  return op;
}

}  // namespace xlaunch::detail::exported
