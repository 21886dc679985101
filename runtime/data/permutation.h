#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace xlaunch::detail {

/// Replaces each position by what the key's permutation of 0 to `size` - 1 has there.
/// Checkpoints store positions, so the permutation may never change.
void permute(std::span<std::size_t> positions, std::uint64_t size, std::uint64_t key);

}  // namespace xlaunch::detail
