#pragma once

namespace xlaunch {

/// Runs this program again, with the same arguments, as that many ranks on this machine. In each of
/// them the call returns. The process that made it first never returns, and exits with the job's
/// code, so call it at the top of `main`. Under a launcher or a scheduler it starts nothing.
void spawn(int processes);

}  // namespace xlaunch
