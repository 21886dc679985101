#pragma once

#include "runtime/exported/program.h"

namespace xlaunch::detail::exported {

/// Which values may share memory, and what each is computed from.
class Dataflow {
 public:
  /// `floating` says which of the program's inputs have a floating-point type.
  Dataflow(const Program& program, const std::vector<bool>& floating);

  /// The first value of those that may share this one's memory.
  [[nodiscard]] Slot base_of(Slot slot) const { return bases_[slot]; }
  /// The bases of what the node changes in place.
  [[nodiscard]] std::vector<Slot> changed_by(const Node& node) const;
  /// Null unless the archive brings this value.
  [[nodiscard]] const State* state_in(Slot slot) const { return state_[slot]; }

  enum Source : std::uint8_t { kParameters = 1, kFloatingInputs = 2, kOtherInputs = 4 };
  /// The sources of its values. Those of its sizes do not count.
  [[nodiscard]] unsigned sources_of(Slot slot) const { return sources_[bases_[slot]]; }
  [[nodiscard]] unsigned sources_of(const Node& node) const;

 private:
  std::vector<Slot> bases_;
  std::vector<unsigned> sources_;
  std::vector<const State*> state_;
};

/// Whether the node looks only at the shape of its tensor.
bool reads_only_sizes(const Node& node);

/// Fills in each node's `frees`.
void free_after_last_use(Program& program);

}  // namespace xlaunch::detail::exported
