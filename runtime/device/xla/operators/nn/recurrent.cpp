#include <array>

#include "runtime/device/xla/operators/nn/common.h"

// What libtorch's LSTM and GRU call after their matrix products, on every device but the CPU. Each
// gives its backward a workspace, whose contents are the device's own affair.
namespace xlaunch::detail::xla::nn {
namespace {

template <std::size_t kCount>
std::array<Value, kCount> columns_of(const Value& x) {
  std::array<Value, kCount> parts;
  const std::int64_t width = x->shape[1] / std::ssize(parts);
  for (std::int64_t part = 0; part < std::ssize(parts); ++part)
    parts[part] = narrow(x, 1, part * width, width);
  return parts;
}

/// The input's (0) or the hidden state's (1), with their bias.
Value biased_gates(const Call& call, std::size_t which, std::int64_t count) {
  const at::Tensor& gates = call.tensor(which);
  const at::Tensor& state = call.tensor(2);
  TORCH_CHECK(state.dim() == 2 && gates.sizes() == DimsRef({state.size(0), count * state.size(1)}),
              "a recurrent cell's gates of size ", gates.sizes(), " do not fit a state of size ",
              state.sizes());
  const Value x = widened(gates);
  return call.has(which + 3) ? x + call.value(which + 3, x->type) : x;
}

Value bias_gradient(const Value& of_gates, const c10::IValue& has_bias, const at::Tensor& like) {
  return has_bias.toBool() ? rounded(reduce(Op::kAdd, of_gates, {0}), like) : Value();
}

Value sigmoid_slope(const Value& y) { return y * (1.0 - y); }
Value tanh_slope(const Value& y) { return 1.0 - y * y; }

Results lstm_cell(const Call& call) {
  const at::Tensor& like = call.tensor(0);
  const auto gates = columns_of<4>(biased_gates(call, 0, 4) + biased_gates(call, 1, 4));
  const Value input = sigmoid(gates[0]);
  const Value forget = sigmoid(gates[1]);
  const Value candidate = unary(Op::kTanh, gates[2]);
  const Value output = sigmoid(gates[3]);
  const Value cell = forget * call.value(2, input->type) + input * candidate;
  return {rounded(output * unary(Op::kTanh, cell), like), rounded(cell, like),
          concatenate({input, forget, candidate, output}, 1)};
}

Results lstm_cell_backward(const Call& call) {
  const at::Tensor& like = call.tensor(3);
  const auto [input, forget, candidate, output] = columns_of<4>(widened(call.tensor(4)));
  const auto given = [&, type = input->type](std::size_t index) {
    return call.has(index) ? call.value(index, type) : constant(0, type);
  };
  const Value squashed = unary(Op::kTanh, given(3));
  const Value of_hidden = given(0);
  const Value of_cell = given(1) + of_hidden * output * tanh_slope(squashed);
  const Value of_gates = concatenate(
      {of_cell * candidate * sigmoid_slope(input), of_cell * given(2) * sigmoid_slope(forget),
       of_cell * input * tanh_slope(candidate), of_hidden * squashed * sigmoid_slope(output)},
      1);
  return {rounded(of_gates, like), rounded(of_cell * forget, call.tensor(2)),
          bias_gradient(of_gates, call[5], like)};
}

Results gru_cell(const Call& call) {
  const auto from_input = columns_of<3>(biased_gates(call, 0, 3));
  const auto from_hidden = columns_of<3>(biased_gates(call, 1, 3));
  const Value reset = sigmoid(from_input[0] + from_hidden[0]);
  const Value update = sigmoid(from_input[1] + from_hidden[1]);
  const Value candidate = unary(Op::kTanh, from_input[2] + reset * from_hidden[2]);
  const Value gap = call.value(2, reset->type) - candidate;
  return {rounded(candidate + update * gap, call.tensor(0)),
          concatenate({reset, update, candidate, gap, from_hidden[2]}, 1)};
}

Results gru_cell_backward(const Call& call) {
  const at::Tensor& like = call.tensor(0);
  const auto [reset, update, candidate, gap, recalled] = columns_of<5>(widened(call.tensor(1)));
  const Value grad = call.value(0, reset->type);
  const Value of_candidate = grad * (1.0 - update) * tanh_slope(candidate);
  const Value of_reset = of_candidate * recalled * sigmoid_slope(reset);
  const Value of_update = grad * gap * sigmoid_slope(update);
  const Value of_input = concatenate({of_reset, of_update, of_candidate}, 1);
  const Value of_hidden = concatenate({of_reset, of_update, of_candidate * reset}, 1);
  return {rounded(of_input, like), rounded(of_hidden, like), rounded(grad * update, like),
          bias_gradient(of_input, call[2], like), bias_gradient(of_hidden, call[2], like)};
}

}  // namespace

void add_recurrent_cells(Lowerings& table) {
  table.emplace_back("_thnn_fused_lstm_cell", lstm_cell);
  table.emplace_back("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  table.emplace_back("_thnn_fused_gru_cell", gru_cell);
  table.emplace_back("_thnn_fused_gru_cell_backward", gru_cell_backward);
}

}  // namespace xlaunch::detail::xla::nn
