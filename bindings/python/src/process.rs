//! Living in an interpreter's process: its lock, its signals, its memory and its forks.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use memmap2::MmapMut;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

const SIGNAL_POLL: Duration = Duration::from_millis(20);
/// A thread's stack and first allocations, with room to spare.
const THREAD_BYTES: usize = 8 << 20;

pub fn out_of_memory(error: impl Display) -> PyErr {
    PyMemoryError::new_err(format!("out of memory: {error}"))
}

/// Where a call does its work.
pub enum CallThread {
    /// For work that is over before anyone could miss Ctrl-C, and has no parallel loop outside its vocoder's own pool.
    Callers,
    /// Python hears Ctrl-C only on the calling thread, so other work gets another. Inside this pool of one, no parallel
    /// loop reaches rayon's global pool, whose threads a fork would lose.
    Own(ThreadPool),
}

impl CallThread {
    pub fn own() -> PyResult<Self> {
        // A thread that starts without this memory would abort the interpreter.
        MmapMut::map_anon(THREAD_BYTES).map(drop).map_err(out_of_memory)?;
        let pool = ThreadPoolBuilder::new().num_threads(1).panic_handler(drop).build();
        pool.map(Self::Own).map_err(|error| PyRuntimeError::new_err(error.to_string()))
    }

    /// Runs `work` without the GIL. It is told through its argument when nobody waits for it any more.
    pub fn run<T: Send + 'static>(
        self,
        py: Python,
        work: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> T + Send + 'static,
    ) -> PyResult<T> {
        let Self::Own(thread) = self else { return Ok(py.allow_threads(|| work(&|| true))) };
        let (sender, receiver) = channel();
        let is_wanted = Arc::new(AtomicBool::new(true));
        let go_on = is_wanted.clone();
        thread.spawn(move || drop(sender.send(work(&|| go_on.load(Ordering::Relaxed)))));
        let wait = move || loop {
            match receiver.recv_timeout(SIGNAL_POLL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => Python::with_gil(|py| py.check_signals())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("internal error in melwave"));
                }
            }
        };
        py.allow_threads(wait).inspect_err(|_| is_wanted.store(false, Ordering::Relaxed))
    }
}

/// A value with threads of its own, which the child of a fork does not inherit.
pub struct PerProcess<T> {
    /// `None` only while it is dropped.
    value: Option<T>,
    process: u32,
}

impl<T> PerProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn get(&self) -> &T {
        self.value.as_ref().expect("it is there until the drop")
    }

    /// `None` if it is inherited.
    pub fn into_own(mut self) -> Option<T> {
        if self.is_inherited() { None } else { self.value.take() }
    }
}

impl<T> Drop for PerProcess<T> {
    /// Dropping an inherited value could wait for threads that are not there.
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}
