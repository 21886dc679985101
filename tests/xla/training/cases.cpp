// The runtime's promises on an XLA device, against a plain loop on the CPU.
#include <ATen/CPUGeneratorImpl.h>
#include <torch/data/datasets/base.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adamw.h>
#include <torch/serialize.h>
#include <xlaunch/xlaunch.h>

#include "runtime/device/xla/start.h"
#include "tests/xla/training/ranks.h"

namespace {

using torch::Tensor;
using xlaunch::Runtime;

constexpr std::int64_t kBatch = 24;
constexpr double kTolerance = 2e-5;

/// The same on any thread.
Tensor fixed_noise(at::IntArrayRef shape, std::uint64_t seed) {
  return at::randn(shape, at::make_generator<at::CPUGeneratorImpl>(seed));
}

struct Net : torch::nn::Module {
  explicit Net(std::uint64_t seed = 0) {
    for (const Tensor& parameter : parameters())
      parameter.detach().copy_(fixed_noise(parameter.sizes(), ++seed) / 3);
  }
  Tensor forward(const Tensor& x) { return second(first(x).tanh()); }

  torch::nn::Linear first = register_module("first", torch::nn::Linear(5, 19));
  torch::nn::Linear second = register_module("second", torch::nn::Linear(19, 3));
};

struct Samples : torch::data::datasets::Dataset<Samples> {
  explicit Samples(std::int64_t count)
      : inputs(fixed_noise({count, 5}, 100)), targets(fixed_noise({count, 3}, 101)) {}
  torch::data::Example<> get(std::size_t index) override {
    const auto row = static_cast<std::int64_t>(index);
    return {inputs[row], targets[row]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return inputs.size(0); }

  Tensor inputs;
  Tensor targets;
};

double rate_at(std::int64_t update) { return 0.02 / static_cast<double>(1 + update); }
double largest_norm_at(std::int64_t update) { return 0.5 + 0.1 * static_cast<double>(update); }

Tensor flat_weights(const Net& net) {
  std::vector<Tensor> parts;
  for (const Tensor& parameter : net.parameters())
    parts.push_back(parameter.detach().cpu().ravel());
  return torch::cat(parts);
}

struct Loop {
  std::int64_t samples = 4 * kBatch;
  std::int64_t updates = 6;
  bool counts = false;
  /// Called with the update, its loss before the backward pass, and then with its norm.
  std::function<void(std::int64_t, const Tensor&)> look = [](auto, const auto&) {};
  std::function<void(std::int64_t)> after_update = [](auto) {};

  [[nodiscard]] Tensor plain() const {
    Net net;
    torch::optim::AdamW adamw(net.parameters());
    const Samples data(samples);
    const auto inputs = data.inputs.split(kBatch);
    const auto targets = data.targets.split(kBatch);
    for (std::int64_t update = 0; update < updates; ++update) {
      const std::size_t batch = update % inputs.size();
      adamw.param_groups()[0].options().set_lr(rate_at(update));
      adamw.zero_grad();
      torch::mse_loss(net.forward(inputs[batch]), targets[batch]).backward();
      torch::nn::utils::clip_grad_norm_(net.parameters(), largest_norm_at(update));
      adamw.step();
    }
    return flat_weights(net);
  }

  [[nodiscard]] Tensor prepared(Runtime& runtime) const {
    Net net(runtime.rank());  // rank 0's must reach the others
    torch::optim::AdamW adamw(net.parameters());
    auto [model, optimizer, loader] = runtime.prepare(
        net, adamw, Samples(samples), {.global_batch_size = kBatch, .shuffle = false});
    while (optimizer.updates() < updates) {
      const std::int64_t update = optimizer.updates();
      adamw.param_groups()[0].options().set_lr(rate_at(update));
      const auto& batch = loader.next();
      const Tensor loss = torch::mse_loss(model(batch.data), batch.target);
      look(update, loss);
      runtime.backward(
          loss, {.count = counts ? std::optional<double>(batch.data.size(0)) : std::nullopt});
      if (const Tensor norm = optimizer.clip_grad_norm(largest_norm_at(update)); norm.defined())
        look(update, norm);
      optimizer.step();
      optimizer.zero_grad();
      if (optimizer.updates() > update) after_update(update);
    }
    const auto whole = model.whole_parameters();
    return flat_weights(net);
  }

