#pragma once

#include "runtime/device/xla/pjrt/handles.h"

// Client::upload and Client::download.
namespace xlaunch::detail::xla {

std::shared_ptr<Buffer> to_device(const std::shared_ptr<ClientHandle>& client, PJRT_Device* device,
                                  const void* data, c10::ScalarType type, c10::IntArrayRef shape);
void to_host(const Buffer& buffer, std::span<std::byte> into);

}  // namespace xlaunch::detail::xla
