//! The tracker's tables, each row of which is multiplied with one frame. They are always in f32, since rounding in the
//! pitch adds up in the phase.

use std::ops::Range;

use melwave_kernels::simd::{Simd, Vector, dispatch_f32};
use melwave_kernels::{Floats, Isa};

/// So many rows are summed side by side, which keeps the multipliers busy with a single frame.
const GROUP: usize = 64;

pub struct Templates {
    isa: Isa,
    /// Each is `[columns up to the last that is not all zeros, GROUP]`.
    groups: Vec<Floats>,
}

impl Templates {
    pub fn new(isa: Isa, [rows, columns]: [usize; 2], weight: impl Fn(usize, usize) -> f32) -> Self {
        let group = |first: usize| {
            let own = first..rows.min(first + GROUP);
            let is_used = |column: &usize| own.clone().any(|row| weight(row, *column) != 0.0);
            let used = (0..columns).rfind(is_used).map_or(1, |last| last + 1);
            let mut group = Floats::default();
            for (column, weights) in group.zeroed(used * GROUP).chunks_exact_mut(GROUP).enumerate() {
                weights.iter_mut().zip(own.clone()).for_each(|(out, row)| *out = weight(row, column));
            }
            group
        };
        Self { isa, groups: (0..rows).step_by(GROUP).map(group).collect() }
    }

    /// The dot products of these `rows` with `frame`, in `scratch`.
    pub fn products<'a>(&self, rows: Range<usize>, frame: &[f32], scratch: &'a mut Floats) -> &'a [f32] {
        let groups = &self.groups[rows.start / GROUP..rows.end.div_ceil(GROUP)];
        let products = scratch.resize(groups.len().max(1) * GROUP);
        dispatch_f32!(self.isa, |simd| for (out, group) in products.chunks_exact_mut(GROUP).zip(groups) {
            multiply(simd, group, frame, out);
        });
        &products[rows.start % GROUP..][..rows.len()]
    }
}

#[inline(always)]
fn multiply<S: Simd>(simd: S, group: &[f32], frame: &[f32], out: &mut [f32]) {
    let vectors = GROUP / S::LANES;
    let mut sums = [simd.splat(0.0); GROUP / 8];
    for (weights, &value) in simd.vectors(group).chunks_exact(vectors).zip(frame) {
        for (sum, weight) in sums.iter_mut().zip(weights) {
            *sum = weight.mul_add(simd.splat(value), *sum);
        }
    }
    simd.vectors_mut(out).copy_from_slice(&sums[..vectors]);
}
