//! The LSTM on the fused CUDA kernels.
