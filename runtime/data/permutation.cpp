#include "runtime/data/permutation.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "runtime/device/random.h"

namespace xlaunch::detail {
namespace {

/// A Feistel network. Round by round over all the values, so that they share vector instructions.
#ifdef __x86_64__
[[gnu::target_clones("arch=x86-64-v4", "avx2", "default")]]
#endif
void scramble(std::vector<std::uint64_t>& values, unsigned half_bits, std::uint64_t key) {
  constexpr std::uint64_t kRounds = 8;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    const std::uint64_t round_key = mix_seed({key + round});
    for (std::uint64_t& value : values) {
      const std::uint64_t right = value & mask;
      value =
          (right << half_bits) | ((value >> half_bits) ^ (mix_seed({round_key ^ right}) & mask));
    }
  }
}

}  // namespace

// The network permutes the next power of four; what lands past the end goes round again.
void permute(std::span<std::size_t> positions, std::uint64_t size, std::uint64_t key) {
  const unsigned half_bits = std::max(3U, static_cast<unsigned>(std::bit_width(size - 1) + 1) / 2);
  std::vector<std::uint64_t> values(positions.begin(), positions.end());
  std::vector<std::size_t*> homes(positions.size());
  std::ranges::transform(positions, homes.begin(), [](std::size_t& home) { return &home; });
  while (!values.empty()) {
    scramble(values, half_bits, key);
    std::size_t left = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {  // with no branch to mispredict
      *homes[i] = values[left] = values[i];
      homes[left] = homes[i];
      left += values[left] >= size ? 1 : 0;
    }
    values.resize(left);
  }
}

}  // namespace xlaunch::detail
