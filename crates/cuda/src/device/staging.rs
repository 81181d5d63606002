//! Copies between host and device that do not stall the host, through reused page-locked memory.

use std::collections::VecDeque;
use std::marker::PhantomData;

use anyhow::Result;
use bytemuck::Pod;
use candle_core::cuda::cudarc::driver::CudaEvent;

use super::{Gpu, Ptr, driver, sys};

/// With this many blocks of one size in flight, the host waits for the oldest instead of running further ahead.
const BLOCKS_PER_SIZE: usize = 16;
const SMALLEST_BLOCK: usize = 1 << 16;

/// Page-locked memory, and the event that marks the end of the last copy through it.
struct Pinned {
    start: *mut u8,
    bytes: usize,
    copied: CudaEvent,
}

// SAFETY: a block is plain memory with one owner.
unsafe impl Send for Pinned {}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.copied.synchronize().is_ok() {
            // SAFETY: the memory came from `malloc_host`, and no copy uses it any more.
            let _ = unsafe { driver::free_host(self.start.cast()) };
        }
    }
}

/// Blocks that nobody holds, oldest first.
#[derive(Default)]
pub(super) struct Pool(VecDeque<Pinned>);

impl Gpu {
    fn take_block(&self, bytes: usize) -> Result<Pinned> {
        let bytes = bytes.next_power_of_two().max(SMALLEST_BLOCK);
        let mut pool = self.0.staging.lock().unwrap();
        let crowded = pool.0.iter().filter(|block| block.bytes == bytes).count() >= BLOCKS_PER_SIZE;
        let oldest = pool.0.iter().position(|block| block.bytes == bytes);
        let reusable = oldest.filter(|&index| crowded || pool.0[index].copied.is_complete());
        let reused = reusable.and_then(|index| pool.0.remove(index));
        drop(pool);
        if let Some(block) = reused {
            block.copied.synchronize()?;
            return Ok(block);
        }
        let copied = self.0.stream.context().new_event(None)?;
        // SAFETY: the context is current, and each use writes the bytes that it later reads.
        let start = unsafe { driver::malloc_host(bytes, 0) }?.cast();
        Ok(Pinned { start, bytes, copied })
    }

    fn return_block(&self, block: Pinned) {
        self.0.staging.lock().unwrap().0.push_back(block);
    }

    /// # Safety
    /// `target` must have room for `bytes`.
    pub(super) unsafe fn send(&self, target: sys::CUdeviceptr, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let stream = self.bind()?;
        let block = self.take_block(bytes.len())?;
        // SAFETY: the block is large enough and idle, and is not reused before the event below has passed.
        unsafe {
            block.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            driver::memcpy_htod_async(target, std::slice::from_raw_parts(block.start, bytes.len()), stream)?;
        }
        block.copied.record(&self.0.stream)?;
        self.return_block(block);
        Ok(())
    }

    /// # Safety
    /// `source` must hold `len` elements.
    pub(super) unsafe fn fetch<T: Pod>(&self, source: Ptr<T>, len: usize) -> Result<Download<T>> {
        // SAFETY: both sides hold `len` elements.
        unsafe {
            self.receive(len, |target: Ptr<T>| {
                if len > 0 {
                    sys::cuMemcpyDtoHAsync_v2(target.0 as _, source.0, len * size_of::<T>(), self.bind()?).result()?;
                }
                Ok(())
            })
        }
    }

    /// Lends `start` page-locked memory, which has the same address on the device.
    ///
    /// # Safety
    /// `start` must give this stream work that writes all `len` elements, and nothing else may keep the address.
    pub unsafe fn receive<T: Pod>(&self, len: usize, start: impl FnOnce(Ptr<T>) -> Result<()>) -> Result<Download<T>> {
        self.bind()?;
        let block = self.take_block(len * size_of::<T>())?;
        start(Ptr(block.start as _, PhantomData))?;
        block.copied.record(&self.0.stream)?;
        Ok(Download { block, gpu: self.clone(), len, element: PhantomData })
    }
}

/// A copy to the host that may still be running. Any thread can wait for it.
pub struct Download<T> {
    block: Pinned,
    gpu: Gpu,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Download<T> {
    /// Also after a fault, which [`Self::wait`] then returns.
    pub fn is_ready(&self) -> bool {
        self.block.copied.try_is_complete() != Ok(false)
    }

    pub fn wait(self) -> Result<Vec<T>> {
        self.wait_in_place(|values| Ok(values.to_vec()))
    }

    /// Lends the values where they arrived, which saves a copy.
    pub fn wait_in_place<R>(self, take: impl FnOnce(&mut [T]) -> Result<R>) -> Result<R> {
        self.block.copied.synchronize()?;
        // SAFETY: the finished copy wrote `len` elements, page-locked memory is aligned for any of them, and the block
        // has no other owner.
        let taken = take(unsafe { std::slice::from_raw_parts_mut(self.block.start.cast::<T>(), self.len) });
        self.gpu.return_block(self.block);
        taken
    }
}
