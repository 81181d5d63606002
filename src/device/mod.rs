//! Devices, the memory on them, and the ways they meet.

mod buffer;
pub mod environment;
pub mod group;
mod guest;
pub mod heap;
pub mod machine;
mod member;
mod runner;
mod selection;
pub mod signals;
pub mod table;

use std::sync::Arc;

use anyhow::Result;
use bytemuck::Pod;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub use buffer::{Buffer, Pending};
pub use guest::Guest;
pub use member::Member;
pub use runner::on_each_device;
pub use selection::Selection;

/// An open device. Work given to it runs in order, and on a GPU may still be running when the call returns.
#[derive(Clone)]
pub enum Device {
    Cpu(Arc<ThreadPool>),
    #[cfg(feature = "cuda")]
    Gpu(melwave_cuda::device::Gpu),
}

impl Device {
    pub fn cpu(threads: usize) -> Result<Self> {
        Ok(Self::Cpu(Arc::new(ThreadPoolBuilder::new().num_threads(threads).build()?)))
    }

    /// The same hardware, for work that may overlap with this one's.
    pub fn sibling(&self) -> Result<Self> {
        Ok(match self {
            Self::Cpu(_) => self.clone(),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => Self::Gpu(melwave_cuda::device::Gpu::open(gpu.ordinal())?),
        })
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Ok(match self {
            Self::Cpu(_) => Buffer::Host(vec![T::zeroed(); len]),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => Buffer::Gpu(gpu.zeros(len)?),
        })
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.zeros(values.len())?;
        buffer.assign(values)?;
        Ok(buffer)
    }

    /// The most bytes allocated at once: by this stream on a GPU, and by the whole process on the CPU.
    pub fn peak_bytes(&self) -> usize {
        match self {
            Self::Cpu(_) => heap::peak_bytes(),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => gpu.peak_bytes(),
        }
    }
}

/// The CPU, and in a CUDA build the first GPU too.
#[cfg(test)]
pub fn test_devices() -> Vec<Device> {
    vec![
        Device::cpu(2).unwrap(),
        #[cfg(feature = "cuda")]
        Device::Gpu(melwave_cuda::device::Gpu::open(0).unwrap()),
    ]
}
