#pragma once

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

/// A new stream, which comes after all that the present one holds.
inline c10::Stream side_stream(c10::Device gpu) {
  const c10::impl::VirtualGuardImpl streams(gpu.type());
  streams.getStream(gpu).synchronize();
  return streams.getStreamFromGlobalPool(gpu);
}
