//! The micro-kernel, which every matmul goes through. It sees only *words*: one f32, or a pair of bf16
//! that are neighbours along the sum. So both precisions share all their indexing.

use crate::prefetch::{Cursor, PrefetchQueue};
use crate::simd::{Isa, Simd, Vector, dispatch};

/// A stretch of the sum: `Σ left[row × row_stride + k × left_step] × right[k × right_step + column]`, `k < depth`.
#[derive(Clone, Copy)]
pub struct Run {
    pub left: *const f32,
    pub row_stride: usize,
    pub left_step: usize,
    pub right: *const f32,
    pub right_step: usize,
    pub depth: usize,
}

/// `out = start + Σ runs`, over one panel of columns.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub runs: &'a [Run],
    pub pairs: bool,
    pub rows: usize,
    /// [`panel_width`], or with AVX-512 also 48 or 32.
    pub columns: usize,
    pub start: *const f32,
    pub start_stride: usize,
    pub out: *mut f32,
    pub out_stride: usize,
}

pub const WIDEST_PANEL: usize = 64;

/// As many columns as leave registers for six rows of sums.
pub fn panel_width(isa: Isa) -> usize {
    fn width<S: Simd>(_: S) -> usize {
        S::REGISTERS / 8 * S::LANES
    }
    dispatch!(isa, |simd| width(simd))
}

impl Block<'_> {
    /// # Safety
    /// Every address that the fields describe must be valid, and `out` may overlap only `start`, and only exactly.
    pub unsafe fn compute_on_vectors(&self, isa: Isa, prefetches: &mut PrefetchQueue) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.pairs {
                false => dispatch!(isa, |simd| self.choose_width::<_, false>(simd, prefetches)),
                true => dispatch!(isa, |simd| self.choose_width::<_, true>(simd, prefetches)),
            }
        }
    }

    #[inline(always)]
    unsafe fn choose_width<S: Simd, const PAIRS: bool>(&self, simd: S, prefetches: &mut PrefetchQueue) {
        // SAFETY: the promise of `compute_on_vectors` is passed on, and the vectors cover exactly the block's columns.
        unsafe {
            if const { S::REGISTERS == 32 } && self.columns == 4 * S::LANES {
                self.sweep::<S, PAIRS, 4>(simd, prefetches)
            } else if const { S::REGISTERS == 32 } && self.columns == 3 * S::LANES {
                self.sweep::<S, PAIRS, 3>(simd, prefetches)
            } else if const { S::REGISTERS >= 16 } {
                self.sweep::<S, PAIRS, 2>(simd, prefetches)
            } else {
                self.sweep::<S, PAIRS, 1>(simd, prefetches)
            }
        }
    }

    /// Cuts the rows into tiles of nearly equal height, since a last tile of one or two rows would be slow.
    #[inline(always)]
    unsafe fn sweep<S: Simd, const PAIRS: bool, const VECTORS: usize>(&self, simd: S, prefetches: &mut PrefetchQueue) {
        assert_eq!(self.columns, VECTORS * S::LANES);
        let tallest = const { if S::REGISTERS == 32 && VECTORS < 4 { 8 } else { 6 } };
        let tiles = self.rows.div_ceil(tallest);
        let height = self.rows / tiles.max(1);
        let taller = self.rows % tiles.max(1);
        let steps = self.runs.iter().map(|run| run.depth).sum();
        let mut row = 0;
        for tile in 0..tiles {
            let height = height + usize::from(tile < taller);
            let ahead = prefetches.take(steps, self.out.addr());
            // SAFETY: the promise of `compute_on_vectors` is passed on, and the heights add up to the block's rows.
            unsafe {
                match height {
                    1 => self.tile::<S, PAIRS, 1, VECTORS>(simd, row, ahead),
                    2 => self.tile::<S, PAIRS, 2, VECTORS>(simd, row, ahead),
                    3 => self.tile::<S, PAIRS, 3, VECTORS>(simd, row, ahead),
                    4 => self.tile::<S, PAIRS, 4, VECTORS>(simd, row, ahead),
                    5 => self.tile::<S, PAIRS, 5, VECTORS>(simd, row, ahead),
                    7 if const { S::REGISTERS == 32 && VECTORS < 4 } => {
                        self.tile::<S, PAIRS, 7, VECTORS>(simd, row, ahead)
                    }
                    8 if const { S::REGISTERS == 32 && VECTORS < 4 } => {
                        self.tile::<S, PAIRS, 8, VECTORS>(simd, row, ahead)
                    }
                    _ => self.tile::<S, PAIRS, 6, VECTORS>(simd, row, ahead),
                }
            }
            row += height;
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain loops of constant length keep the sums in registers")]
    unsafe fn tile<S: Simd, const PAIRS: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first_row: usize,
        mut ahead: Cursor,
    ) {
        let Self { runs, start, start_stride, out, out_stride, .. } = *self;
        // SAFETY: all addresses lie in the block's rows and columns, which the caller vouches for.
        unsafe {
            let mut sums = [[simd.splat(0.0); VECTORS]; ROWS];
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector] = simd.read_f32(start.add((first_row + row) * start_stride + vector * S::LANES));
                }
            }
            for run in runs {
                let mut left = run.left.add(first_row * run.row_stride);
                let mut right = run.right;
                for _ in 0..run.depth {
                    ahead.advance();
                    let mut columns = [simd.splat(0.0); VECTORS];
                    for vector in 0..VECTORS {
                        columns[vector] = simd.read_f32(right.add(vector * S::LANES));
                    }
                    for row in 0..ROWS {
                        let word = simd.splat(left.add(row * run.row_stride).read_unaligned());
                        for vector in 0..VECTORS {
                            let column = columns[vector];
                            let sum = sums[row][vector];
                            sums[row][vector] =
                                if PAIRS { simd.dot_pairs(word, column, sum) } else { word.mul_add(column, sum) };
                        }
                    }
                    (left, right) = (left.wrapping_add(run.left_step), right.wrapping_add(run.right_step));
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    simd.write_f32(out.add((first_row + row) * out_stride + vector * S::LANES), sums[row][vector]);
                }
            }
        }
    }
}
