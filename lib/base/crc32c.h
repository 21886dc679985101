#pragma once

#include <cstddef>
#include <cstdint>

namespace xlaunch {

/// The Castagnoli checksum. To go on from earlier bytes, pass their checksum.
std::uint32_t crc32c(const void* data, std::size_t bytes, std::uint32_t so_far = 0);

}  // namespace xlaunch
