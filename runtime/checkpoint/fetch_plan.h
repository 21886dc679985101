#pragma once

#include "lib/checkpoint/checkpoint.h"

namespace xlaunch::detail {

/// Elements of a stored tensor that a rank will load.
struct WantedRun {
  std::string name;
  std::int64_t start = 0;
  std::int64_t count = 0;
};

/// Checks every byte of a checkpoint in an object store, while each rank fetches little more than
/// it will load. The ranks checksum their ranges, and those sums are combined into each file's.
/// They make the calls in this order, passing what all got from the last. Throws DamagedError.
class FetchPlan {
 public:
  FetchPlan(const store::Store& store, store::Checkpoint checkpoint, int rank)
      : store_(store), checkpoint_(std::move(checkpoint)), rank_(rank) {}

  /// Returns the ranges of the files that hold these. Any that the checkpoint lacks are ignored.
  std::string locate(const std::vector<WantedRun>& runs);
  /// Reads this rank's ranges, and its share of those that nobody wants. Returns their checksums.
  std::string fetch(const std::vector<std::string>& ranges_by_rank);
  void verify(const std::vector<std::string>& checksums_by_rank) const;

 private:
  struct Range {
    std::size_t file;
    std::uint64_t start;
    std::uint64_t end;
    int rank;
    auto operator<=>(const Range&) const = default;
  };
  /// Sorts them, and joins those of one rank that touch.
  static void coalesce(std::vector<Range>& ranges);
  void assign_checks(const std::vector<Range>& wanted, int ranks);
  const store::InputFile& open(std::size_t file);
  std::uint32_t read_through(const Range& range);

  const store::Store& store_;
  store::Checkpoint checkpoint_;
  int rank_;
  std::map<std::size_t, std::unique_ptr<store::InputFile>> files_;
  /// In order, and they cover each file once.
  std::vector<Range> checks_;
};

}  // namespace xlaunch::detail
