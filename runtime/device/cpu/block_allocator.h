#pragma once

namespace xlaunch::detail {

/// Gives libtorch an allocator that maps large CPU tensors directly, and reuses their pages.
///
/// With malloc, freed units and activations leave holes that stay resident, which doubles what
/// zero3 holds; and what it does return costs a page fault for each page at the next step.
/// A program that has set an allocator of its own keeps it.
void use_block_allocator();

/// Returns the blocks that are kept for reuse to the system.
void release_spare_blocks();

}  // namespace xlaunch::detail
