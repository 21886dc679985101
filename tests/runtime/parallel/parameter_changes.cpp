// Parameters, buffers and gradients that change behind the runtime's back.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/utils/clip_grad.h>

#include "tests/runtime/support/scratch.h"
#include "tests/runtime/support/training.h"

namespace {

struct Autoencoder : nn::Module {
  explicit Autoencoder(torch::Device device) {
    to(device);
    decoder = encoder->weight.t();
  }
  Tensor forward(const Tensor& x) { return torch::linear(encoder(x), decoder); }
  nn::Linear encoder = register_module("encoder", nn::Linear(4, 3));
  Tensor decoder;
};

/// A constant made by expand(), and a table that grows to the longest input so far.
struct Positions : Mlp {
  using Mlp::Mlp;
  Tensor forward(const Tensor& x) {
    if (table.size(0) < x.size(0))
      table.set_data(torch::arange(x.size(0), x.options()).unsqueeze(1));
    return Mlp::forward(x + table.narrow(0, 0, x.size(0)) * scale[0]);
  }
  Tensor table = register_buffer("table", torch::zeros({1, 1}, last->bias.device()));
  Tensor scale =
      register_buffer("scale", torch::full({1}, 0.1, last->bias.device()).expand({3, 4}));
};

std::unique_ptr<optim::Optimizer> stock_optimizer(int kind, const std::vector<Tensor>& parameters) {
  if (kind == 3)
    return std::make_unique<optim::AdamW>(parameters, optim::AdamWOptions(0.01).eps(1e-3));
  return std::make_unique<optim::SGD>(
      parameters,
      optim::SGDOptions(0.1).weight_decay(kind == 1 ? 0.1 : 0).momentum(kind == 2 ? 0.5 : 0));
}

void double_the_outputs(Mlp& net) {
  for (const Tensor& old : net.last->parameters())
    old.set_data(torch::cat({old.detach(), old.detach() / 2}));
}

}  // namespace

TEST_SUITE_BEGIN("drift");

TEST_CASE("a loop that steps the stock optimizer has the plain result, or is refused at once") {
  const std::vector<std::pair<Settings, std::string>> cases = {
      {{}, "no error"},
      {sharded("zero3"), "no error"},
      {sharded("zero1"), world_size() > 1 ? "other ranks' parts" : "no error"},
      {sharded("zero2"), world_size() > 1 ? "other ranks' parts" : "no error"},
      {{{"MAX_GRAD_NORM", "1"}}, "leaves out the clipping"},
      {{{"PRECISION", "fp16"}}, "fp16 overflow"},
      {sharded("ddp", {{"ACCUMULATION_STEPS", "2"}}), "call step() on the"},
      {sharded("zero1", {{"ACCUMULATION_STEPS", "2"}}), "call step() on the"},
      {sharded("zero3", {{"ACCUMULATION_STEPS", "2"}}), "call step() on the"}};
  for (std::size_t index = 0; index < 4 * cases.size(); ++index) {
    CAPTURE(index);
    const Settings& settings = cases[index / 4].first;
    const std::string& expected = cases[index / 4].second;
    int steps = 0;
    const std::string error = error_of([&] {
      const auto runtime = start(settings);
      Mlp net;
      Mlp twin(runtime->device());
      const auto model = runtime->prepare(net);
      const auto stock = stock_optimizer(static_cast<int>(index % 4), net.parameters());
      const auto plain = stock_optimizer(static_cast<int>(index % 4), twin.parameters());
      const auto optimizer = runtime->prepare(*stock);
      for (; steps < 3; ++steps) {
        runtime->backward(model(input_of(*runtime, runtime->rank())).square().mean());
        twin.forward(all_inputs(*runtime)).square().mean().backward();
        for (const auto* each : {&stock, &plain}) {
          (*each)->step();
          (*each)->zero_grad();
        }
      }
      CHECK(distance(weights_of(model), twin.parameters()) < kRounding);
    });
    CHECK_HAS(error, expected);
    if (expected == "no error") continue;
    CHECK_HAS(error, R"("first.weight")");
    CHECK(steps <= 1);
  }
}

TEST_CASE("a stock step is refused where a schedule or a checkpoint would never come") {
  const Scratch scratch;
  Bench bench({});
  auto checkpoints = bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer);
  bench.runtime->backward(bench.loss());
  bench.sgd.step();
  CHECK_ERROR(checkpoints.save_if_due(), "makes a checkpoint due");
  Bench scheduled({});
  scheduled.optimizer.set_schedule(xlaunch::warmup_schedule(2));
  scheduled.runtime->backward(scheduled.loss());
  CHECK_ERROR(scheduled.sgd.step(), "leaves out the schedule");
}

