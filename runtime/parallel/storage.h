#pragma once

#include <c10/core/Storage.h>

// Takes the memory from under tensors that stay alive, and gives it back.
namespace xlaunch::detail {

/// Until it is allocated again, reading the storage throws an error that says what to do.
void free_storage(const c10::Storage& storage);
/// The contents are undefined.
void allocate_storage(const c10::Storage& storage);
bool is_freed(const c10::Storage& storage);

}  // namespace xlaunch::detail
