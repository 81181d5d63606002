//! Matmuls of bf16 on AMX, the matrix unit of recent Xeons, whose vector instructions gain nothing from bf16.

use super::block::Block;
use crate::prefetch::PrefetchQueue;
use crate::simd::amx::{Amx, SIDE, Unit};
use crate::simd::{Avx512, Simd};
use crate::{View, ViewMut};

/// AMX gets through a square in the time of so many steps of the vector kernel.
const PREFETCH_STEPS: usize = 8;

/// # Safety
/// As for [`Block::compute_on_vectors`].
pub(super) unsafe fn compute(amx: Amx, block: &Block, prefetches: &mut PrefetchQueue) {
    assert!(block.runs.iter().all(|run| run.left_step == 1 && run.depth.is_multiple_of(SIDE)));
    assert!(block.columns.is_multiple_of(2 * SIDE));
    // SAFETY: the caller's promise is the same, and the block consists of whole squares.
    unsafe {
        match amx {
            Amx::Hardware(unit) => sweep(unit, block, prefetches),
            #[cfg(test)]
            Amx::Emulated => sweep(crate::simd::amx::emulated::Emulated, block, prefetches),
        }
    }
}

/// Registers 0 to 3 hold two by two squares of sums, 4 and 5 their rows of the left operand, and 6 and 7 their
/// columns of the right.
unsafe fn sweep(unit: impl Unit, block: &Block, prefetches: &mut PrefetchQueue) {
    for row in (0..block.rows).step_by(2 * SIDE) {
        // Unused registers keep their full height, since a new layout is slow to load.
        let height = |first: usize| if first < block.rows { (block.rows - first).min(SIDE) } else { SIDE } as u8;
        let upper = height(row);
        let lower = height(row + SIDE);
        unit.configure([upper, upper, lower, lower, upper, lower, SIDE as u8, SIDE as u8]);
        for column in (0..block.columns).step_by(2 * SIDE) {
            // SAFETY: the promise of `compute` is passed on, and the registers end with the block's rows.
            unsafe {
                match row + SIDE < block.rows {
                    true => squares::<true>(unit, block, (row, column), prefetches),
                    false => squares::<false>(unit, block, (row, column), prefetches),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn squares<const LOWER: bool>(
    unit: impl Unit,
    block: &Block,
    (row, column): (usize, usize),
    prefetches: &mut PrefetchQueue,
) {
    let Block { runs, start, start_stride, out, out_stride, .. } = *block;
    let depth: usize = runs.iter().map(|run| run.depth).sum();
    let mut ahead = prefetches.take(depth / SIDE * PREFETCH_STEPS, out.addr());
    // SAFETY: all addresses lie in the block's rows and columns, which the caller of `compute` vouches for.
    unsafe {
        let start = start.add(row * start_stride + column);
        let out = out.add(row * out_stride + column);
        unit.load::<0>(start, start_stride);
        unit.load::<1>(start.add(SIDE), start_stride);
        if LOWER {
            unit.load::<2>(start.add(SIDE * start_stride), start_stride);
            unit.load::<3>(start.add(SIDE * start_stride + SIDE), start_stride);
        }
        for run in runs {
            for k in (0..run.depth).step_by(SIDE) {
                let left = run.left.add(row * run.row_stride + k);
                let right = run.right.add(k * run.right_step + column);
                unit.load::<4>(left, run.row_stride);
                unit.load::<6>(right, run.right_step);
                unit.multiply::<0, 4, 6>();
                unit.load::<7>(right.add(SIDE), run.right_step);
                unit.multiply::<1, 4, 7>();
                if LOWER {
                    unit.load::<5>(left.add(SIDE * run.row_stride), run.row_stride);
                    unit.multiply::<2, 5, 6>();
                    unit.multiply::<3, 5, 7>();
                }
                (0..PREFETCH_STEPS).for_each(|_| ahead.advance());
            }
        }
        unit.store::<0>(out, out_stride);
        unit.store::<1>(out.add(SIDE), out_stride);
        if LOWER {
            unit.store::<2>(out.add(SIDE * out_stride), out_stride);
            unit.store::<3>(out.add(SIDE * out_stride + SIDE), out_stride);
        }
    }
}

/// Transposes whole squares, since AMX reads its left operand only along rows.
pub fn transpose(simd: Avx512<true>, words: View<f32>, out: ViewMut<f32>) {
    let out = out.into_view();
    assert_eq!((out.height(), out.width()), (words.width(), words.height()));
    assert!(words.height().is_multiple_of(SIDE) && words.width().is_multiple_of(SIDE));
    // SAFETY: `simd` proves the instructions; both views have each square, and `out` was borrowed exclusively.
    simd.enter(
        #[inline(always)]
        || unsafe {
            for column in (0..words.width()).step_by(SIDE) {
                for row in (0..words.height()).step_by(SIDE) {
                    let mut square = [simd.splat(0.0); SIDE];
                    for (line, vector) in square.iter_mut().enumerate() {
                        *vector = simd.read_f32(words.at(row + line, column));
                    }
                    simd.transpose(&mut square);
                    for (line, &vector) in square.iter().enumerate() {
                        simd.write_f32(out.at(column + line, row).cast_mut(), vector);
                    }
                }
            }
        },
    );
}
