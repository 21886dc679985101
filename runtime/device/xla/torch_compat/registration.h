#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/ScalarType.h>

namespace torch {
class Library;
}

// The XLA device as libtorch's PrivateUse1 backend.
namespace xlaunch::detail::xla {

/// Only when the device is opened: from then on libtorch takes it for the accelerator.
void register_backend();

// Its parts.
c10::Allocator* contents_allocator();
void register_memory_operators(torch::Library& library);
void register_lowerings(torch::Library& library);
void register_host_fallback(torch::Library& library);
void register_autocast(torch::Library& library);

}  // namespace xlaunch::detail::xla
