//! Orderly ends for what no `Result` carries: a refused allocation, and a panic.

use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use anyhow::{Result, anyhow};

use crate::device::heap::Tallied;

/// For the `#[global_allocator]` of a program that calls [`run`](super::run).
pub const ALLOCATOR: Tallied = Tallied { on_failure: out_of_memory };

static LAST_PANIC: Mutex<Option<String>> = Mutex::new(None);

/// Unfinished outputs are hidden or have no name, so this leaves them as a kill would.
fn out_of_memory(bytes: usize) {
    let mut buffer = [0; 256];
    let mebibytes = bytes.div_ceil(1 << 20);
    let mut text = std::io::Cursor::new(&mut buffer[..]);
    let _ = writeln!(text, "error: out of memory: the system refused another {mebibytes} MiB");
    let more = if cfg!(target_os = "linux") { "raise the limit (ulimit -v)" } else { "close other programs" };
    let _ = writeln!(text, "help: {more}, or choose a smaller model, batch, input or --streams");
    let length = text.position() as usize;
    let _ = std::io::stderr().write_all(&buffer[..length]);
    signal_hook::low_level::exit(1)
}

/// A panic that the library catches, as a decoder's on a damaged file, shows nothing. Any other becomes an error.
pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::set_hook(Box::new(|panic| *LAST_PANIC.lock().unwrap() = Some(panic.to_string().replace('\n', " "))));
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("internal error")))
}

/// What to tell a user whose error has no remedy of its own.
pub fn remedy() -> Option<String> {
    LAST_PANIC.lock().unwrap().take().map(|panic| format!("if this is a bug in melwave, report that it {panic}"))
}
