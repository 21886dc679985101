#pragma once

#include <c10/core/Stream.h>

#include <optional>

// GPUs through libtorch's hooks and guards, so that the runtime builds without CUDA's headers.
namespace xlaunch::detail {

int count_gpus();
/// Initialises the device's library, and makes the device this thread's current one.
void make_current(c10::Device device);
/// One on which this process has a context, if any. Asking makes none.
std::optional<c10::Device> accelerator_in_use();

/// This thread's.
c10::Stream stream_of(c10::Device device);
c10::Stream stream_from_pool(c10::Device device);

/// Makes LSTM, GRU and RNN layers compute in fp32 under CUDA's bf16 autocast. Before libtorch 2.16,
/// cuDNN would get them in fp16, whose gradients underflow where there is no loss scale.
void keep_recurrent_layers_out_of_fp16();

}  // namespace xlaunch::detail
