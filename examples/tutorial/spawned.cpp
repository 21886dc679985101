// The loop of prepared.cpp, on two processes that it starts itself.
#include <xlaunch/xlaunch.h>

#include "examples/tutorial/spirals.h"

int main() {
  xlaunch::spawn(2);
  xlaunch::Runtime runtime;
  Net net;
  torch::optim::AdamW adamw(net->parameters(), 1e-2);
  auto [model, optimizer, loader] =
      runtime.prepare(net, adamw, Spirals(4096), {.global_batch_size = 64});
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (auto& batch : *loader) {
      optimizer.zero_grad();
      auto loss = torch::cross_entropy_loss(model(batch.data), batch.target);
      runtime.backward(loss);
      optimizer.step();
    }
  }
  print_test_loss(model);
}
