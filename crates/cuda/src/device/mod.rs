//! One stream on one GPU, through the driver API alone.

mod launch;
mod lent;
mod memory;
mod staging;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use candle_core::cuda::cudarc::driver::{CudaContext, CudaEvent, CudaStream};
pub use candle_core::cuda::cudarc::driver::{DeviceRepr, DriverError, result as driver, sys};

pub use launch::{Argument, Kernel, Launch, Module};
pub use lent::{LentMemory, LentStream};
pub use memory::{GpuBuffer, Ptr};
pub use staging::Download;

use melwave_core::error::{failure, usage};

/// Clones share the stream. Two replicas on one card each open their own.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    stream: Arc<CudaStream>,
    multiprocessors: usize,
    shared_memory_limit: usize,
    modules: Mutex<HashMap<&'static str, launch::LoadedModule>>,
    staging: Mutex<staging::Pool>,
    live_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    candle: OnceLock<candle_core::Device>,
}

pub struct Event(CudaEvent);

impl Event {
    /// Also after a fault, so that nobody polls a dead GPU for ever.
    pub fn has_passed(&self) -> bool {
        self.0.try_is_complete() != Ok(false)
    }
}

/// Makes the context that is current now, or none, current again when it is dropped.
pub struct SavedContext(sys::CUcontext);

impl SavedContext {
    /// Does not start the driver.
    pub fn of_this_thread() -> Self {
        Self(current_context())
    }
}

impl Drop for SavedContext {
    fn drop(&mut self) {
        // Only if it has changed: setting null pops the thread's stack of contexts.
        if current_context() != self.0 {
            // SAFETY: the context was current on this thread, and belongs to a caller that is still waiting.
            let _ = unsafe { driver::ctx::set_current(self.0) };
        }
    }
}

/// Null if there is none, as before the driver has started.
fn current_context() -> sys::CUcontext {
    driver::ctx::get_current().ok().flatten().unwrap_or(std::ptr::null_mut())
}

/// Lets a large card run the kernels that a smaller one gets.
fn shared_bytes_allowed() -> Result<usize> {
    let Some(text) = std::env::var_os("MELWAVE_MAX_SHARED_KIB") else { return Ok(usize::MAX) };
    let kib = text.to_string_lossy().parse::<u16>().ok().filter(|&kib| kib >= 99);
    kib.map(|kib| usize::from(kib) << 10)
        .ok_or_else(|| usage(format!("MELWAVE_MAX_SHARED_KIB is {text:?}"), "give 99 or more"))
}

impl Gpu {
    /// Creates a context on the driver's device `ordinal` and on no other.
    pub fn open(ordinal: usize) -> Result<Self> {
        use sys::CUdevice_attribute::*;
        let context = CudaContext::new(ordinal).with_context(|| format!("cannot open GPU {ordinal}"))?;
        let shared_bytes = context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
        Ok(Self(Arc::new(Shared {
            stream: context.new_stream()?,
            multiprocessors: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_memory_limit: shared_bytes.min(shared_bytes_allowed()?),
            modules: Mutex::default(),
            staging: Mutex::default(),
            live_bytes: AtomicUsize::new(0),
            peak_bytes: AtomicUsize::new(0),
            candle: OnceLock::new(),
        })))
    }

    pub fn ordinal(&self) -> usize {
        self.0.stream.context().ordinal()
    }

    pub fn multiprocessors(&self) -> usize {
        self.0.multiprocessors
    }

    /// The most shared memory, in bytes, that one block can have.
    pub fn shared_memory_limit(&self) -> usize {
        self.0.shared_memory_limit
    }

    /// The most bytes that this stream's buffers have held at once.
    pub fn peak_bytes(&self) -> usize {
        self.0.peak_bytes.load(Ordering::Relaxed)
    }

    pub fn synchronize(&self) -> Result<()> {
        Ok(self.0.stream.synchronize()?)
    }

    /// Marks the end of the work that this stream has been given so far.
    pub fn record_event(&self) -> Result<Event> {
        Ok(Event(self.0.stream.record_event(None)?))
    }

    /// Makes this GPU's context current on the calling thread, and returns the stream for a driver call.
    pub fn bind(&self) -> Result<sys::CUstream> {
        self.0.stream.context().bind_to_thread()?;
        Ok(self.0.stream.cu_stream())
    }

    pub(super) fn candle(&self) -> Result<candle_core::Device> {
        if let Some(device) = self.0.candle.get() {
            return Ok(device.clone());
        }
        let device = candle_core::Device::new_cuda_with_stream(self.ordinal()).map_err(|error| {
            let remedy = "they need the CUDA toolkit's cuBLAS and cuRAND: add $CUDA_HOME/lib64 to LD_LIBRARY_PATH";
            failure(format!("cannot start the reference kernels: {error}"), remedy)
        })?;
        Ok(self.0.candle.get_or_init(|| device).clone())
    }
}
