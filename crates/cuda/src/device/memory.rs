//! Device memory, and typed addresses in it.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use bytemuck::Pod;
use candle_core::cuda::CudaDType;
use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut, DeviceRepr};
use candle_core::op::BackpropOp;
use candle_core::{CudaStorage, Storage, Tensor, WithDType};

use super::{Download, DriverError, Gpu, driver, sys};
use melwave_core::error::failure;

/// An address on the device, as a kernel's `T *` parameter takes it.
#[repr(transparent)]
pub struct Ptr<T>(pub sys::CUdeviceptr, pub(super) PhantomData<T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    pub const NULL: Self = Self(0, PhantomData);

    #[expect(clippy::should_implement_trait, reason = "named as a pointer's")]
    pub fn add(self, elements: usize) -> Self {
        Self(self.0 + (elements * size_of::<T>()) as u64, PhantomData)
    }
}

pub struct GpuBuffer<T: Pod> {
    gpu: Gpu,
    start: Ptr<T>,
    len: usize,
    capacity: usize,
}

impl Gpu {
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<GpuBuffer<T>> {
        let mut buffer = GpuBuffer { gpu: self.clone(), start: Ptr::NULL, len: 0, capacity: 0 };
        buffer.set_len(len)?;
        Ok(buffer)
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<GpuBuffer<T>> {
        let mut buffer = self.zeros(values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    fn allocate(&self, bytes: usize) -> Result<sys::CUdeviceptr> {
        self.bind()?;
        // SAFETY: the context is current, and the caller clears the memory before anything reads it.
        let address = match unsafe { driver::malloc_sync(bytes) } {
            Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                let (free, _) = driver::mem_get_info()?;
                let held = self.0.live_bytes.load(Ordering::Relaxed) >> 20;
                let more = bytes.div_ceil(1 << 20);
                return Err(failure(
                    format!(
                        "the GPU is out of memory: {more} MiB are needed beyond {held} MiB, and {} MiB are free",
                        free >> 20
                    ),
                    "free memory on that GPU or choose another; \
                     in training, lower --batch-size or train.segment_frames, or raise train.micro_batches",
                ));
            }
            other => other?,
        };
        let live = self.0.live_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.0.peak_bytes.fetch_max(live, Ordering::Relaxed);
        Ok(address)
    }
}

impl<T: Pod> GpuBuffer<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ptr(&self) -> Ptr<T> {
        self.start
    }

    pub fn device(&self) -> &Gpu {
        &self.gpu
    }

    /// Sets the length. Past the largest so far, the contents are replaced by zeros.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len <= self.capacity {
            self.len = len;
            return Ok(());
        }
        self.release();
        self.start = Ptr(self.gpu.allocate(len * size_of::<T>())?, PhantomData);
        (self.len, self.capacity) = (len, len);
        self.fill_zero()
    }

    pub fn fill_zero(&mut self) -> Result<()> {
        if self.len > 0 {
            // SAFETY: the range is this buffer's own.
            unsafe { driver::memset_d8_async(self.start.0, 0, self.len * size_of::<T>(), self.gpu.bind()?) }?;
        }
        Ok(())
    }

    /// Takes the length and contents of `values`.
    pub fn assign(&mut self, values: &[T]) -> Result<()> {
        self.set_len(values.len())?;
        self.write(0, values)
    }

    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        assert!(start + values.len() <= self.len);
        // SAFETY: the range is inside this buffer, as checked above.
        unsafe { self.gpu.send(self.start.add(start).0, bytemuck::cast_slice(values)) }
    }

    /// Copies `range` to the start, with which it does not overlap.
    pub fn move_to_start(&mut self, range: Range<usize>) -> Result<()> {
        assert!(range.len() <= range.start && range.end <= self.len);
        let bytes = range.len() * size_of::<T>();
        // SAFETY: both ranges are inside this buffer and apart, as checked above.
        Ok(unsafe { driver::memcpy_dtod_async(self.start.0, self.start.add(range.start).0, bytes, self.gpu.bind()?) }?)
    }

    pub fn download(&self, range: Range<usize>) -> Result<Download<T>> {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is inside this buffer, as checked above.
        unsafe { self.gpu.fetch(self.start.add(range.start), range.len()) }
    }

    fn release(&mut self) {
        if self.capacity > 0 && self.gpu.synchronize().is_ok() {
            // SAFETY: the allocation is this buffer's own, and the stream that used it is idle.
            let _ = unsafe { driver::free_sync(self.start.0) };
        }
        self.gpu.0.live_bytes.fetch_sub(self.capacity * size_of::<T>(), Ordering::Relaxed);
        (self.start, self.len, self.capacity) = (Ptr::NULL, 0, 0);
    }
}

impl<T: Pod> Drop for GpuBuffer<T> {
    fn drop(&mut self) {
        self.release();
    }
}

// candle has a stream of its own, so a copy to or from it waits for both.
impl<T: Pod + WithDType + CudaDType + DeviceRepr> GpuBuffer<T> {
    pub fn to_tensor(&self) -> Result<Tensor> {
        let device = self.gpu.candle()?.as_cuda_device()?.clone();
        let stream = device.cuda_stream();
        self.gpu.synchronize()?;
        // SAFETY: the copy below fills the whole slice.
        let mut slice = unsafe { stream.alloc::<T>(self.len) }?;
        let target = slice.device_ptr_mut(&stream).0;
        // SAFETY: both sides hold `len` elements, and the copy ends before either can be freed.
        unsafe { driver::memcpy_dtod_async(target, self.start.0, self.len * size_of::<T>(), stream.cu_stream()) }?;
        stream.synchronize()?;
        let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(slice, device));
        Ok(Tensor::from_storage(storage, self.len, BackpropOp::none(), false))
    }

    pub fn from_tensor(gpu: &Gpu, flat: &Tensor) -> Result<Self> {
        let flat = flat.contiguous()?;
        let buffer = gpu.zeros(flat.elem_count())?;
        let (storage, layout) = flat.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!("a tensor on the CPU was given to a GPU") };
        let stream = storage.device.cuda_stream();
        let source =
            storage.as_cuda_slice::<T>()?.device_ptr(&stream).0 + (layout.start_offset() * size_of::<T>()) as u64;
        gpu.synchronize()?;
        // SAFETY: both sides hold `len` elements, and the copy ends before either can be freed.
        unsafe { driver::memcpy_dtod_async(buffer.start.0, source, buffer.len * size_of::<T>(), stream.cu_stream()) }?;
        stream.synchronize()?;
        Ok(buffer)
    }
}
