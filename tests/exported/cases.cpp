// Drives xlaunch::Exported for the tests in this folder, which compare what it writes with Python.
//
//     exported_cases load FILE...        prints a line for each: "loaded", or its error
//     exported_cases do MODEL WORD...    takes the words below in turn
#include <sys/resource.h>
#include <xlaunch/exported.h>
#include <xlaunch/xlaunch.h>

#include <iostream>

#include "lib/base/json.h"
#include "lib/base/text.h"
#include "lib/checkpoint/safetensors.h"
#include "runtime/checkpoint/tensor_types.h"

namespace xlaunch {
namespace {

NamedTensors read_tensors(const std::string& file, c10::Device device) {
  const store::SafetensorsReader reader(file);
  NamedTensors tensors;
  for (const auto& [name, info] : reader.tensors()) {
    const at::Tensor tensor = at::empty(info.shape, detail::type_of(name, info));
    reader.read(name, 0, tensor.numel(), tensor.data_ptr());
    tensors.emplace_back(name, tensor.to(device));
  }
  return tensors;
}

void write_tensors(const std::string& file, NamedTensors tensors) {
  std::erase_if(tensors, [](const auto& entry) { return !entry.second.defined(); });
  store::SafetensorsWriter::Tensors infos;
  for (const auto& [name, tensor] : tensors)
    infos.emplace_back(name, detail::info_of(name, tensor));
  store::SafetensorsWriter writer(file, infos);
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor dense = tensor.detach().cpu().contiguous();
    writer.append(dense.const_data_ptr(), dense.nbytes());
  }
  writer.commit();
}

std::int64_t peak_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

json::Value describe(const Exported& net) {
  json::Value text{{"inputs", net.input_names()},
                   {"outputs", net.output_names()},
                   {"modules", net.named_modules("", false).keys()},
                   {"buffers", net.named_buffers().keys()},
                   {"distinct_parameters", net.parameters().size()},
                   {"training", net.is_training()}};
  for (const auto& item : net.named_parameters())
    text["parameters"].push_back(json::Array{item.key(), item.value().requires_grad()});
  return text;
}

class Session {
 public:
  Session(Runtime& runtime, const std::string& file, const ExportedOptions& options)
      : runtime_(runtime), net_(file, options) {}

  void take(const std::string& verb, const std::string& value) {
    if (verb == "describe") runtime_.print(json::write(describe(net_)));
    if (verb == "prepare") model_ = runtime_.prepare(net_);
    if (verb == "double") net_.to(at::kDouble);
    if (verb == "train" || verb == "eval") module(value).train(verb == "train");
    if (verb == "seed") at::manual_seed(std::stoi(value));
    if (verb == "named" || verb == "ordered") forward(value, verb == "named");
    if (verb == "backward") backward();
    if (verb == "output") runtime_.print(outputs_[value].sizes());
    if (verb == "write") write(value);
    if (verb == "save") prepared().save(value);
    if (verb == "truncate") std::filesystem::resize_file(value, 0);
  }

 private:
  [[nodiscard]] const Model<Exported>& prepared() const {
    if (!model_) throw std::logic_error("prepare comes first");
    return *model_;
  }
  torch::nn::Module& module(const std::string& name) {
    return name.empty() ? net_ : *net_.named_modules("", false)[name];
  }

  void forward(const std::string& file, bool by_name) {
    const NamedTensors named = read_tensors(file, model_ ? runtime_.device() : at::kCPU);
    const auto call = [&](const auto&... inputs) {
      outputs_ = model_ ? (*model_)(inputs...) : net_.forward(inputs...);
    };
    if (by_name) {
      call(named);
    } else if (named.size() == 1) {
      call(named[0].second);
    } else {
      call(named.at(0).second, named.at(1).second);
    }
  }

  void backward() {
    if (model_) runtime_.backward(outputs_[0]);
    if (!model_) outputs_[0].backward();
  }

  void write(const std::string& file) {
    NamedTensors all;
    for (const std::string& name : net_.output_names()) all.emplace_back(name, outputs_[name]);
    if (const auto count = outputs_.loss_count()) all.emplace_back("count", at::tensor(*count));
    for (const auto& item : net_.named_buffers()) all.emplace_back(item.key(), item.value());
    for (const auto& item : net_.named_parameters())
      all.emplace_back(item.key() + ".grad", item.value().grad());
    write_tensors(file, all);
  }

  Runtime& runtime_;
  Exported net_;
  std::optional<Model<Exported>> model_;
  Exported::Outputs outputs_;
};

void take_words(Runtime& runtime, const std::string& file, const std::vector<std::string>& words) {
  ExportedOptions options;
  std::vector<std::vector<std::string>> steps;
  for (const std::string& word : words) {
    auto& step = steps.emplace_back(split(word, '='));
    step.resize(2);
    if (step[0] == "recompute") options.recompute.push_back(step[1]);
    if (step[0] == "namespace") options.operator_namespaces.push_back(step[1]);
  }
  const std::int64_t before = peak_bytes();
  Session session(runtime, file, options);
  for (const auto& step : steps) {
    session.take(step[0], step[1]);
    if (step[0] == "peak") std::cout << concat("peak ", peak_bytes() - before, '\n') << std::flush;
  }
}

void load_each(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    try {
      const Exported net(file);
      std::cout << "loaded\n" << std::flush;
    } catch (const std::runtime_error& error) {
      std::string line = error.what();
      std::ranges::replace(line, '\n', ' ');
      std::cout << line << '\n' << std::flush;
    }
  }
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    if (words.at(0) == "load") xlaunch::load_each({words.begin() + 1, words.end()});
    if (words.at(0) == "do")
      xlaunch::take_words(runtime, words.at(1), {words.begin() + 2, words.end()});
  });
}
