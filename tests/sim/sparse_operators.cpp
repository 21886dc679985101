#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "tests/sim/operators.h"

namespace sim {
namespace {

void run_sparse_cpu_code(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::SparseCPU, *stack);
}

at::Tensor& add_to_dense(at::Tensor& dense, const at::Tensor& sparse, const at::Scalar& factor) {
  c10::List<std::optional<at::Tensor>> indices;
  for (const at::Tensor& row : sparse._indices().unbind()) indices.push_back(row);
  return dense.index_put_(indices, sparse._values() * factor, /*accumulate=*/true);
}

}  // namespace

void register_sparse_operators(torch::Library& sparse_cuda) {
  // These reach indices and values only through dense operators.
  for (const char* name :
       {"_coalesced_", "_indices", "_nnz", "_sparse_coo_tensor_with_dims",
        "_sparse_coo_tensor_with_dims_and_tensors", "_values", "clone", "copy_",
        "copy_sparse_to_sparse_", "dense_dim", "empty.memory_format", "is_coalesced", "mul.Tensor",
        "mul.out", "resize_as_sparse_", "sparse_dim", "sparse_resize_", "sparse_resize_and_clear_"})
    sparse_cuda.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_sparse_cpu_code>());
  sparse_cuda.impl("add_.Tensor", add_to_dense);
}

}  // namespace sim
