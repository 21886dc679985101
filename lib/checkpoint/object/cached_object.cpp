#include "lib/checkpoint/object/cached_object.h"

#include <algorithm>

namespace xlaunch::store {
namespace {

constexpr std::uint64_t kMostReadAhead = 8U << 20U;

}  // namespace

CachedObject::CachedObject(std::shared_ptr<ObjectClient> client, Location file, std::uint64_t bytes,
                           std::uint64_t spare_bytes)
    : client_(std::move(client)),
      file_(std::move(file)),
      bytes_(bytes),
      spare_bytes_(spare_bytes),
      copy_(client_->temporary_file()) {}

CachedObject::~CachedObject() { unlink(copy_.c_str()); }

bool CachedObject::read(std::uint64_t offset, std::span<char> out) {
  const std::scoped_lock lock(mutex_);
  while (!out.empty()) {
    std::uint64_t count = read_kept(offset, out);
    if (count == 0) count = fetch(offset, out);
    if (count == 0) return false;
    offset += count;
    out = out.subspan(count);
  }
  return true;
}

std::uint64_t CachedObject::read_kept(std::uint64_t offset, std::span<char> out) {
  const auto next = ends_.upper_bound(offset);
  if (next == ends_.begin() || std::prev(next)->second <= offset) return 0;
  const auto count = std::min<std::uint64_t>(out.size(), std::prev(next)->second - offset);
  try {
    make_local_store()->read(copy_)->read(offset, count, out.data());
    return count;
  } catch (const DamagedError&) {
    ends_.clear();  // the fault of the local disk, and not of the checkpoint
    return 0;
  }
}

std::uint64_t CachedObject::fetch(std::uint64_t offset, std::span<char> out) {
  const auto next = ends_.upper_bound(offset);
  const std::uint64_t gap = (next == ends_.end() ? bytes_ : next->first) - offset;
  const auto count = std::min<std::uint64_t>(out.size(), gap);
  // Small tensors in a row would each cost a round trip. At most as much is wasted as was used.
  const std::uint64_t ahead = std::min({offset - start_of_run_to(offset), kMostReadAhead, gap});
  std::vector<char> more(ahead > count ? ahead : 0);
  const std::span<char> fetched = more.empty() ? out.first(count) : std::span(more);
  if (!client_->read(file_, offset, fetched)) return 0;
  keep(offset, fetched);
  if (!more.empty()) std::copy_n(more.data(), count, out.data());
  return count;
}

std::uint64_t CachedObject::start_of_run_to(std::uint64_t end) const {
  const auto next = ends_.upper_bound(end);
  return next != ends_.begin() && std::prev(next)->second == end ? std::prev(next)->first : end;
}

void CachedObject::keep(std::uint64_t offset, std::span<const char> data) {
  if (std::filesystem::space(copy_.parent_path()).available < spare_bytes_ + data.size()) return;
  const FileDescriptor copy(open(copy_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const ssize_t written = pwrite(copy.get(), data.data(), data.size(), static_cast<off_t>(offset));
  if (written <= 0) return;
  std::uint64_t end = offset + written;
  if (const auto following = ends_.extract(end)) end = following.mapped();
  ends_[start_of_run_to(offset)] = end;
}

}  // namespace xlaunch::store
