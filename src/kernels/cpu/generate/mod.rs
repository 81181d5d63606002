//! Kernels that generate one sample at a time.
