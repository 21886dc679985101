#pragma once

#include <cstddef>
#include <cstdint>

namespace xlaunch::detail::exported {

std::uint32_t zip_crc32(const void* data, std::size_t bytes, std::uint32_t so_far);

}  // namespace xlaunch::detail::exported
