//! A flat array on any device.

use std::ops::Range;

use anyhow::Result;
use bytemuck::Pod;
use candle_core::Tensor;

use super::Device;
#[cfg(feature = "cuda")]
use melwave_cuda::device::{Download, GpuBuffer};

pub enum Buffer<T: Pod> {
    Host(Vec<T>),
    #[cfg(feature = "cuda")]
    Gpu(GpuBuffer<T>),
}

/// Values on their way to the host.
pub enum Pending<T: Pod> {
    Ready(Vec<T>),
    #[cfg(feature = "cuda")]
    Gpu(Download<T>),
}

impl<T: Pod> Buffer<T> {
    pub fn len(&self) -> usize {
        match self {
            Self::Host(values) => values.len(),
            #[cfg(feature = "cuda")]
            Self::Gpu(buffer) => buffer.len(),
        }
    }

    /// Sets the length, allocating only past the largest so far. The contents are unspecified afterwards.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        match self {
            Self::Host(values) => values.resize(len, T::zeroed()),
            #[cfg(feature = "cuda")]
            Self::Gpu(buffer) => buffer.set_len(len)?,
        }
        Ok(())
    }

    /// Takes the length and contents of `values`, without waiting for the device.
    pub fn assign(&mut self, values: &[T]) -> Result<()> {
        self.set_len(values.len())?;
        self.write(0, values)
    }

    /// Overwrites the elements from `start` on, without waiting for the device.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        match self {
            Self::Host(own) => own[start..][..values.len()].copy_from_slice(values),
            #[cfg(feature = "cuda")]
            Self::Gpu(buffer) => buffer.write(start, values)?,
        }
        Ok(())
    }

    /// Starts a copy of `range` as it will be once the work given so far is done.
    pub fn read_later(&self, range: Range<usize>) -> Result<Pending<T>> {
        Ok(match self {
            Self::Host(values) => Pending::Ready(values[range].to_vec()),
            #[cfg(feature = "cuda")]
            Self::Gpu(buffer) => Pending::Gpu(buffer.download(range)?),
        })
    }

    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.read_later(0..self.len())?.wait()
    }

    /// The values of a buffer that a CPU device made.
    pub fn host(&self) -> &[T] {
        match self {
            Self::Host(values) => values,
            #[cfg(feature = "cuda")]
            Self::Gpu(_) => unreachable!("a CPU kernel was given GPU memory"),
        }
    }

    pub fn host_mut(&mut self) -> &mut [T] {
        match self {
            Self::Host(values) => values,
            #[cfg(feature = "cuda")]
            Self::Gpu(_) => unreachable!("a CPU kernel was given GPU memory"),
        }
    }

    #[cfg(feature = "cuda")]
    pub fn into_gpu(self) -> GpuBuffer<T> {
        match self {
            Self::Gpu(buffer) => buffer,
            Self::Host(_) => unreachable!("a CUDA kernel was given host memory"),
        }
    }

    /// The memory of a buffer that a GPU device made.
    #[cfg(feature = "cuda")]
    pub fn gpu(&self) -> &GpuBuffer<T> {
        match self {
            Self::Gpu(buffer) => buffer,
            Self::Host(_) => unreachable!("a CUDA kernel was given host memory"),
        }
    }
}

#[cfg(feature = "cuda")]
pub trait TensorElement:
    Pod + candle_core::WithDType + candle_core::cuda::CudaDType + melwave_cuda::device::DeviceRepr
{
}
#[cfg(not(feature = "cuda"))]
pub trait TensorElement: Pod + candle_core::WithDType {}
impl TensorElement for f32 {}
impl TensorElement for u32 {}

impl<T: TensorElement> Buffer<T> {
    /// A one-dimensional candle copy, made on the device that holds the buffer.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self {
            Self::Host(values) => Ok(Tensor::from_slice(values, values.len(), &candle_core::Device::Cpu)?),
            #[cfg(feature = "cuda")]
            Self::Gpu(buffer) => buffer.to_tensor(),
        }
    }

    /// A flat copy of a tensor that lives on `device`.
    pub fn from_tensor(device: &Device, tensor: &Tensor) -> Result<Self> {
        let flat = tensor.flatten_all()?;
        Ok(match device {
            Device::Cpu(_) => Self::Host(flat.to_vec1()?),
            #[cfg(feature = "cuda")]
            Device::Gpu(gpu) => Self::Gpu(GpuBuffer::from_tensor(gpu, &flat)?),
        })
    }
}

impl<T: Pod> Pending<T> {
    #[cfg(feature = "cuda")]
    pub fn is_ready(&self) -> bool {
        match self {
            Self::Ready(_) => true,
            Self::Gpu(download) => download.is_ready(),
        }
    }

    pub fn wait(self) -> Result<Vec<T>> {
        match self {
            Self::Ready(values) => Ok(values),
            #[cfg(feature = "cuda")]
            Self::Gpu(download) => download.wait(),
        }
    }

    /// Lends the values where they arrived, which saves a GPU's a copy.
    pub fn wait_in_place(self, take: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        match self {
            Self::Ready(mut values) => take(&mut values),
            #[cfg(feature = "cuda")]
            Self::Gpu(download) => download.wait_in_place(take),
        }
    }
}