TEST_CASE("a step by hand between two backward passes is not taken for the stock optimizer's") {
  Bench bench(Settings{{"MAX_GRAD_NORM", "100"}});
  bench.runtime->backward(bench.loss());
  bench.twin.forward(all_inputs(*bench.runtime)).square().mean().backward();
  for (Mlp* net : {&bench.net, &bench.twin})
    net->last->bias.data().add_(net->last->bias.grad(), 0.3);
  bench.optimizer.zero_grad();
  update(bench);
  plain_update(bench);
  CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < kRounding);
}

TEST_CASE("stock clipping of the model's parameters gives the plain result") {
  for (const auto& sharding : kShardings) {
    for (const int batches : {1, 2}) {
      for (const double order : {0.0, 1.0, 2.0, HUGE_VAL}) {
        INFO(sharding, ", accumulating ", batches, ", order ", order);
        const auto clip = [&](const Mlp& net) {
          if (order > 0) return nn::utils::clip_grad_norm_(net.parameters(), 0.01, order);
          nn::utils::clip_grad_value_(net.parameters(), 0.01);
          return 0.0;
        };
        Bench bench(sharded(sharding, {{"ACCUMULATION_STEPS", std::to_string(batches)}}));
        double norm = 0;
        for (int batch = 0; batch < batches; ++batch) {
          bench.runtime->backward(bench.loss(batch));
          norm = clip(bench.net);
          bench.optimizer.step();
          (bench.twin.forward(all_inputs(*bench.runtime, batch)).square().mean() / batches)
              .backward();
        }
        CHECK(std::abs(norm - clip(bench.twin)) < kRounding);
        optim::SGD(bench.twin.parameters(), 0.1).step();
        CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < 1e-6);
      }
    }
  }
}

TEST_CASE("stock clipping of a sharded optimizer's pieces is refused, and a global one is not") {
  if (world_size() == 1) return;
  for (const std::string sharding : {"zero1", "zero2", "zero3"}) {
    CAPTURE(sharding);
    Bench bench(sharded(sharding));
    const auto& pieces = bench.sgd.param_groups()[0].params();
    bench.runtime->backward(bench.loss(0, true));
    CHECK_ERROR(nn::utils::clip_grad_norm_(pieces, 9), R"(piece of "first.weight")");
    double square = 0;
    for (const Tensor& piece : pieces) square += piece.grad().norm().square().item<double>();
    const double norm = std::sqrt(bench.runtime->all_reduce(square));
    for (const Tensor& piece : pieces) piece.grad().mul_(1 / norm);
    CHECK(bench.optimizer.clip_grad_norm(9).item<double>() == doctest::Approx(1));
  }
}

TEST_CASE("a parameter that grows or changes its type is followed under ddp, and else refused") {
  for (const auto& sharding : kShardings) {
    for (const bool grows : {true, false}) {
      INFO(sharding, ", grows: ", grows);
      const std::string error = error_of([&] {
        Bench bench(sharded(sharding));
        update(bench);
        plain_update(bench);
        for (Mlp* net : {&bench.net, &bench.twin}) {
          const auto whole = bench.model.whole_parameters();
          grows ? double_the_outputs(*net) : net->to(at::kDouble);
        }
        const auto type = grows ? at::kFloat : at::kDouble;
        bench.runtime->backward(
            bench.model(input_of(*bench.runtime, bench.runtime->rank()).to(type)).square().mean());
        bench.optimizer.step();
        bench.twin.zero_grad();
        bench.twin.forward(all_inputs(*bench.runtime).to(type)).square().mean().backward();
        optim::SGD(bench.twin.parameters(), 0.1).step();
        CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < kRounding);
      });
      CHECK_HAS(error, sharding == "ddp" ? "no error" : R"(.weight" was Float[)");
    }
  }
}

TEST_CASE("an embedding that outgrows its optimizer's state is refused") {
  const auto runtime = start();
  const auto model = runtime->prepare(nn::Embedding(16, 4));
  optim::AdamW adamw(model->parameters());
  const auto optimizer = runtime->prepare(adamw);
  const Tensor rows = torch::tensor({1}, runtime->device());
  runtime->backward(model(rows).sum());
  optimizer.step();
  model->weight.set_data(torch::ones({20, 4}, runtime->device()));
  runtime->backward(model(rows).sum());
  CHECK_ERROR(optimizer.step(), R"("weight" is now Float[20, 4], but the optimizer's state)");
}

TEST_CASE("a view from before prepare works under ddp, and is otherwise named") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const auto runtime = start(sharded(sharding));
    Autoencoder net(runtime->device());
    const auto model = runtime->prepare(net);
    optim::SGD sgd(net.parameters(), 0.1);
    const auto optimizer = runtime->prepare(sgd);
    runtime->backward(model(input_of(*runtime, 0)).mean());
    optimizer.step();
    if (sharding == "ddp") {
      CHECK(distance(net.decoder.t(), net.encoder->weight) == 0);
    } else {
      CHECK_ERROR(model(input_of(*runtime, 0)), R"(a view of the parameter "encoder.weight")");
    }
  }
}

