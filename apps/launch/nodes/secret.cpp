#include "apps/launch/nodes/secret.h"

#include <sys/random.h>

#include <boost/hash2/sha2.hpp>

#include "apps/launch/nodes/message.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

std::string random_token() {
  boost::hash2::digest<32> bits;
  checked(static_cast<int>(getrandom(bits.data(), bits.size(), 0)), "cannot get random bytes");
  return to_string(bits);
}

std::string Proof::text() const {
  boost::hash2::hmac_sha2_256 hash(reinterpret_cast<const unsigned char*>(secret.data()),
                                   secret.size());
  const std::string claim =
      pack({std::string(side), std::string(coordinator_challenge), std::string(node_challenge)});
  hash.update(claim.data(), claim.size());
  return to_string(hash.result());
}

bool Proof::matches(std::string_view offered) const {
  const std::string expected = text();
  if (offered.size() != expected.size()) return false;
  volatile int difference = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    difference = difference | (expected[index] ^ offered[index]);
  }
  return difference == 0;
}

}  // namespace xlaunch
