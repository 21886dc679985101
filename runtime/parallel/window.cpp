#include "runtime/parallel/window.h"

#include "runtime/parallel/bucket_gradients.h"

namespace xlaunch::detail {

void Window::clear() {
  for (Parameter* parameter : parameters) parameter->bucket->gradients().drop(*parameter);
  forget_counts();
}

void Window::forget_counts() {
  is_spent = false;
  was_reached = false;
  is_counted.reset();
  divisor = 0;
  count = 0;
  missed_count = 0;
}

void Window::note_backward(std::optional<double> loss_count, bool reaches, bool is_ours) {
  if (reaches || is_ours) {
    count += loss_count.value_or(0);
    missed_count = 0;
  } else if (!was_reached) {
    missed_count = loss_count.value_or(0);
  }
  if (!reaches) return;
  was_reached = true;
  is_counted = loss_count.has_value();
}

void Window::note_step(bool updated) {
  steps = updated ? 0 : steps + 1;
  is_spent = updated;
  was_reached = false;
  count += std::exchange(missed_count, 0);
}

void Window::set_divisor(double new_divisor) {
  if (divisor != 0 && divisor != new_divisor) {
    for (const Parameter* parameter : parameters) {
      parameter->bucket->gradients().scale(*parameter, divisor / new_divisor);
    }
  }
  divisor = new_divisor;
}

}  // namespace xlaunch::detail
