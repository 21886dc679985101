#include "runtime/device/xla/tensors/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

namespace xlaunch::detail::xla {

Value draw_bits(const std::optional<at::Generator>& generator, DimsRef shape) {
  auto* source = at::get_generator_or_default<at::CPUGeneratorImpl>(
      generator, at::globalContext().defaultGenerator(c10::kCPU));
  const std::scoped_lock lock(source->mutex_);
  return random_bits(source->random64(), 0, shape);
}

}  // namespace xlaunch::detail::xla
