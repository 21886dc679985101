#include "runtime/device/xla/operators/nn/common.h"

namespace xlaunch::detail::xla {

void add_nn_lowerings(Lowerings& table) {
  nn::add_activations(table);
  nn::add_convolutions(table);
  nn::add_embeddings(table);
  nn::add_losses(table);
  nn::add_norms(table);
  nn::add_optimizers(table);
  nn::add_pooling(table);
  nn::add_recurrent_cells(table);
  nn::add_resampling(table);
  nn::add_softmax(table);
}

}  // namespace xlaunch::detail::xla
