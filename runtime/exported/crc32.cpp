#include "runtime/exported/crc32.h"

#include <sys/param.h>

namespace xlaunch::detail::exported {
namespace libtorch {

// libtorch ships its CRC-32 as a header of definitions, and exports none. Here their names cannot
// clash with zlib's. All that the header includes is included above.
#include <caffe2/serialize/crc_alt.h>

}  // namespace libtorch

std::uint32_t zip_crc32(const void* data, std::size_t bytes, std::uint32_t so_far) {
  return libtorch::crc32_fast(data, bytes, so_far);
}

}  // namespace xlaunch::detail::exported
