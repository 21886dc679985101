#include "lib/base/crc32c.h"

#include <array>
#include <cstring>

namespace xlaunch {
namespace {

constexpr auto kTable = [] {
  constexpr std::uint32_t kPolynomial = 0x82f63b78;
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * kPolynomial);
    table[byte] = crc;
  }
  return table;
}();

#ifdef __x86_64__
[[gnu::target("sse4.2")]] std::uint32_t add_words(std::uint32_t crc, const unsigned char* data,
                                                  std::size_t words) {
  std::uint64_t wide = crc;
  for (std::uint64_t word = 0; words > 0; --words, data += sizeof word) {
    std::memcpy(&word, data, sizeof word);
    wide = __builtin_ia32_crc32di(wide, word);
  }
  return static_cast<std::uint32_t>(wide);
}
#endif

}  // namespace

std::uint32_t crc32c(const void* data, std::size_t bytes, std::uint32_t so_far) {
  const auto* next = static_cast<const unsigned char*>(data);
  std::uint32_t crc = ~so_far;
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) {
    crc = add_words(crc, next, bytes / 8);
    next += bytes / 8 * 8;
    bytes %= 8;
  }
#endif
  for (; bytes > 0; --bytes) crc = (crc >> 8U) ^ kTable[(crc ^ *next++) & 0xffU];
  return ~crc;
}

}  // namespace xlaunch