TEST_CASE("such a view is also named after a change by hand, or a step of the stock optimizer") {
  for (const std::string sharding : {"zero1", "zero3"}) {
    CAPTURE(sharding);
    const auto runtime = start(sharded(sharding));
    Autoencoder net(runtime->device());
    const auto model = runtime->prepare(net);
    optim::SGD sgd(net.parameters(), 0.1);
    const auto optimizer = runtime->prepare(sgd);
    runtime->backward(model(input_of(*runtime, 0)).mean());
    sharding == "zero3" ? void(sgd.step()) : void(net.encoder->weight.detach().mul_(2));
    CHECK_ERROR(model(input_of(*runtime, 0)), R"(a view of the parameter "encoder.weight")");
  }
}

TEST_CASE("reading a sharded gradient by hand is warned of") {
  const Bench bench(sharded("zero1"));
  bench.runtime->backward(bench.loss());
  CHECK_HAS(warnings_of(*bench.runtime, [&] { (void)bench.net.last->bias.grad().square(); }),
            "use model.gradient()");
}

TEST_CASE("parameters that come to share memory are refused where sharding would part them") {
  const auto runtime = start(sharded("zero1"));
  nn::Module halves;
  const Tensor memory = torch::ones({12}, runtime->device());
  halves.register_parameter("left", memory.narrow(0, 0, 8).detach());
  halves.register_parameter("right", memory.narrow(0, 4, 8).detach());
  CHECK_ERROR(runtime->prepare(halves), R"("left" and "right" are two tensors over the same)");
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const std::string error = error_of([&] {
      Bench bench(sharded(sharding));
      for (Mlp* net : {&bench.net, &bench.twin}) {
        const auto whole = bench.model.whole_parameters();
        net->first->bias.set_data(net->extra->bias);
      }
      update(bench);
      plain_update(bench);
      CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < kRounding);
    });
    CHECK_HAS(error, sharding == "ddp" ? "no error"
                                       : R"("first.bias" was given the memory of "extra.bias")");
  }
}

TEST_CASE("a weight that is listed twice is stepped twice, as by libtorch, with a warning") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const auto runtime = start(sharded(sharding));
    Mlp net;
    const auto model = runtime->prepare(net);
    const auto before = weights_of(model);
    optim::SGD sgd({net.last->bias, net.last->bias}, 0.1);
    const std::string said = warnings_of(*runtime, [&] {
      const auto optimizer = runtime->prepare(sgd);
      optimizer.backward(model(input_of(*runtime, 0)).sum());
      optimizer.step();
    });
    CHECK_HAS(said, R"("last.bias" is in an optimizer's list twice)");
    CHECK(distance(weights_of(model).back(), before.back() - 2 * 0.1 * 3) < kRounding);
  }
}

TEST_CASE("buffers that are expanded, or grow differently on each rank, train and resume") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const Scratch scratch;
    Positions twin(scratch.runtime->device());
    for (int leg = 0; leg < 2; ++leg) {
      const auto runtime = start(sharded(sharding));
      Positions net(runtime->device());
      optim::SGD sgd(net.parameters(), 0.1);
      const auto model = runtime->prepare(net);
      const auto optimizer = runtime->prepare(sgd);
      auto checkpoints = runtime->checkpoints(scratch.path, model, optimizer);
      CHECK(checkpoints.resume() == (leg == 1));
      for (const int by_rank : {0, 1}) {
        const auto rows = [&](int rank) {
          return pattern({3 + by_rank * rank, 4}).to(runtime->device());
        };
        runtime->backward(model(rows(runtime->rank())).square().mean());
        optimizer.step();
        twin.zero_grad();
        for (int rank = 0; rank < runtime->size(); ++rank)
          (twin.forward(rows(rank)).square().mean() / runtime->size()).backward();
        optim::SGD(twin.parameters(), 0.1).step();
      }
      checkpoints.save();
      CHECK(distance(weights_of(model), twin.parameters()) < kRounding);
    }
  }
}

TEST_CASE("a forward pass that misses autocast is told so once") {
  for (const bool misses : {true, false}) {
    Bench bench(Settings{{"PRECISION", "bf16"}});
    const std::string said = warnings_of(*bench.runtime, [&] {
      for (int step = 0; step < 3; ++step) {
        const Tensor x = input_of(*bench.runtime, 0);
        bench.runtime->backward((misses ? bench.model->forward(x) : bench.model(x)).mean());
        bench.optimizer.step();
      }
    });
    CHECK(said ==
          (misses ? "xlaunch: the forward pass through \"first.weight\" ran in fp32, not bf16; "
                    "call model(x) in place of model->forward(x), or hold model.scope()\n"
                  : ""));
  }
}

TEST_SUITE_END();
