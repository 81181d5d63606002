//! Both models on the fused CUDA kernels.

mod lstm;
