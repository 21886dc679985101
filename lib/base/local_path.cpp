#include "lib/base/local_path.h"

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {

void require_local_path(const std::filesystem::path& path) {
  const std::string& text = path.native();
  const std::size_t colon = text.find("://");
  if (colon == std::string::npos || text.find('/') < colon) return;
  throw UsageError(concat(text,
                          " is a URL, and object stores are not supported; give a path in a local "
                          "or mounted folder"));
}

}  // namespace xlaunch
