#include "runtime/device/xla/tensors/contents.h"

#include <algorithm>

#include "runtime/device/xla/execution/executor.h"
#include "runtime/device/xla/graph/make_node.h"

namespace xlaunch::detail::xla {
namespace {

std::int64_t width_of(Type type) { return static_cast<std::int64_t>(c10::elementSize(type)); }

bool has_whole_elements(const Segment& segment, Type type) {
  return segment.skipped % width_of(type) == 0 && segment.bytes() % width_of(type) == 0;
}

Segment clip(const Segment& segment, std::int64_t begin, std::int64_t end) {
  Segment part{std::max(begin, segment.begin), std::min(end, segment.end), segment.value};
  part.skipped = segment.skipped + part.begin - segment.begin;
  if (part.is_whole() || !part.value->is_splat() || !has_whole_elements(part, part.value->type))
    return part;
  return {part.begin, part.end, respread(part.value, part.bytes() / width_of(part.value->type))};
}

/// In the value's own type, or else as bytes.
Value elements_of(const Segment& segment) {
  if (segment.is_whole()) return segment.value;
  Value value = segment.value;
  if (!has_whole_elements(segment, value->type)) value = reinterpret(value, c10::kByte);
  std::int64_t row = value->bytes() / value->shape.front();
  if (segment.skipped % row != 0 || segment.bytes() % row != 0) {
    value = reshape(value, value->elements());
    row = width_of(value->type);
  }
  return narrow(value, 0, segment.skipped / row, segment.bytes() / row);
}

}  // namespace

Contents& Contents::of(const at::Tensor& tensor) {
  const c10::Device here(c10::kPrivateUse1, Executor::current().index);
  TORCH_CHECK(tensor.device() == here,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              here, " and ", tensor.device());
  void* context = tensor.storage().data_ptr().get_context();
  TORCH_CHECK(context != nullptr, "this tensor on ", here, " has no memory of the device's");
  return *static_cast<Contents*>(context);
}

std::pair<std::size_t, std::size_t> Contents::overlapping(std::int64_t begin,
                                                          std::int64_t end) const {
  const auto* first = std::ranges::upper_bound(segments_, begin, {}, &Segment::end);
  const auto* last = std::ranges::lower_bound(first, segments_.end(), end, {}, &Segment::begin);
  return {first - segments_.begin(), last - segments_.begin()};
}

Segments Contents::segments(std::int64_t begin, std::int64_t end) const {
  Segments found;
  for (auto [index, last] = overlapping(begin, end); index < last; ++index) {
    const Segment& segment = segments_[index];
    if (begin < segment.begin) found.push_back({begin, segment.begin});
    found.push_back(clip(segment, begin, end));
    begin = found.back().end;
  }
  if (begin < end) found.push_back({begin, end});
  return found;
}

Value Contents::read(std::int64_t begin, std::int64_t end, Type type) const {
  const Segments found = segments(begin, end);
  if (found.size() == 1 && found[0].value && found[0].value->type == type &&
      has_whole_elements(found[0], type))
    return elements_of(found[0]);
  const bool is_aligned = std::ranges::all_of(
      found, [&](const Segment& segment) { return segment.bytes() % width_of(type) == 0; });
  const Type joined = is_aligned ? type : c10::kByte;
  c10::SmallVector<Value, 8> parts;
  for (const Segment& segment : found) {
    parts.push_back(segment.value ? reinterpret(elements_of(segment), joined)
                                  : constant(0, joined, segment.bytes() / width_of(joined)));
  }
  return reinterpret(concatenate(parts, 0), type);
}

void Contents::write(std::int64_t begin, Value value) {
  const std::int64_t end = begin + value->bytes();
  const auto [first, last] = overlapping(begin, end);
  if (last == first + 1 && segments_[first].begin == begin && segments_[first].end == end) {
    const Value old = std::move(segments_[first].value);
    const Node* buffer = old->op == Op::kBuffer ? old.get() : old->replaces;
    if (buffer != nullptr && value->is_pending() && old->type == value->type &&
        old->bytes() == value->bytes()) {
      // In the old shape, so that the next update reads what this one did.
      value = reshape(value, old->shape);
      if (value->is_pending()) value->replaces = buffer;
    }
    segments_[first] = {begin, end, std::move(value)};
    return;
  }
  Segments placed;
  if (first < last && segments_[first].begin < begin)
    placed.push_back(clip(segments_[first], segments_[first].begin, begin));
  placed.push_back({begin, end, std::move(value)});
  if (first < last && segments_[last - 1].end > end)
    placed.push_back(clip(segments_[last - 1], end, segments_[last - 1].end));
  segments_.insert(segments_.erase(segments_.begin() + first, segments_.begin() + last),
                   placed.begin(), placed.end());
}

}  // namespace xlaunch::detail::xla
