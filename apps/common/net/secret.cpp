#include "apps/common/net/secret.h"

#include <sys/random.h>

#include <boost/hash2/digest.hpp>

#include "lib/base/file_descriptor.h"

namespace xlaunch {

std::string random_token() {
  boost::hash2::digest<32> bits;
  checked(static_cast<int>(getrandom(bits.data(), bits.size(), 0)), "cannot get random bytes");
  return to_string(bits);
}

}  // namespace xlaunch