  void check(Runtime& runtime) const {
    CHECK((prepared(runtime) - plain()).abs().max().item<double>() < kTolerance);
  }
};

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace

// The sharding and the accumulation come from the command line.
TEST_CASE(
    "parity: it follows the plain loop, also where a last batch leaves ranks without samples") {
  on_each_rank({{"BUCKET_CAP_MB", "0.0005"}},
               [](Runtime& runtime) { Loop{.samples = 2 * kBatch + 1}.check(runtime); });
}

TEST_CASE("values that rank 0 alone reads do not stop the others") {
  on_each_rank({}, [](Runtime& runtime) {
    const auto look = [&](std::int64_t update, const Tensor& value) {
      if (runtime.is_main() && update % 2 == 0) CHECK(value.item<double>() > 0);
    };
    Loop{.look = look}.check(runtime);
  });
}

TEST_CASE("a value that rank 0 reads while the others are at a barrier arrives") {
  on_each_rank({}, [](Runtime& runtime) {
    const Tensor sum = runtime.all_reduce(torch::ones({3}, runtime.device()) * runtime.rank());
    const double expected = runtime.size() * (runtime.size() - 1) / 2.0;
    if (runtime.is_main()) CHECK(sum[2].item<double>() == expected);
    runtime.barrier();
    CHECK(sum[0].item<double>() == expected);
  });
}

TEST_CASE("rates, limits, loss weights and step counts make no new program") {
  on_each_rank({{"ACCUMULATION_STEPS", "2"}}, [](Runtime& runtime) {
    std::vector<std::int64_t> programs;
    const auto count = [&](std::int64_t /*update*/) {
      programs.push_back(programs_so_far(runtime));
    };
    Loop{.updates = 18, .counts = true, .after_update = count}.check(runtime);
    CHECK(programs.back() == programs.front());
  });
}

TEST_CASE("a short last batch makes one more program") {
  for (const std::string sharding : {"ddp", "zero3"}) {
    // In zero3's native form, each gather ends a program.
    if (sharding == "zero3" && ranks_in_process() > 1) continue;
    on_each_rank({{"SHARDING", sharding}}, [](Runtime& runtime) {
      std::vector<std::int64_t> programs;
      const auto count = [&](std::int64_t /*update*/) {
        programs.push_back(programs_so_far(runtime));
      };
      Loop{.samples = 4 * kBatch + 8, .updates = 10, .after_update = count}.check(runtime);
      CHECK(programs.back() - programs[3] == ranks_in_process());
    });
  }
}

TEST_CASE("every collective gives the right values") {
  on_each_rank({}, [](Runtime& runtime) {
    const int size = runtime.size();
    for (const auto type : {at::kFloat, at::kBFloat16, at::kLong, at::kBool}) {
      const auto of = [&](int rank) {
        return ((torch::arange(2 * size * 3) + rank) % 3).view({-1, 3}).to(type);
      };
      std::vector<Tensor> all;
      all.reserve(size);
      for (int rank = 0; rank < size; ++rank) all.push_back(of(rank));
      const Tensor own = of(runtime.rank()).to(runtime.device());
      const Tensor sum = runtime.all_reduce(own);
      const Tensor largest = runtime.all_reduce(own.t(), xlaunch::Reduce::kMax);
      const Tensor part = runtime.reduce_scatter(own);
      const Tensor gathered = runtime.all_gather(own);
      const Tensor last = own.clone();
      runtime.broadcast_(last, size - 1);
      const Tensor expected = torch::stack(all).sum(0).to(type);
      CHECK(sum.cpu().equal(expected));
      CHECK(largest.cpu().equal(torch::stack(all).amax(0).t()));
      CHECK(part.cpu().equal(expected.chunk(size)[runtime.rank()]));
      CHECK(gathered.cpu().equal(torch::cat(all)));
      CHECK(last.cpu().equal(all.back()));
    }
    const Tensor message = torch::full({2}, runtime.rank() + 5.0, runtime.device());
    if (runtime.rank() == 0) runtime.send(message, 1);
    if (runtime.rank() == 1) runtime.receive_(message, 0);
    if (runtime.rank() <= 1) CHECK(message[1].item<double>() == 5);
  });
}

// The first of its process.
TEST_CASE("alone: a plain backward pass works after one that came before the device") {
  const auto gradient_on = [](torch::Device device) {
    const Tensor x = torch::full({2}, 3.0, device).requires_grad_();
    x.square().sum().backward();
    return x.grad()[1].item<double>();
  };
  CHECK(gradient_on(torch::kCPU) == 6);
  on_each_rank({}, [&](Runtime& runtime) { CHECK(gradient_on(runtime.device()) == 6); });
}

TEST_CASE("alone: torch::manual_seed reaches the device's random numbers") {
  on_each_rank({}, [](Runtime& runtime) {
    const auto draw = [&](std::uint64_t seed) {
      torch::manual_seed(seed);
      return torch::rand({8}, runtime.device()).cpu();
    };
    CHECK(draw(1).equal(draw(1)));
    CHECK(!draw(1).equal(draw(2)));
  });
}

TEST_CASE("alone: torch::save and torch::load keep a model's values") {
  on_each_rank({}, [](Runtime& runtime) {
    const auto saved = std::make_shared<Net>(1);
    auto loaded = std::make_shared<Net>(2);
    saved->to(runtime.device());
    std::stringstream file;
    torch::save(saved, file);
    torch::load(loaded, file);
    CHECK(flat_weights(*loaded).equal(flat_weights(Net(1))));
  });
}

TEST_CASE("alone: what the device lacks is refused by name") {
  on_each_rank({}, [](Runtime& runtime) {
    const auto moving = [&](const Tensor& tensor) {
      return error_of([&] { (void)tensor.to(runtime.device()); });
    };
    CHECK(moving(torch::ones({2}, at::kComplexFloat)).find("no ComplexFloat") != std::string::npos);
    CHECK(moving(torch::eye(2).to_sparse()).find("no sparse tensors") != std::string::npos);
  });
}

TEST_CASE("alone: an index out of range is an error, even if its result is never read") {
  on_each_rank({}, [](Runtime& runtime) {
    const Tensor table = torch::ones({4, 2}, runtime.device());
    (void)torch::embedding(table, torch::tensor({1, 4}).to(runtime.device()));
    CHECK(error_of([&] { (void)(table * 2).cpu(); }).find("out of range") != std::string::npos);
    CHECK((table * 3).sum().item<double>() == 24);
  });
}

TEST_CASE("alone: a loop that reads nothing neither holds its inputs nor makes one long program") {
  on_each_rank({}, [](Runtime& runtime) {
    const auto launches = [] { return xlaunch::detail::xla::statistics().launches; };
    Tensor sum = torch::zeros({}, runtime.device());
    std::int64_t before = launches();
    const Tensor batch = torch::ones({8 << 20});  // 32 MiB
    for (int turn = 0; turn < 12; ++turn) sum += batch.to(runtime.device()).max();
    CHECK(launches() == before + 1);
    CHECK(sum.item<double>() == 12);

    Net net;
    const auto model = runtime.prepare(net);
    const Tensor input = fixed_noise({4, 5}, 0).to(runtime.device());
    net.eval();
    before = launches();
    for (int turn = 0; turn < 5; ++turn) sum += model(input).sum().detach();
    CHECK(launches() == before + 4);
  });
}

TEST_CASE("alone: a copy keeps its values while the original is updated in place") {
  on_each_rank({}, [](Runtime& runtime) {
    const Tensor weights = torch::ones({64}).to(runtime.device());
    std::vector<Tensor> copies;
    for (int update = 0; update < 4; ++update) {
      if (update % 2 == 0) copies.push_back(weights.clone());
      CHECK(weights.add_(2.0).cpu()[0].item<double>() == 3 + 2 * update);
    }
    CHECK(copies[0].cpu().equal(torch::full({64}, 1.0)));
    CHECK(copies[1].cpu().equal(torch::full({64}, 5.0)));
  });
}

TEST_CASE("alone: unusual views, and statistics that the host updates, match the CPU") {
  on_each_rank({}, [](Runtime& runtime) {
    const auto results_on = [](torch::Device device) {
      const Tensor values = fixed_noise({4, 3}, 1).to(device);
      const Tensor bytes = torch::arange(8, at::kByte).to(device);
      bytes.view(at::kBool).slice(0, 0, 8, 2).fill_(true);
      const Tensor mean = torch::zeros({3}, device);
      at::batch_norm_update_stats(values, mean, torch::ones({3}, device), 0.1);
      return torch::cat(
          {torch::empty({4, 3}).copy_(at::_neg_view(values)).ravel(), bytes.cpu(), mean.cpu()});
    };
    CHECK(results_on(runtime.device()).equal(results_on(torch::kCPU)));
  });
}

// pytest reads what these print.
TEST_CASE("told: an error in work that nothing has read" * doctest::skip()) {
  const Runtime runtime;
  (void)torch::embedding(torch::ones({4, 2}, runtime.device()),
                         torch::tensor({4}).to(runtime.device()));
}

TEST_CASE("told: an operator that the device lacks runs on the host") {
  on_each_rank({}, [](Runtime& runtime) {
    const Tensor values = torch::arange(1.0, 5.0);
    for (int call = 0; call < 3; ++call)
      CHECK((values.to(runtime.device()) + 1).lgamma().cpu().equal((values + 1).lgamma()));
  });
}

TEST_CASE("told: a loop whose shape keeps changing") {
  on_each_rank({}, [](Runtime& runtime) {
    for (std::int64_t length = 2; length < 12; ++length)
      CHECK(torch::ones({3, length}).to(runtime.device()).sum().item<double>() == 3 * length);
  });
}
