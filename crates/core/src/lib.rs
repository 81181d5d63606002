//! Speaks a spectral melwave model from bytes, with no tensor library, file system or threads.
#![forbid(unsafe_code)]

pub mod error;
pub mod file;
pub mod layout;
pub mod mel;
pub mod speaker;
pub mod spectral;
#[doc(hidden)]
pub mod testing;
