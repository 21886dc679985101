#include <cmath>

#include "runtime/device/xla/operators/nn/common.h"

// Every rate is a number, and none is tested for 0, so that a schedule compiles nothing.
namespace xlaunch::detail::xla::nn {
namespace {

using Tensors = std::vector<at::Tensor>;

/// What the optimizers share: they start with the parameters and their gradients, and end with
/// `grad_scale` and `found_inf`.
class Update {
 public:
  Update(const Call& call, bool maximizes)
      : parameters_(call[0].toTensorVector()),
        gradients_(one_for_each(call[1])),
        maximizes_(maximizes) {
    for (const at::Tensor& parameter : parameters_)
      type_ = c10::promoteTypes(type_, parameter.scalar_type());
    if (call.has(call.size() - 2)) scale_ = reshape(call.value(call.size() - 2, type_), {});
    if (call.has(call.size() - 1))
      skips_ = is_equal(reshape(call.value(call.size() - 1, type_), {}), constant(1, type_));
  }

  const Tensors& parameters() const { return parameters_; }
  Value rate(double value) const { return number(value, type_); }
  Value load(const at::Tensor& tensor) const { return convert(read(tensor), type_); }

  void store(const at::Tensor& tensor, const Value& value) const {
    write(tensor, skips_ ? select(skips_, load(tensor), value) : value);
  }

  Tensors one_for_each(const c10::IValue& list) const {
    Tensors tensors = list.toTensorVector();
    TORCH_CHECK(tensors.size() == parameters_.size(), "a fused optimizer got ", parameters_.size(),
                " parameters, and a list of ", tensors.size(), " tensors to go with them");
    return tensors;
  }

  Tensors state(const c10::IValue& list) const {
    Tensors tensors = one_for_each(list);
    for (const at::Tensor& tensor : tensors) materialize(tensor);
    return tensors;
  }

  Value gradient(std::size_t index) const {
    Value grad = load(gradients_[index]);
    if (scale_) {
      grad = grad / scale_;
      store(gradients_[index], grad);
    }
    return maximizes_ ? -grad : grad;
  }

 private:
  Tensors parameters_;
  Tensors gradients_;
  bool maximizes_;
  Type type_ = at::kFloat;
  Value scale_;
  Value skips_;
};

Results adam(const Call& call, bool decouples_decay) {
  const Update update(call, call[12].toBool());
  const bool is_amsgrad = call[11].toBool();
  const Tensors means = update.state(call[2]);
  const Tensors squares = update.state(call[3]);
  const Tensors largest_squares = is_amsgrad ? update.state(call[4]) : Tensors();
  const Tensors steps = update.one_for_each(call[5]);
  const double lr = call[6].toDouble();
  const double beta1 = call[7].toDouble();
  const double beta2 = call[8].toDouble();
  const double weight_decay = call[9].toDouble();
  const Value decay = update.rate(decouples_decay ? 1 - lr * weight_decay : weight_decay);
  const Value mean_kept = update.rate(beta1);
  const Value mean_added = update.rate(1 - beta1);
  const Value square_kept = update.rate(beta2);
  const Value square_added = update.rate(1 - beta2);
  const Value epsilon = update.rate(call[10].toDouble());

  Value step_size;
  Value root_correction;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (index == 0 || !steps[index].is_same(steps[index - 1])) {
      const Value step = reshape(update.load(steps[index]), {});
      // 1 - beta ** step, which would lose most of its digits in fp32 if it were computed so.
      const auto correction = [&](double beta) {
        return -unary(Op::kExponentialMinusOne, step * update.rate(std::log(beta)));
      };
      step_size = update.rate(lr) / correction(beta1);
      root_correction = unary(Op::kRsqrt, correction(beta2));
    }
    Value parameter = update.load(update.parameters()[index]);
    Value grad = update.gradient(index);
    if (decouples_decay) {
      parameter = parameter * decay;
    } else {
      grad = grad + parameter * decay;
    }
    const Value mean = update.load(means[index]) * mean_kept + grad * mean_added;
    Value square = update.load(squares[index]) * square_kept + grad * grad * square_added;
    update.store(means[index], mean);
    update.store(squares[index], square);
    if (is_amsgrad) {
      square = binary(Op::kMaximum, square, update.load(largest_squares[index]));
      update.store(largest_squares[index], square);
    }
    const Value deviation = unary(Op::kSqrt, square) * root_correction + epsilon;
    update.store(update.parameters()[index], parameter - mean * step_size / deviation);
  }
  return {};
}

Results sgd(const Call& call) {
  const Update update(call, call[8].toBool());
  const Tensors velocities = call[2].toListRef().empty() ? Tensors() : update.state(call[2]);
  const Value decay = update.rate(call[3].toDouble());
  const Value momentum = update.rate(call[4].toDouble());
  const Value lr = update.rate(call[5].toDouble());
  const Value added = update.rate(1 - call[6].toDouble());
  const bool is_nesterov = call[7].toBool();
  const Value is_first = call.value(9, at::kBool);
  for (std::size_t index = 0; index < update.parameters().size(); ++index) {
    const Value parameter = update.load(update.parameters()[index]);
    Value grad = update.gradient(index) + parameter * decay;
    if (!velocities.empty()) {
      const Value velocity =
          select(is_first, grad, update.load(velocities[index]) * momentum + grad * added);
      update.store(velocities[index], velocity);
      grad = is_nesterov ? grad + velocity * momentum : velocity;
    }
    update.store(update.parameters()[index], parameter - grad * lr);
  }
  return {};
}

}  // namespace

void add_optimizers(Lowerings& table) {
  table.emplace_back("_fused_adam_", [](const Call& call) { return adam(call, false); });
  table.emplace_back("_fused_adamw_", [](const Call& call) { return adam(call, true); });
  table.emplace_back("_fused_sgd_", sgd);
}

}  // namespace xlaunch::detail::xla::nn
