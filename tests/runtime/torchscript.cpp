// Usage: torchscript train FILE [STEPS] | carry FILE | replace FILE NAME call|save | prepare FILE
// Runs the modules of programs/make_scripts.py.
#include <torch/csrc/jit/codegen/fuser/interface.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/tensorexpr/kernel.h>
#include <torch/data/datasets/base.h>
#include <torch/optim/adamw.h>
#include <xlaunch/xlaunch.h>

#include <algorithm>

namespace {

constexpr std::int64_t kSteps = 12;
constexpr std::int64_t kBatch = 6;
constexpr std::int64_t kWidth = 8;

struct Waves : torch::data::datasets::Dataset<Waves> {
  torch::data::Example<> get(std::size_t index) override {
    const at::Tensor row = rows[static_cast<std::int64_t>(index)];
    return {row, row.flip(0)};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return rows.size(0); }

  at::Tensor rows = torch::arange(kSteps * kBatch * kWidth, at::kFloat).sin().view({-1, kWidth});
};

/// Leaves the script with fused kernels, as a GPU does by default.
void warm_up(torch::jit::Module& script) {
  torch::jit::overrideCanFuseOnCPU(true);
  torch::jit::tensorexpr::getTEMustUseLLVMOnCPU() = false;
  script.eval();
  const at::Tensor x = torch::zeros({kBatch / 2, kWidth});
  for (int pass = 0; pass < 4; ++pass) script.forward({x, x});
}

std::vector<at::Tensor> parameters_of(const torch::jit::Module& script) {
  std::vector<at::Tensor> parameters;
  for (const at::Tensor& tensor : script.parameters()) {
    if (std::ranges::none_of(parameters, [&](auto& other) { return other.is_same(tensor); }))
      parameters.push_back(tensor);
  }
  return parameters;
}

void train(xlaunch::Runtime& runtime, torch::jit::Module& script, std::int64_t steps) {
  warm_up(script);
  torch::optim::AdamW adamw(parameters_of(script), 0.02);
  auto [model, optimizer, loader] =
      runtime.prepare(script, adamw, Waves(), {.global_batch_size = kBatch, .shuffle = false});
  runtime.open_log(".");
  auto checkpoints = runtime.checkpoints("checkpoints", model, optimizer, loader);
  checkpoints.resume();
  while (optimizer.updates() < steps) {
    const auto& batch = loader.next();
    model->eval();
    {
      const c10::InferenceMode inference;
      model({batch.data, batch.target});
    }
    model->train();
    const c10::IValue output = model(batch.data, batch.target);
    c10::IValue::HashAliasedIValues parts;
    output.getSubValues(parts);
    for (const c10::IValue& part : parts)
      TORCH_CHECK(!part.isTensor() || part.toTensor().scalar_type() == at::kFloat);
    const at::Tensor loss = output.toTupleRef().elements()[0].toTensor();
    runtime.backward(loss);
    optimizer.step();
    runtime.log({{"loss", loss}});
  }
  checkpoints.save();
  model.save("model.safetensors");
  model.load("model.safetensors");
}

void carry(xlaunch::Runtime& runtime, const torch::jit::Module& script) {
  const auto model = runtime.prepare(script);
  torch::optim::AdamW adamw(parameters_of(script));
  const auto optimizer = runtime.prepare(adamw);
  const at::Tensor x = torch::ones({1, 1}, runtime.device());
  const auto state = [&] { return model->attr("state").toTensor(); };
  const auto report = [&](const at::Tensor& loss) {
    runtime.backward(loss.sum());
    runtime.print("gradient ", model.gradient(model->attr("weight").toTensor()).item<double>());
    optimizer.zero_grad();
  };
  model(x);
  report(model(x).toTensor());

  model->setattr("state", state().detach());
  report(model(x).toTensor());

  {
    const at::NoGradGuard no_grad;
    const xlaunch::Scope scope = model.scope();
    model->run_method("truncate");
  }
  model(x);
  report([&] {
    const xlaunch::Scope scope = model.scope();
    return state();
  }());
}

void replace(xlaunch::Runtime& runtime, const torch::jit::Module& script, const std::string& name,
             bool saves) {
  const auto model = runtime.prepare(script);
  model->setattr(name, model->attr(name).deepcopy());
  if (saves) {
    model.save("model.safetensors");
  } else {
    model(torch::ones({2, 2}, runtime.device()));
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    torch::jit::Module script = torch::jit::load(arguments.at(1));
    if (arguments[0] == "train") {
      train(runtime, script, arguments.size() > 2 ? std::stoll(arguments[2]) : kSteps);
    } else if (arguments[0] == "carry") {
      carry(runtime, script);
    } else if (arguments[0] == "replace") {
      replace(runtime, script, arguments.at(2), arguments.at(3) == "save");
    } else {
      runtime.prepare(script);
    }
  });
}
