#include <algorithm>

#include "runtime/device/xla/operators/nn/common.h"

// A transposed convolution is the gradient of a plain one with respect to its input, so three
// functions serve both. `dense` is the plain one's input, and `strided` its output.
namespace xlaunch::detail::xla::nn {
namespace {

class Geometry {
 public:
  /// Forward and backward both have these from their fourth argument on.
  Geometry(const Call& call, std::int64_t rank)
      : strides_(for_each_side(call.dims(3), rank)),
        padding_(for_each_side(call.dims(4), rank)),
        dilations_(for_each_side(call.dims(5), rank)),
        output_padding_(for_each_side(call.dims(7), rank)),
        groups_(call[8].toInt()),
        layout_(dimensions_between(0, rank)),
        swapped_(layout_) {
    std::swap(swapped_[0], swapped_[1]);
  }

  Dims output_shape(DimsRef input, DimsRef kernel, bool is_transposed) const {
    Dims shape = {input[0], is_transposed ? kernel[1] * groups_ : kernel[0]};
    for (std::size_t side = 0; side < strides_.size(); ++side) {
      TORCH_CHECK(output_padding_[side] < std::max(strides_[side], dilations_[side]),
                  "output padding must be smaller than either stride or dilation");
      const std::int64_t lost = reach(kernel, side) - 2 * padding_[side];
      shape.push_back(is_transposed ? (input[side + 2] - 1) * strides_[side] + lost +
                                          output_padding_[side] + 1
                                    : (input[side + 2] - lost - 1) / strides_[side] + 1);
      TORCH_CHECK(shape.back() > 0, "Given input size ", input, ", the output size is too small");
    }
    return shape;
  }

  Value to_strided(const Value& dense, const Value& kernel, DimsRef shape) const {
    Dims high = overhang(dense->shape, kernel->shape, shape);
    // Any padding within a stride of that gives this shape, and even padding is the fastest.
    for (std::size_t side = 0; side < high.size(); ++side)
      high[side] = std::clamp(padding_[side], high[side], high[side] + strides_[side] - 1);
    return convolution(
        dense, kernel,
        {{strides_, padding_, high, dilations_}, ones(), groups_, 1, layout_, layout_, layout_});
  }

  Value to_dense(const Value& strided, const Value& kernel, DimsRef shape) const {
    Window window{ones(), {}, overhang(shape, kernel->shape, strided->shape), dilations_};
    for (std::size_t side = 0; side < strides_.size(); ++side) {
      window.low.push_back(reach(kernel->shape, side) - padding_[side]);
      window.high[side] = reach(kernel->shape, side) - window.high[side];
    }
    const Value flipped = reverse(regrouped(kernel), DimsRef(layout_).slice(2));
    return convolution(strided, flipped,
                       {window, strides_, groups_, 1, layout_, swapped_, layout_});
  }

  Value to_kernel(const Value& dense, const Value& strided, DimsRef shape) const {
    const Window window{dilations_, padding_, overhang(dense->shape, shape, strided->shape),
                        strides_};
    return convolution(dense, strided, {window, ones(), 1, groups_, swapped_, swapped_, swapped_});
  }

 private:
  static Dims for_each_side(const Dims& given, std::int64_t rank) {
    TORCH_CHECK(rank > 2 && (given.size() == 1 || std::ssize(given) == rank - 2),
                "a convolution of ", rank, "-D tensors cannot take the sizes ", DimsRef(given));
    return given.size() == 1 ? Dims(rank - 2, given[0]) : given;
  }

  Dims ones() const { return Dims(strides_.size(), 1); }

  /// From a kernel's first tap to its last.
  std::int64_t reach(DimsRef kernel, std::size_t side) const {
    return (kernel[side + 2] - 1) * dilations_[side];
  }

  /// How far the last window goes past the end.
  Dims overhang(DimsRef dense, DimsRef kernel, DimsRef strided) const {
    Dims sizes;
    for (std::size_t side = 0; side < strides_.size(); ++side) {
      sizes.push_back((strided[side + 2] - 1) * strides_[side] + reach(kernel, side) + 1 -
                      padding_[side] - dense[side + 2]);
    }
    return sizes;
  }

  /// Moves the groups from a kernel's first dimension to its second.
  Value regrouped(const Value& kernel) const {
    if (groups_ == 1) return kernel;
    Dims shape = kernel->shape;
    shape[0] /= groups_;
    const Value split = reshape(kernel, {groups_, shape[0], kernel->elements() / kernel->shape[0]});
    shape[1] *= groups_;
    return reshape(transpose(split, {1, 0, 2}), shape);
  }

  Dims strides_;
  Dims padding_;
  Dims dilations_;
  Dims output_padding_;
  std::int64_t groups_;
  Dims layout_;
  Dims swapped_;  // the first two dimensions
};

Results convolve(const Call& call) {
  const at::Tensor& input = call.tensor(0);
  for (const std::size_t index : {1, 2}) {
    TORCH_CHECK(!call.has(index) || call.tensor(index).dtype() == input.dtype(), "Input type (",
                input.dtype(), ") and ", index == 1 ? "weight" : "bias", " type (",
                call.tensor(index).dtype(), ") should be the same");
  }
  const Value x = read(input);
  const Value kernel = call.value(1);
  const bool is_transposed = call[6].toBool();
  const Geometry geometry(call, x->rank());
  const Dims shape = geometry.output_shape(x->shape, kernel->shape, is_transposed);
  Value y =
      is_transposed ? geometry.to_dense(x, kernel, shape) : geometry.to_strided(x, kernel, shape);
  if (call.has(2)) y = y + along(call.value(2), 1, y->rank());
  return {image_result(y, is_channels_last(input) || is_channels_last(call.tensor(1)))};
}

Results convolve_backward(const Call& call) {
  const Value x = call.value(1);
  const Value grad = call.value(0, x->type);
  const Value kernel = call.value(2);
  const bool is_transposed = call[6].toBool();
  const Geometry geometry(call, x->rank());
  const bool has_channels_last =
      is_channels_last(call.tensor(1)) || is_channels_last(call.tensor(2));
  const auto wanted = call[9].toListRef();
  Results results(3);
  if (wanted[0].toBool()) {
    results[0] = image_result(is_transposed ? geometry.to_strided(grad, kernel, x->shape)
                                            : geometry.to_dense(grad, kernel, x->shape),
                              has_channels_last);
  }
  if (wanted[1].toBool()) {
    results[1] = result_like(is_transposed ? geometry.to_kernel(grad, x, kernel->shape)
                                           : geometry.to_kernel(x, grad, kernel->shape),
                             call.tensor(2));
  }
  if (wanted[2].toBool()) {
    results[2] = convert(
        reduce(Op::kAdd, convert(grad, compute_type(x->type)), dimensions_but(1, x->rank())),
        x->type);
  }
  return results;
}

}  // namespace

void add_convolutions(Lowerings& table) {
  table.emplace_back("convolution_overrideable", convolve);
  table.emplace_back("convolution_backward_overrideable", convolve_backward);
}

}  // namespace xlaunch::detail::xla::nn
