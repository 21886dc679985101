#include "runtime/exported/tree_names.h"

#include "lib/base/text.h"
#include "runtime/exported/schema.h"

namespace xlaunch::detail::exported {
namespace {

/// The keys or fields of a container, or else its positions.
std::vector<std::string> keys_of(const json::Value& spec, const json::Value& graph_module) {
  const std::size_t count = list_in(spec, {"children_spec"}).size();
  json::Value keys;
  if (field(spec, {"context"}).is_string()) {
    const std::string context = text_in(spec, {"context"});
    if (context.starts_with('[')) {
      keys = json::parse(context);
      if (!keys.empty() && keys.front().is_array())
        keys = json::Value(keys.front());  // a dataclass
    } else if (field(graph_module, {"treespec_namedtuple_fields"}).contains(context)) {
      keys = field(graph_module, {"treespec_namedtuple_fields", context.c_str(), "field_names"});
    }
  }
  std::vector<std::string> names;
  for (std::size_t index = 0; index < count; ++index) {
    const json::Value key =
        keys.is_array() && keys.size() == count ? keys[index] : json::Value(index);
    names.push_back(key.is_string() ? key.get<std::string>() : json::write(key));
  }
  return names;
}

void add_leaves(const json::Value& spec, const std::string& name, const json::Value& graph_module,
                std::vector<std::string>& leaves) {
  if (field(spec, {"type"}).is_null()) {
    leaves.push_back(name.empty() ? "0" : name);
    return;
  }
  const auto keys = keys_of(spec, graph_module);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    add_leaves(list_in(spec, {"children_spec"})[index],
               name.empty() ? keys[index] : concat(name, '_', keys[index]), graph_module, leaves);
  }
}

void add_layout(const json::Value& spec, const json::Value& graph_module,
                std::vector<std::string>& pieces) {
  if (field(spec, {"type"}).is_null()) {
    pieces.emplace_back();
    return;
  }
  const std::string type = to_lower(text_in(spec, {"type"}));
  const bool is_dictionary = type.ends_with("dict");
  std::string_view brackets = type.ends_with("tuple") ? "()" : "[]";
  if (is_dictionary) brackets = "{}";
  pieces.back() += brackets.front();
  const auto keys = keys_of(spec, graph_module);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    if (is_dictionary) pieces.back() += quote(keys[index]) + ": ";
    add_layout(list_in(spec, {"children_spec"})[index], graph_module, pieces);
    pieces.back() += index + 1 == keys.size() ? "," : ", ";
  }
  pieces.back() += brackets.back();
}

}  // namespace

TreeNames::TreeNames(const json::Value& graph_module) {
  const json::Value signature = field(graph_module, {"module_call_graph"}).at(0).at("signature");
  const auto spec = [&](const char* key) { return json::parse(text_in(signature, {key})).at(1); };
  add_leaves(spec("out_spec"), "", graph_module, outputs);

  const auto names = field(signature, {"forward_arg_names"}).get<std::vector<std::string>>();
  const json::Value positional_and_named = spec("in_spec");
  auto name = names.begin();
  for (const json::Value& group : list_in(positional_and_named, {"children_spec"})) {
    for (const json::Value& argument : list_in(group, {"children_spec"})) {
      if (name == names.end()) throw json::Error("an argument of the model has no name");
      input_layout.back() += concat(name == names.begin() ? "" : ", ", quote(*name), ": ");
      add_layout(argument, graph_module, input_layout);
      add_leaves(argument, *name++, graph_module, inputs);
    }
  }
  input_layout.back() += '}';
}

}  // namespace xlaunch::detail::exported
