//! Brings memory towards the cache from inside the matmul kernel, whose arithmetic then hides the wait.

use std::collections::VecDeque;

use super::matrix::CACHE_LINE;

/// Addresses that will soon be needed, the soonest first: where each run of them starts, and its count of steps.
/// They are never read, so they need not be valid.
#[derive(Default)]
pub struct PrefetchQueue(VecDeque<(Cursor, usize)>);

/// Asks for an address and moves on, once for each step of a loop.
#[derive(Clone, Copy)]
pub struct Cursor {
    address: usize,
    step: usize,
}

impl PrefetchQueue {
    /// About what a core can draw from memory during one step of the matmul kernel.
    const BYTES_PER_STEP: usize = CACHE_LINE / 2;

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// So many `rows` of `bytes` each, `stride` bytes apart.
    pub fn push(&mut self, start: usize, rows: usize, bytes: usize, stride: usize) {
        if rows > 1 && stride > bytes + CACHE_LINE {
            let lines = (start..start + bytes).step_by(CACHE_LINE);
            self.0.extend(lines.map(|address| (Cursor { address, step: stride }, rows)));
        } else {
            let steps = (rows.saturating_sub(1) * stride + bytes) / Self::BYTES_PER_STEP;
            self.0.push_back((Cursor { address: start, step: Self::BYTES_PER_STEP }, steps));
        }
    }

    /// Twice as fast as [`Self::push`]: for `values` that come from the last-level cache.
    pub fn push_cached(&mut self, values: &[f32]) {
        let cursor = Cursor { address: values.as_ptr().addr(), step: CACHE_LINE };
        self.0.extend((!values.is_empty()).then_some((cursor, size_of_val(values) / CACHE_LINE)));
    }

    /// The cursor for a loop of `steps` steps. With nothing queued it rests on `idle`, which should be in cache.
    #[inline(always)]
    pub fn take(&mut self, steps: usize, idle: usize) -> Cursor {
        let Some((next, left)) = self.0.front_mut() else { return Cursor { address: idle, step: 0 } };
        let cursor = *next;
        if *left > steps {
            (next.address, *left) = (next.address + steps * next.step, *left - steps);
        } else {
            self.0.pop_front();
        }
        cursor
    }
}

impl Cursor {
    pub fn new(address: usize, step: usize) -> Self {
        Self { address, step }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch reads nothing and never faults.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(self.address));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch reads nothing and never faults. The intrinsic for it is not stable.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) self.address, options(nomem, nostack, preserves_flags));
        }
        self.address = self.address.wrapping_add(self.step);
    }
}
