// faulty_training FAULT [plain]: trains, until the last rank goes wrong in its third update.
// The tests find lines by the comments that start with "at:".
#include <torch/csrc/autograd/autograd.h>
#include <torch/data/datasets/base.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <xlaunch/runtime.h>
#include <xlaunch/spawn.h>

#include <atomic>

namespace {

std::string fault;
std::atomic<bool> is_due = false;
const int* volatile missing_label = nullptr;

bool strikes(std::string_view name) { return is_due && fault == name; }

// NOLINTBEGIN(clang-analyzer-core.NullDereference)
int read_label() {
  return *missing_label;  // at: null
}
// NOLINTEND(clang-analyzer-core.NullDereference)

void give_up() {
  std::abort();  // at: abort
}

void search_for_ever() {
  for (volatile bool is_found = false; !is_found;) continue;  // at: loop
}

torch::Tensor project(const torch::Tensor& rows) {
  return torch::mm(rows, rows.flatten());  // at: throw
}

struct Points : torch::data::datasets::Dataset<Points> {
  torch::data::Example<> get(std::size_t /*index*/) override {
    if (strikes("worker_null")) read_label();                           // at: worker_null
    if (strikes("worker_throw")) throw std::runtime_error("no label");  // at: worker_throw
    if (strikes("worker_loop")) search_for_ever();                      // at: worker_loop
    return {torch::ones(4), torch::ones(1)};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 6000; }
};

void train(xlaunch::Runtime& runtime) {
  torch::nn::Linear net(4, 1);
  torch::optim::SGD sgd(net->parameters(), 0.1);
  auto [model, optimizer, loader] =
      runtime.prepare(net, sgd, Points(), {.global_batch_size = 6, .workers = 1});
  for (const auto& batch : loader) {
    is_due = optimizer.updates() >= 2 && runtime.rank() == runtime.world_size() - 1;
    if (strikes("null")) read_label();          // at: null in train
    if (strikes("abort")) give_up();            // at: abort in train
    if (strikes("loop")) search_for_ever();     // at: loop in train
    if (strikes("throw")) project(batch.data);  // at: throw in train
    const auto output = model(batch.data);
    output.register_hook([](const torch::Tensor& /*gradient*/) {
      if (strikes("hook_null")) read_label();  // at: hook_null
    });
    runtime.backward(torch::mse_loss(output, batch.target));  // at: backward
    optimizer.step();
    optimizer.zero_grad();
  }
}

}  // namespace

int main(int argc, char** argv) {
  fault = argv[1];
  const std::string_view manner = argc > 2 ? argv[2] : "";
  if (manner == "spawn") xlaunch::spawn(2);
  if (manner != "plain") return xlaunch::run(train);
  xlaunch::Runtime runtime;
  train(runtime);
}
