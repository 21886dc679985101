#include "runtime/precision/autocast.h"

#include <ATen/autocast_mode.h>

namespace xlaunch::detail {
namespace {

void apply(const AutocastState& state, bool cache) {
  at::autocast::set_autocast_enabled(state.device, state.is_on);
  at::autocast::set_autocast_dtype(state.device, state.type);
  at::autocast::set_autocast_cache_enabled(cache);
}

}  // namespace

AutocastState AutocastState::current(c10::Device id) {
  const c10::DeviceType device = id.type();
  return {device, at::autocast::is_autocast_enabled(device),
          at::autocast::get_autocast_dtype(device)};
}

AutocastState AutocastState::for_precision(const std::string& precision, c10::Device id) {
  return {id.type(), precision != "fp32", precision == "fp16" ? c10::kHalf : c10::kBFloat16};
}

Scope AutocastState::enter() const {
  return is_on ? impose() : Scope([] {});
}

Scope AutocastState::impose() const {
  const AutocastState outer = current(device);
  const bool cached = at::autocast::is_autocast_cache_enabled();
  apply(*this, false);
  return Scope([outer, cached] { apply(outer, cached); });
}

}  // namespace xlaunch::detail
