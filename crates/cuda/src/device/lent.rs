//! Another program's device memory and stream, such as PyTorch's.

use std::marker::PhantomData;

use anyhow::Result;

use super::{Download, Gpu, Ptr, driver, sys};

/// Floats in device memory.
#[derive(Clone, Copy, Debug)]
pub struct LentMemory {
    address: u64,
    len: usize,
}

impl LentMemory {
    /// # Safety
    /// The `len` floats at `address` lie on the GPU that will use them, and stay allocated until the [`LentStream`] that
    /// comes with them has passed that work.
    pub unsafe fn new(address: u64, len: usize) -> Self {
        Self { address, len }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    pub(crate) fn ptr(self) -> Ptr<f32> {
        Ptr(self.address, PhantomData)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LentStream(u64);

impl LentStream {
    /// # Safety
    /// `handle` is 0 or a live `CUstream` of the primary context of the GPU that will use it.
    pub unsafe fn new(handle: u64) -> Self {
        Self(handle)
    }
}

impl Gpu {
    pub fn download_lent(&self, memory: LentMemory) -> Result<Download<f32>> {
        // SAFETY: the promise of `LentMemory::new`.
        unsafe { self.fetch(memory.ptr(), memory.len) }
    }

    /// Gives this stream `work` as if it were `lent`: after what that has been given, and before what it gets next.
    /// The host waits for neither.
    pub fn in_order_with<T>(&self, lent: LentStream, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let own = self.bind()?;
        let event = self.0.stream.context().new_event(None)?;
        // SAFETY: the event is alive, and so are both streams by the promise of `LentStream::new`.
        let follow = |first: sys::CUstream, second: sys::CUstream| unsafe {
            driver::event::record(event.cu_event(), first)?;
            driver::stream::wait_event(second, event.cu_event(), sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)
        };
        follow(lent.0 as _, own)?;
        let result = work();
        follow(own, lent.0 as _)?;
        result
    }
}
