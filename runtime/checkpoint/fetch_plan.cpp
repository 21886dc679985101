#include "runtime/checkpoint/fetch_plan.h"

#include <algorithm>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

/// Multiplies two polynomials modulo CRC-32C's. The highest bit stands for 1.
std::uint32_t crc_product(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t kPolynomial = 0x82f63b78;
  std::uint32_t product = 0;
  for (std::uint32_t bit = 1U << 31U; bit != 0; bit >>= 1U) {
    if ((a & bit) != 0) product ^= b;
    b = (b >> 1U) ^ ((b & 1U) * kPolynomial);
  }
  return product;
}

/// The checksum of two texts in a row: the first's times x^(bits of the second), plus the second's.
std::uint32_t combine_crcs(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes) {
  constexpr std::uint32_t kXToThe8 = 1U << 23U;
  for (std::uint32_t power = kXToThe8; second_bytes != 0; second_bytes >>= 1U) {
    if ((second_bytes & 1U) != 0) first = crc_product(first, power);
    power = crc_product(power, power);
  }
  return first ^ second;
}

/// Notes where a read would go.
struct DryRead : store::InputFile {
  using InputFile::InputFile;
  std::uint64_t bytes() const override { return end; }
  void read(std::uint64_t offset, std::uint64_t count, void* /*out*/) const override {
    start = offset;
    end = offset + count;
  }

  mutable std::uint64_t start = 0;
  mutable std::uint64_t end = 0;
};

}  // namespace

void FetchPlan::coalesce(std::vector<Range>& ranges) {
  std::ranges::sort(ranges);
  std::vector<Range> joined;
  for (const Range& range : ranges) {
    Range* last = joined.empty() ? nullptr : &joined.back();
    if (last && last->file == range.file && last->rank == range.rank && last->end >= range.start) {
      last->end = std::max(last->end, range.end);
    } else if (range.start < range.end) {
      joined.push_back(range);
    }
  }
  ranges = std::move(joined);
}

const store::InputFile& FetchPlan::open(std::size_t file) {
  auto& input = files_[file];
  if (input) return *input;
  const store::FileInfo& saved = checkpoint_.manifest().files.at(file);
  input = store_.read(checkpoint_.path() / saved.name);
  if (input->bytes() != saved.bytes)
    input->damaged(concat("it has ", input->bytes(), " bytes, but ", saved.bytes, " were saved"));
  return *input;
}

std::string FetchPlan::locate(const std::vector<WantedRun>& runs) {
  const store::Manifest& manifest = checkpoint_.manifest();
  std::map<std::string, std::vector<WantedRun>> by_file;
  for (const auto& [name, start, count] : runs) {
    const auto stored = manifest.tensors.find(name);
    if (stored == manifest.tensors.end()) continue;
    for (const store::Piece& piece : stored->second.pieces) {
      const std::int64_t first = std::max(start, piece.start);
      const std::int64_t end = std::min(start + count, piece.start + piece.count);
      if (first < end) by_file[piece.file].push_back({name, first - piece.start, end - first});
    }
  }
  std::vector<Range> ranges;
  for (std::size_t file = 0; file < manifest.files.size(); ++file) {
    const auto held = by_file.find(manifest.files[file].name);
    if (held == by_file.end()) continue;
    const store::SafetensorsIndex index(open(file));
    const DryRead place(checkpoint_.path() / held->first);
    for (const auto& [name, start, count] : held->second) {
      index.read(place, name, start, count, nullptr);
      ranges.push_back({file, place.start, place.end, rank_});
    }
  }
  coalesce(ranges);
  std::string text;
  for (const Range& range : ranges)
    text += concat(range.file, ' ', range.start, ' ', range.end, ' ');
  return text;
}

/// A byte goes to the first rank that wants it. Those that none wants go to one rank for each file.
void FetchPlan::assign_checks(const std::vector<Range>& wanted, int ranks) {
  const auto& files = checkpoint_.manifest().files;
  auto next = wanted.begin();
  for (std::size_t file = 0; file < files.size(); ++file) {
    std::uint64_t covered = 0;
    const auto cover = [&](std::uint64_t end, int rank) {
      if (end > covered) checks_.push_back({file, std::exchange(covered, end), end, rank});
    };
    const int stand_in = static_cast<int>(file % ranks);
    for (; next != wanted.end() && next->file == file; ++next) {
      cover(next->start, stand_in);
      cover(next->end, next->rank);
    }
    cover(files[file].bytes, stand_in);
  }
  coalesce(checks_);
}

std::uint32_t FetchPlan::read_through(const Range& range) {
  constexpr std::uint64_t kChunkBytes = 32U << 20U;
  std::vector<char> chunk(std::min(range.end - range.start, kChunkBytes));
  std::uint32_t crc = 0;
  for (std::uint64_t offset = range.start; offset < range.end; offset += kChunkBytes) {
    const std::uint64_t count = std::min(range.end - offset, kChunkBytes);
    open(range.file).read(offset, count, chunk.data());
    crc = crc32c(chunk.data(), count, crc);
  }
  return crc;
}

std::string FetchPlan::fetch(const std::vector<std::string>& ranges_by_rank) {
  std::vector<Range> wanted;
  for (int rank = 0; rank < std::ssize(ranges_by_rank); ++rank) {
    std::istringstream text(ranges_by_rank[rank]);
    for (Range range{.rank = rank}; text >> range.file >> range.start >> range.end;)
      wanted.push_back(range);
  }
  std::ranges::sort(wanted);
  assign_checks(wanted, static_cast<int>(ranges_by_rank.size()));
  std::string checksums;
  for (const Range& range : checks_) {
    if (range.rank == rank_) checksums += concat(read_through(range), ' ');
  }
  // What another rank checks is fetched now too, while that one does, and in long runs.
  for (const Range& range : wanted) {
    if (range.rank != rank_) continue;
    const auto check = std::ranges::partition_point(checks_, [&](const Range& each) {
      return std::tie(each.file, each.end) <= std::tie(range.file, range.start);
    });
    if (check->rank != rank_ || check->end < range.end) read_through(range);
  }
  return checksums;
}

void FetchPlan::verify(const std::vector<std::string>& checksums_by_rank) const {
  const auto& files = checkpoint_.manifest().files;
  std::vector<std::istringstream> texts(checksums_by_rank.begin(), checksums_by_rank.end());
  std::vector<std::uint32_t> checksums(files.size());
  for (const Range& range : checks_) {
    std::uint32_t next = 0;
    texts.at(range.rank) >> next;
    checksums[range.file] = combine_crcs(checksums[range.file], next, range.end - range.start);
  }
  for (std::size_t file = 0; file < files.size(); ++file) {
    if (checksums[file] == files[file].crc32c) continue;
    throw store::DamagedError(checkpoint_.path() / files[file].name,
                              "it does not match its checksum");
  }
}

}  // namespace xlaunch::detail
