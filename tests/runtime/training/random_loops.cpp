// Seeded loops, which must end as the plain one-process loop does, or in an error that names their
// fault. TEST_LOOPS is how many, and TEST_SEED picks others.
#include <torch/nn/utils/clip_grad.h>

#include <random>

#include "tests/runtime/support/scratch.h"
#include "tests/runtime/support/training.h"

namespace {

/// What all ranks do before an update. None of these may raise an error.
enum class Edit : std::uint8_t {
  kNone,
  kScale,
  kReplace,
  kCutRate,
  kToggleFrozen,
  kSkipUpdate,
  kEnd
};

enum class Fault : std::uint8_t {
  kEditOnOneRank,
  kRateOnOneRank,
  kSkipOnOneRank,
  kStockStep,
  kGrow,
  kTieMemory,
  kKeptView,
  kWriteInForward,
  kNone
};

/// By fault: its error must hold one of these.
const std::vector<std::vector<std::string>> kNamed = {
    {R"("last.bias")"},
    {"the learning rate differs"},
    {"optimizer.step()"},
    {"call step() on the"},
    {R"("rows" was Float[3, 2])"},
    {R"("first.bias" was given the memory of "extra.bias")"},
    {R"(a view of the parameter "first.weight")"},
    {R"("rows")"},
    {}};

struct Recipe {
  static constexpr std::size_t kUpdates = 7;

  explicit Recipe(std::uint64_t seed) : random(seed) {
    // In a plain loop too, such a model's result depends on how its batches are cut.
    if (fault == Fault::kWriteInForward) accumulation = 1;
    for (std::size_t index = 0; index < kUpdates; ++index) {
      edits.push_back(below(2) == 0 ? Edit::kNone
                                    : static_cast<Edit>(below(static_cast<int>(Edit::kEnd))));
      uses_extra.push_back(below(2) == 0);
    }
  }
  int below(int end) { return static_cast<int>(random() % end); }

  std::mt19937_64 random;
  std::string sharding = kShardings[below(5)];
  int accumulation = 1 + below(3);
  double bucket_cap_mb = below(2);
  int optimizer = below(3);
  int clipping = below(4);
  bool is_tied = below(2) == 0;
  bool has_schedule = below(2) == 0;
  std::int64_t samples = 3 + below(20);
  std::int64_t batch_size = 2 + below(11);
  Fault fault =
      below(2) == 0 ? Fault::kNone : static_cast<Fault>(below(static_cast<int>(Fault::kNone)));
  std::size_t fault_at = below(kUpdates);
  std::vector<Edit> edits;
  std::vector<bool> uses_extra;
};

struct Varied : Mlp {
  Varied(const Recipe& recipe, torch::Device device) : Mlp(device), fault(recipe.fault) {
    second = register_module("second", nn::Linear(6, 6));
    second->to(device);
    for (const Tensor& own : second->parameters())
      own.set_data(pattern(own.sizes(), 2).to(device) / 2);
    if (recipe.is_tied) second->weight = register_parameter("tied", extra->weight);
    rows = register_parameter("rows", pattern({3, 2}, 3).to(device));
    if (fault == Fault::kKeptView) view = first->weight.detach().t();
  }
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): libtorch's is not virtual
  Tensor forward(const Tensor& x, bool with_extra) {
    if (fault == Fault::kWriteInForward) rows.detach()[0].clamp_max_(x.sum());
    Tensor hidden = first(x).tanh();
    if (view.defined()) hidden = hidden + x.mm(view);
    return last(second(with_extra ? extra(hidden) : hidden).tanh()) + rows.mean(0);
  }
  /// Each once, as libtorch lists a tied weight under both of its names.
  [[nodiscard]] std::vector<Tensor> distinct() const {
    std::vector<Tensor> all = parameters();
    if (second->weight.is_same(extra->weight)) all.erase(all.begin());
    return all;
  }

  Fault fault;
  nn::Linear second = nullptr;
  Tensor rows, view;
};

std::unique_ptr<optim::Optimizer> optimizer_for(const Recipe& recipe, const Varied& net) {
  if (recipe.optimizer == 0)
    return std::make_unique<optim::AdamW>(net.distinct(), optim::AdamWOptions(0.02).eps(1e-2));
  return std::make_unique<optim::SGD>(
      net.distinct(),
      optim::SGDOptions(0.1).weight_decay(0.01).momentum(recipe.optimizer == 1 ? 0.7 : 0));
}

/// The program's own changes, which are the same code in both loops.
void change(const Recipe& recipe, std::size_t update, Varied& net, optim::Optimizer& stock,
            bool is_odd_rank) {
  const Edit edit = recipe.edits[update];
  const Fault fault = update == recipe.fault_at ? recipe.fault : Fault::kNone;
  auto& options = stock.param_groups()[0].options();
  if (edit == Edit::kScale) net.extra->weight.detach().mul_(0.9);
  if (edit == Edit::kReplace) net.last->weight.set_data(net.last->weight.detach().flip(0));
  if (edit == Edit::kCutRate || (fault == Fault::kRateOnOneRank && is_odd_rank))
    options.set_lr(options.get_lr() / (edit == Edit::kCutRate ? 2 : 3));
  if (edit == Edit::kToggleFrozen)
    net.first->weight.set_requires_grad(!net.first->weight.requires_grad());
  if (fault == Fault::kEditOnOneRank && is_odd_rank) net.last->bias.detach().add_(0.5);
  if (fault == Fault::kTieMemory) net.first->bias.set_data(net.extra->bias);
  if (fault != Fault::kGrow) return;
  net.rows.set_data(net.rows.detach().repeat({2, 1}));
  stock.state().erase(net.rows.unsafeGetTensorImpl());
}

