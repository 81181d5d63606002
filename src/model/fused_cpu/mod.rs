//! Both models on the fused CPU kernels.
