//! melwave's layer over the CUDA driver, and its `.cu` kernels with their launchers.
//!
//! It is empty without the feature `toolkit`, so that the workspace builds where there is no nvcc.
#![cfg(feature = "toolkit")]
#![allow(clippy::len_without_is_empty, reason = "buffers are sized, not asked whether they hold anything")]

pub mod device;
pub mod kernels;
