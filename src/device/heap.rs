//! Host memory: the system allocator with a tally of live bytes, which is the CPU's counterpart of a GPU's peak memory,
//! and mapped files, which keep large data out of it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

/// Smaller blocks add up to next to nothing, and counting them would make threads fight over the tally.
const SMALLEST_COUNTED: usize = 1024;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[cfg(test)]
#[global_allocator]
static ALLOCATOR: Tallied = Tallied { on_failure: |_| {} };

/// The most bytes that this process has had allocated at once.
pub fn peak_bytes() -> usize {
    PEAK.load(Relaxed)
}

/// The allocator of the `melwave` binary, without which [`run`](crate::run) reports no peak memory on a CPU.
pub struct Tallied {
    /// Hears the size of a block that the system refused. It must not allocate.
    pub(crate) on_failure: fn(usize),
}

impl Tallied {
    fn count(&self, block: *mut u8, bytes: usize) -> *mut u8 {
        if block.is_null() {
            (self.on_failure)(bytes);
        } else if bytes >= SMALLEST_COUNTED {
            PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        }
        block
    }
}

fn discount(bytes: usize) {
    if bytes >= SMALLEST_COUNTED {
        LIVE.fetch_sub(bytes, Relaxed);
    }
}

// SAFETY: every call goes to the system allocator unchanged, so its guarantees are this one's.
unsafe impl GlobalAlloc for Tallied {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        self.count(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.count(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        discount(layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        let moved = unsafe { System.realloc(block, layout, bytes) };
        if !moved.is_null() {
            discount(layout.size());
        }
        self.count(moved, bytes)
    }
}

/// Maps a temporary file that has no name.
pub fn map_unlinked(file: File) -> io::Result<MmapMut> {
    // SAFETY: nothing else can open the file, and this handle is closed on return.
    unsafe { MmapMut::map_mut(&file) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_counts_blocks_that_are_live_together_and_no_others() {
        let bytes = peak_bytes() + (1 << 30);
        for _ in 0..3 {
            drop(std::hint::black_box(vec![0u8; bytes]));
        }
        assert!((bytes..2 * bytes).contains(&peak_bytes()));
    }
}
