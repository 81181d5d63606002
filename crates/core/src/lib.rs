//! Speaks a spectral melwave model from bytes, with no tensor library, file system or threads.
#![forbid(unsafe_code)]

pub mod error;
pub mod layout;
pub mod mel;
