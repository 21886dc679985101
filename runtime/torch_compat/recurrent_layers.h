#pragma once

namespace xlaunch::detail {

/// Makes LSTM, GRU and RNN layers compute in fp32 under CUDA's bf16 autocast. Before libtorch 2.16,
/// cuDNN would get them in fp16, whose gradients underflow where there is no loss scale.
void keep_recurrent_layers_out_of_fp16();

}  // namespace xlaunch::detail
