#pragma once

namespace xlaunch::detail {

/// From now on, an operator that gets only undefined tensors and has no kernel for them, as behind
/// `item()`, ends its error with this advice. libtorch's own error speaks of empty lists and of
/// every backend. The first advice stays.
void advise_on_undefined_tensors(const char* advice);

}  // namespace xlaunch::detail
