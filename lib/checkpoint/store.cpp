#include "lib/checkpoint/store.h"

#include <algorithm>

#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/object_store.h"

namespace xlaunch::store {

void Store::upload(const std::filesystem::path& source, const Location& file) {
  const auto input = make_local_store()->read(source);
  const auto output = write(file);
  std::vector<char> chunk(1U << 20U);
  for (std::uint64_t offset = 0; offset < input->bytes(); offset += chunk.size()) {
    const auto count = std::min<std::uint64_t>(input->bytes() - offset, chunk.size());
    input->read(offset, count, chunk.data());
    output->write(chunk.data(), count);
  }
  output->commit();
}

bool is_url(const Location& location) {
  const std::size_t colon = location.native().find("://");
  return colon != std::string::npos && location.native().find('/') > colon;
}

std::shared_ptr<Store> open_store(const Location& location, const StoreOptions& options) {
  if (is_url(location)) return make_object_store(location, options);
  // Python's pathlib and lexically_normal leave a URL with one slash.
  const std::string start = location.native().substr(0, 4);
  if (start == "s3:/" || start == "gs:/" || start == "az:/") {
    throw UsageError(concat("a URL for checkpoints starts with ", start, "/ and not ", start,
                            "; for a folder of that name, write ./", start));
  }
  return make_local_store(options);
}

std::shared_ptr<Store> open_local_store(const Location& path) {
  require_local_path(path);
  return make_local_store();
}

}  // namespace xlaunch::store