void clip_as_libtorch_does(const Recipe& recipe, const Varied& net) {
  if (recipe.clipping == 2) nn::utils::clip_grad_norm_(net.distinct(), 0.5);
  if (recipe.clipping == 3) nn::utils::clip_grad_value_(net.distinct(), 0.05);
}

double factor_after(std::int64_t updates) { return 1 / (1 + 0.2 * static_cast<double>(updates)); }

bool skips(const Recipe& recipe, std::size_t update, bool is_odd_rank) {
  return recipe.edits[update] == Edit::kSkipUpdate ||
         (recipe.fault == Fault::kSkipOnOneRank && update == recipe.fault_at && is_odd_rank);
}

std::vector<Tensor> plain_loop(const Recipe& recipe, const Rows& data, torch::Device device) {
  Varied net(recipe, device);
  const auto stock = optimizer_for(recipe, net);
  const auto inputs = data.inputs.to(device).split(recipe.batch_size);
  const auto targets = data.targets.to(device).split(recipe.batch_size);
  std::int64_t made = 0;
  for (std::size_t update = 0; update < Recipe::kUpdates; ++update) {
    stock->zero_grad();
    change(recipe, update, net, *stock, true);
    const std::size_t batch = update % inputs.size();
    torch::mse_loss(net.forward(inputs[batch], recipe.uses_extra[update]), targets[batch])
        .backward();
    if (recipe.clipping == 1) nn::utils::clip_grad_norm_(net.distinct(), 0.5);
    clip_as_libtorch_does(recipe, net);
    if (skips(recipe, update, true)) continue;
    stock->step();
    auto& options = stock->param_groups()[0].options();
    if (recipe.has_schedule)
      options.set_lr(options.get_lr() * factor_after(made + 1) / factor_after(made));
    ++made;
  }
  return net.parameters();
}

std::vector<Tensor> prepared_loop(const Recipe& recipe, const Rows& data, const fs::path& file) {
  const auto runtime = start(
      sharded(recipe.sharding, {{"ACCUMULATION_STEPS", std::to_string(recipe.accumulation)}}));
  Varied net(recipe, runtime->device());
  const auto stock = optimizer_for(recipe, net);
  const auto model = runtime->prepare(net, {.bucket_cap_mb = recipe.bucket_cap_mb});
  const auto optimizer = runtime->prepare(*stock);
  const auto loader =
      runtime->prepare(data, {.global_batch_size = recipe.batch_size, .shuffle = false});
  if (recipe.has_schedule) optimizer.set_schedule(factor_after);
  for (std::size_t update = 0; update < Recipe::kUpdates; ++update) {
    optimizer.zero_grad();
    if (recipe.edits[update] != Edit::kNone || update == recipe.fault_at) {
      const auto whole = model.whole_parameters();
      change(recipe, update, net, *stock, is_last(*runtime));
    }
    for (bool is_due = false; !is_due;) {
      const auto& batch = loader.next();
      runtime->backward(
          torch::mse_loss(model(batch.data, recipe.uses_extra[update]), batch.target));
      is_due = optimizer.update_is_due();
      if (recipe.clipping == 1) optimizer.clip_grad_norm(0.5);
      clip_as_libtorch_does(recipe, net);
      if (skips(recipe, update, is_last(*runtime))) continue;
      recipe.fault == Fault::kStockStep ? void(stock->step()) : optimizer.step();
    }
  }
  model.save(file);
  return weights_of(model);
}

std::uint64_t number_in(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text == nullptr ? otherwise : std::stoull(text);
}

}  // namespace

TEST_SUITE_BEGIN("random_loops");

TEST_CASE("a seeded loop ends in the plain result, or in an error that names its fault") {
  const Scratch scratch;
  const std::uint64_t loops = number_in("TEST_LOOPS", 15);
  std::uint64_t errors = 0;
  for (std::uint64_t loop = 0; loop < loops; ++loop) {
    const std::uint64_t seed = (number_in("TEST_SEED", 0) * 10 + world_size()) * 100'000 + loop;
    const Recipe recipe(seed);
    INFO("seed ", seed, ", ", recipe.sharding, ", fault ", static_cast<int>(recipe.fault));
    const Rows data(pattern({recipe.samples, 4}), pattern({recipe.samples, 2}, 1));
    std::vector<Tensor> weights;
    const std::string error = error_of(
        [&] { weights = prepared_loop(recipe, data, scratch.path / "model.safetensors"); });
    const auto errors_by_rank = scratch.runtime->all_gather(error);
    if (error == "no error") {
      CHECK(distance(weights, plain_loop(recipe, data, scratch.runtime->device())) < 1e-4);
    } else {
      ++errors;
      // A rank with a filler may only hear that another has failed.
      std::string all;
      for (const std::string& each : errors_by_rank) all += each;
      const auto is_said = [&](const std::string& words) {
        return all.find(words) != std::string::npos;
      };
      CHECK_MESSAGE(std::ranges::any_of(kNamed[static_cast<int>(recipe.fault)], is_said), error);
    }
  }
  scratch.runtime->print(loops - errors, " loops gave the plain result, and ", errors, " an error");
}

TEST_SUITE_END();
