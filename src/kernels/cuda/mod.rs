//! CUDA kernels. Each `.cu` file sits beside the Rust file that launches it.

/// The machine code of a `.cu` file in this folder, named by its path without the extension.
macro_rules! module {
    ($name:literal) => {
        crate::device::cuda::Module {
            name: $name,
            fatbin: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")),
        }
    };
}

pub mod features;
pub mod flat;
pub mod generate;
pub mod recurrence;
