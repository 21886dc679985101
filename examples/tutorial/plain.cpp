// The tutorial's starting point: a libtorch loop in one process.
#include <torch/data/dataloader.h>
#include <torch/data/datasets/map.h>
#include <torch/data/transforms/stack.h>

#include "examples/tutorial/spirals.h"

using torch::data::make_data_loader;

int main() {
  Net model;
  torch::optim::AdamW optimizer(model->parameters(), 1e-2);
  auto loader = make_data_loader(Spirals(4096).map(torch::data::transforms::Stack()), 64);
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (auto& batch : *loader) {
      optimizer.zero_grad();
      auto loss = torch::cross_entropy_loss(model(batch.data), batch.target);
      loss.backward();
      optimizer.step();
    }
  }
  print_test_loss(model);
}
