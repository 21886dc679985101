// Programs that reach past the prepared objects: the result is the plain one, or a clear error.
#include <torch/csrc/autograd/autograd.h>
#include <torch/serialize.h>

#include <sstream>

#include "tests/runtime/support/training.h"

namespace {

struct Policy : nn::Module {
  [[nodiscard]] Tensor forward(const Tensor& x) const { return spread.expand_as(x); }
  Tensor spread = register_parameter("spread", torch::ones({4}));
  Tensor graph = register_buffer("graph", torch::eye(3).to_sparse());
};

}  // namespace

TEST_SUITE_BEGIN("updates");

TEST_CASE("weights that are swapped out and back in survive") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    Bench bench(sharded(sharding));
    const Tensor weight = bench.net.last->weight;
    {
      const auto whole = bench.model.whole_parameters();
      const Tensor trained = weight.data();
      weight.set_data(torch::zeros_like(trained));
      CHECK(distance(bench.model(input_of(*bench.runtime, 0))[0], bench.twin.last->bias) == 0);
      weight.set_data(trained);
    }
    bench.runtime->backward(bench.loss());
    bench.optimizer.step();
    bench.twin.forward(all_inputs(*bench.runtime)).square().mean().backward();
    optim::SGD(bench.twin.parameters(), 0.1).step();
    CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < kRounding);
  }
}

TEST_CASE("a stock zero_grad drops what is held") {
  for (const auto& sharding : kShardings) {
    for (const bool to_none : {true, false}) {
      INFO(sharding, ", to none: ", to_none);
      Bench bench(sharded(sharding));
      bench.runtime->backward(bench.loss(1));
      bench.sgd.zero_grad(to_none);
      bench.runtime->backward(bench.loss());
      bench.twin.forward(all_inputs(*bench.runtime)).square().mean().backward();
      CHECK(bench.gradient_error() < kRounding);
    }
  }
}

TEST_CASE("gradients and state set by hand are refused where an update would not follow them") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    Bench bench(sharded(sharding));
    bench.net.last->bias.mutable_grad() = torch::ones({2}, bench.runtime->device());
    CHECK_ERROR(bench.optimizer.step(), R"("last.bias" was set by the program)");
    bench.optimizer.zero_grad();
    CHECK_ERROR(bench.runtime->backward(bench.loss().detach()), "the loss has no gradient");
    if (sharding == "ddp") continue;
    bench.runtime->backward(bench.loss());
    bench.net.zero_grad(false);
    CHECK_ERROR(bench.optimizer.step(), "cannot be changed through .grad()");
  }
  const auto runtime = start(sharded("zero1"));
  const auto model = runtime->prepare(nn::Linear(4, 64));
  optim::AdamW adamw(model->parameters());
  const auto optimizer = runtime->prepare(adamw);
  runtime->backward(model(input_of(*runtime, 0)).mean());
  optimizer.step();
  std::stringstream file;
  CHECK_ERROR(torch::save(adamw, file), "use runtime.checkpoints()");
  const nn::Linear other(4, 64);
  optim::AdamW whole(other->parameters());
  other.ptr()->forward(pattern({4})).sum().backward();
  whole.step();
  torch::save(whole, file);
  torch::load(adamw, file);
  CHECK_ERROR(optimizer.step(), "state of a sharded optimizer was replaced");
}

TEST_CASE("an unfinished gradient is NaN, and cannot be changed") {
  for (const bool as_view : {true, false}) {
    CAPTURE(as_view);
    Bench bench(Settings{{"ACCUMULATION_STEPS", "2"},
                         {"GRADIENT_AS_BUCKET_VIEW", as_view ? "true" : "false"}});
    bench.runtime->backward(bench.loss());
    CHECK(bench.net.last->bias.grad().isnan().all().item<bool>());
    CHECK_ERROR(bench.net.last->bias.grad().mul_(2), R"("last.bias" is sharded or unfinished)");
    bench.net.zero_grad(false);
    CHECK_ERROR(bench.runtime->backward(bench.loss()), "cannot be changed through .grad()");
  }
}

TEST_CASE("a view of a sharded parameter can be a model's output, beside a sparse buffer") {
  const auto runtime = start(sharded("zero3"));
  CHECK(runtime->prepare(std::make_shared<Policy>())(input_of(*runtime, 0)).sum().item<int>() ==
        12);
}

TEST_CASE("what a gather cannot differentiate is refused") {
  const Bench bench({});
  const auto loss = [&] { return bench.runtime->all_gather_with_grad(bench.loss()).sum(); };
  CHECK_ERROR(torch::autograd::grad({loss()}, {bench.net.last->bias}, {}, true, true),
              "gradients of gradients");
  CHECK_ERROR(bench.runtime->backward(loss(), 0), "a count of 0 would discard");
}

TEST_CASE("fp16 gives up when no scale helps") {
  const Bench bench(Settings{{"PRECISION", "fp16"}});
  const auto train = [&] {
    while (bench.optimizer.skipped_updates() < 100) {
      bench.runtime->backward(bench.loss() * NAN);
      bench.optimizer.step();
    }
  };
  CHECK_ERROR(train(), "smallest fp16 loss scale");
}

TEST_SUITE_END();
