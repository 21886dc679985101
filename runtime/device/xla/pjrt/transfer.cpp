#include "runtime/device/xla/pjrt/transfer.h"

#include <algorithm>
#include <numeric>

#include "lib/base/text.h"

namespace xlaunch::detail::xla {
namespace {

PJRT_Buffer_Type buffer_type(c10::ScalarType type) {
  using enum c10::ScalarType;
  // clang-format off
  switch (type) {
    case Bool: return PJRT_Buffer_Type_PRED;
    case Char: return PJRT_Buffer_Type_S8;
    case Short: return PJRT_Buffer_Type_S16;
    case Int: return PJRT_Buffer_Type_S32;
    case Long: return PJRT_Buffer_Type_S64;
    case Byte: return PJRT_Buffer_Type_U8;
    case UInt16: return PJRT_Buffer_Type_U16;
    case UInt32: return PJRT_Buffer_Type_U32;
    case UInt64: return PJRT_Buffer_Type_U64;
    case Half: return PJRT_Buffer_Type_F16;
    case BFloat16: return PJRT_Buffer_Type_BF16;
    case Float: return PJRT_Buffer_Type_F32;
    case Double: return PJRT_Buffer_Type_F64;
    default: throw std::runtime_error(concat("the XLA device has no arrays of type ", type));
  }
  // clang-format on
}

/// The dimensions from the fastest to the slowest, as the device keeps them; a TPU picks the order
/// that pads least. Row-major, if the plugin does not say.
std::vector<std::int64_t> minor_to_major_of(const Buffer& buffer, std::size_t rank) {
  std::vector<std::int64_t> order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  const Plugin& plugin = *buffer.client->plugin;
  if (rank < 2 || plugin.api().PJRT_Buffer_GetMemoryLayout == nullptr) return order;
  auto args = XLAUNCH_PJRT_ARGS(PJRT_Buffer_GetMemoryLayout, .buffer = buffer.handle,
                                .layout = {.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE});
  if (PJRT_Error* error = plugin.api().PJRT_Buffer_GetMemoryLayout(&args)) {
    plugin.discard(error);
  } else if (args.layout.type == PJRT_Buffer_MemoryLayout_Type_Tiled &&
             args.layout.tiled.minor_to_major_size == rank) {
    std::copy_n(args.layout.tiled.minor_to_major, rank, order.begin());
  }
  return order;
}

void copy_to_row_major(std::span<const std::byte> from, c10::IntArrayRef shape,
                       c10::IntArrayRef minor_to_major, std::span<std::byte> into) {
  const std::int64_t element_bytes =
      std::ssize(from) /
      std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
  std::vector<std::int64_t> strides(shape.size());
  for (std::int64_t stride = element_bytes; const std::int64_t dimension : minor_to_major) {
    strides.at(dimension) = stride;
    stride *= shape[dimension];
  }
  std::vector<std::int64_t> index(shape.size());
  std::int64_t offset = 0;
  for (auto next = into.begin(); next != into.end();) {
    next = std::copy_n(from.begin() + offset, element_bytes, next);
    for (std::size_t dimension = shape.size(); dimension-- > 0;) {
      offset += strides[dimension];
      if (++index[dimension] < shape[dimension]) break;
      offset -= strides[dimension] * std::exchange(index[dimension], 0);
    }
  }
}

}  // namespace

std::shared_ptr<Buffer> to_device(const std::shared_ptr<ClientHandle>& client, PJRT_Device* device,
                                  const void* data, c10::ScalarType type, c10::IntArrayRef shape) {
  static constexpr std::max_align_t kNothing{};
  const Plugin& plugin = *client->plugin;
  const auto made = XLAUNCH_PJRT_CALL(
      plugin, PJRT_Client_BufferFromHostBuffer, .client = client->handle,
      .data = data ? data : &kNothing, .type = buffer_type(type), .dims = shape.data(),
      .num_dims = shape.size(),
      .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall, .device = device);
  plugin.destroy(plugin.api().PJRT_Event_Destroy,
                 XLAUNCH_PJRT_ARGS(PJRT_Event_Destroy, .event = made.done_with_host_buffer));
  return std::make_shared<Buffer>(client, made.buffer);
}

void to_host(const Buffer& buffer, std::span<std::byte> into) {
  const Plugin& plugin = *buffer.client->plugin;
  const auto shape = XLAUNCH_PJRT_CALL(plugin, PJRT_Buffer_Dimensions, .buffer = buffer.handle);
  // No tiles, but the device's order, as torch_xla asks for: the CPU plugin, for one, gives that
  // order whichever is asked for.
  const std::vector<std::int64_t> order = minor_to_major_of(buffer, shape.num_dims);
  PJRT_Buffer_MemoryLayout dense{
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = order.data(),
                .minor_to_major_size = order.size()},
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  const auto copy_to = [&](std::span<std::byte> host) {
    return XLAUNCH_PJRT_CALL(plugin, PJRT_Buffer_ToHostBuffer, .src = buffer.handle,
                             .host_layout = &dense, .dst = host.data(), .dst_size = host.size());
  };
  // With no destination it only tells the size.
  if (const std::size_t bytes = copy_to({}).dst_size; bytes != into.size()) {
    throw std::logic_error(concat("an array of ", bytes, " bytes was read as ", into.size()));
  }
  if (into.empty()) {
    const auto ready = XLAUNCH_PJRT_CALL(plugin, PJRT_Buffer_ReadyEvent, .buffer = buffer.handle);
    await_event(plugin, ready.event);
  } else if (std::ranges::is_sorted(order, std::greater{})) {
    await_event(plugin, copy_to(into).event);
  } else {
    std::vector<std::byte> transposed(into.size());
    await_event(plugin, copy_to(transposed).event);
    copy_to_row_major(transposed, {shape.dims, shape.num_dims}, order, into);
  }
}

}  // namespace xlaunch::detail::xla
