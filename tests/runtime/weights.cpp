// Builds a model, and loads and saves it, as the lines of the file in its argument say:
//
//   trained|frozen|buffer|cache NAME SIZE...   a tensor of zeros; a cache is not persistent
//   tie NAME OTHER
//   load PATH [strip=P] [add=P] [missing] [extra]
//   save PATH [trained] [shard=BYTES] [drop=TEXT]
//   checkpoint FOLDER METRIC [higher]
//
// A # that ends a path is the rank. For each of the last three, rank 0 prints what it returned or
// threw.
#include <ATen/ops/zeros.h>
#include <xlaunch/xlaunch.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <map>

namespace {

using Words = std::vector<std::string>;

// NOLINTNEXTLINE(misc-multiple-inheritance): that is how the hook is used
struct Tree : torch::nn::Module, xlaunch::detail::NonPersistentBuffers {
  void add(const std::string& kind, const std::string& name, const at::Tensor& tensor) {
    if (const std::size_t dot = name.find('.'); dot != std::string::npos) {
      const std::string child = name.substr(0, dot);
      if (!named_children().contains(child)) register_module(child, std::make_shared<Tree>());
      named_children()[child]->as<Tree>()->add(kind, name.substr(dot + 1), tensor);
    } else if (kind == "buffer" || kind == "cache") {
      register_buffer(name, tensor);
      if (kind == "cache") non_persistent.insert(name);
    } else {
      register_parameter(name, tensor, kind != "frozen");
    }
  }
};

void add_tensor(Tree& tree, const Words& words) {
  if (words[0] == "tie") {
    const at::Tensor other = tree.named_parameters()[words[2]];
    tree.add(other.requires_grad() ? "trained" : "frozen", words[1], other);
    return;
  }
  std::vector<std::int64_t> shape;
  for (const std::string& size : words | std::views::drop(2)) shape.push_back(std::stoll(size));
  tree.add(words[0], words[1], at::zeros(shape));
}

std::string act(xlaunch::Runtime& runtime, const xlaunch::ModelBase& model, const Words& words) {
  std::string path = words[1];
  if (path.ends_with('#')) path.back() = static_cast<char>('0' + runtime.rank());
  std::map<std::string, std::string> given;
  for (const std::string& word : words | std::views::drop(2))
    given[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  std::string result = "ok";
  if (words[0] == "checkpoint") {
    auto checkpoints =
        runtime.checkpoints(path, {.higher_is_better = given.contains("higher")}, model);
    checkpoints.save(std::stod(words[2]));
  } else if (given.empty()) {
    words[0] == "load" ? model.load(path) : model.save(path);
  } else if (words[0] == "load") {
    const auto [missing, extra] = model.load(
        path, {given["strip"], given["add"], given.contains("missing"), given.contains("extra")});
    for (const std::string& name : missing) result += " -" + name;
    for (const std::string& name : extra) result += " +" + name;
  } else {
    const auto rename = [dropped = given["drop"]](std::string name) {
      const std::size_t at = name.find(dropped);
      return at == std::string::npos ? name : name.erase(at, dropped.size());
    };
    model.save(path, {given.contains("trained"),
                      given.contains("shard") ? std::stoll(given["shard"]) : 0, rename});
  }
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  const Words arguments(argv + 1, argv + argc);
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    const auto tree = std::make_shared<Tree>();
    std::vector<Words> actions;
    std::ifstream file(arguments.at(0));
    for (std::string line; std::getline(file, line);) {
      std::istringstream stream(line);
      const Words words(std::istream_iterator<std::string>{stream}, {});
      const bool is_action = words[0] == "load" || words[0] == "save" || words[0] == "checkpoint";
      is_action ? actions.push_back(words) : add_tensor(*tree, words);
    }
    const auto model = runtime.prepare(tree, {.bucket_cap_mb = 0});
    for (const Words& words : actions) {
      std::string result;
      try {
        result = act(runtime, model, words);
      } catch (const std::exception& error) {
        result = error.what();
      }
      std::ranges::replace(result, '\n', '|');
      runtime.print("=> ", result);
    }
  });
}
