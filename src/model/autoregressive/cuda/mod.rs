//! What autoregressive models share on the fused CUDA kernels.

pub mod boundary;
pub mod conditioner;
pub mod head;
pub mod linear;
