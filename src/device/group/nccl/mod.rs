//! Sums and transfers among GPUs through NCCL.

mod api;
mod settings;

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::AtomicPtr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};

pub use api::is_available;
use api::{API, Api, FLOAT32, Handle, SUM, Transfer, UniqueId};
pub use settings::user_sets_any;

use super::Endpoint;
use crate::device::Pending;
use melwave_cuda::device::sys::CUstream;
use melwave_cuda::device::{Event, Gpu, GpuBuffer};

/// NCCL's search of the topology recurses deeply. Its manual asks for 8 MiB, which is to remain beside the
/// thread-local data that shares a thread's stack.
const INIT_STACK_BYTES: usize = 16 << 20;

/// Its operations join the GPU's stream, so the host does not wait for them.
pub struct Communicator {
    api: &'static Api,
    handle: Handle,
    gpu: Gpu,
    endpoint: Endpoint,
    unfinished: Arc<Unfinished>,
}

/// The events before and after each operation that the GPU may not have finished, oldest first.
#[derive(Default)]
struct Unfinished(Mutex<VecDeque<[Event; 2]>>);

impl Unfinished {
    fn push(&self, events: [Event; 2]) {
        let mut operations = self.0.lock().unwrap();
        while operations.pop_front_if(|[_, after]| after.has_passed()).is_some() {}
        operations.push_back(events);
    }

    fn has_reached_oldest(&self) -> Option<bool> {
        let operations = self.0.try_lock().ok()?;
        operations.iter().find(|[_, after]| !after.has_passed()).map(|[before, _]| before.has_passed())
    }
}

impl Communicator {
    pub fn join(gpu: &Gpu, endpoint: &Endpoint) -> Result<Self> {
        let api = API.as_ref().context("NCCL is missing")?;
        // Without a current context, NCCL's runtime would make one on GPU 0.
        gpu.bind()?;
        let id = endpoint.broadcast(0, || {
            let mut id = UniqueId([0; 128]);
            // SAFETY: the id has the size that NCCL writes.
            api.check(unsafe { (api.unique_id)(&mut id) })?;
            Ok(id.0.to_vec())
        })?;
        let id = UniqueId(id.as_slice().try_into()?);
        let activity = &endpoint.exchange.activity;
        let handle = activity.waiting(endpoint.rank, || init_rank(api, gpu, id, endpoint))?;
        let unfinished = Arc::<Unfinished>::default();
        let watched = Arc::downgrade(&unfinished);
        activity.probe_stream(endpoint.rank, Arc::new(move || watched.upgrade()?.has_reached_oldest()));
        Ok(Self { api, handle, gpu: gpu.clone(), endpoint: endpoint.clone(), unfinished })
    }

    pub fn sum(&self, buffers: &[&GpuBuffer<f32>]) -> Result<()> {
        let api = self.api;
        let meet = || self.endpoint.share(&()).map(drop);
        // SAFETY: each buffer is summed in place over its own length, on the stream that owns it.
        self.launch(meet, |stream| unsafe {
            api.check((api.group_start)())?;
            let queued = buffers.iter().try_for_each(|buffer| {
                let start = buffer.ptr().0;
                api.check((api.all_reduce)(start, start, buffer.len(), FLOAT32, SUM, self.handle, stream))
            });
            queued.and(api.check((api.group_end)()))
        })
    }

    pub fn send(&self, to: usize, buffer: &GpuBuffer<f32>) -> Result<()> {
        self.transfer(self.api.send, to, buffer)
    }

    /// `buffer` must already have the sender's length.
    pub fn receive(&self, from: usize, buffer: &GpuBuffer<f32>) -> Result<()> {
        self.transfer(self.api.receive, from, buffer)
    }

    fn transfer(&self, transfer: Transfer, peer: usize, buffer: &GpuBuffer<f32>) -> Result<()> {
        let meet = || {
            self.endpoint.send(peer, Vec::new());
            self.endpoint.receive(peer).map(drop)
        };
        // SAFETY: the transfer covers the buffer's own length, on the stream that owns it.
        self.launch(meet, |stream| unsafe {
            self.api.check(transfer(buffer.ptr().0, buffer.len(), FLOAT32, peer as c_int, self.handle, stream))
        })
    }

    /// Threads of one process `meet` around a launch. Otherwise one could wait inside the driver, in an allocation,
    /// for a kernel whose other half that very wait keeps from being launched.
    fn launch(&self, meet: impl Fn() -> Result<()>, launch: impl FnOnce(CUstream) -> Result<()>) -> Result<()> {
        let meet = || if self.endpoint.exchange.spans_processes() { Ok(()) } else { meet() };
        meet()?;
        let before = self.gpu.record_event()?;
        let stream = self.gpu.bind()?;
        // The first operation between two ranks blocks until they have connected.
        self.endpoint.exchange.activity.waiting(self.endpoint.rank, || launch(stream))?;
        self.unfinished.push([before, self.gpu.record_event()?]);
        meet()
    }

    /// Waits without blocking in the driver, where a lost peer would keep it for ever. The watchdog sets the deadline.
    pub fn wait_until_ready(&self, pending: &Pending<f32>) -> Result<()> {
        while !pending.is_ready() {
            self.endpoint.exchange.check()?;
            let mut status = 0;
            // SAFETY: the handle is valid until `drop`.
            self.api.check(unsafe { (self.api.async_error)(self.handle, &mut status) })?;
            self.api.check(status)?;
            std::thread::sleep(Duration::from_micros(20));
        }
        Ok(())
    }
}

/// On a thread of its own, since the caller's stack is Rust's 2 MiB or whatever `ulimit -s` gives.
fn init_rank(api: &Api, gpu: &Gpu, id: UniqueId, endpoint: &Endpoint) -> Result<Handle> {
    let handle = AtomicPtr::default();
    let init = || {
        gpu.bind()?;
        // SAFETY: the context is current, and every rank passes the same id and count.
        api.check(unsafe { (api.init_rank)(handle.as_ptr(), endpoint.ranks as c_int, id, endpoint.rank as c_int) })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(INIT_STACK_BYTES).spawn_scoped(scope, init)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    Ok(handle.into_inner())
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let is_sound = self.endpoint.exchange.check().is_ok() && !std::thread::panicking();
        let end = if is_sound { self.api.destroy } else { self.api.abort };
        // SAFETY: the handle is valid, and is not used again.
        self.endpoint.exchange.activity.waiting(self.endpoint.rank, || unsafe { end(self.handle) });
    }
}
