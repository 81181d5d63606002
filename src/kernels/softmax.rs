//! The loss and its gradient, from a tile of logits.

use melwave_kernels::simd::{Simd, Vector, dispatch};
use melwave_kernels::{Element, Isa, ViewMut};

/// Gives each row's negative log-likelihood, and on request the gradients of `scale` times their sum. Spoils `logits`.
pub fn cross_entropy<E: Element>(
    isa: Isa,
    mut logits: ViewMut<f32>,
    targets: &[u32],
    mut nll: ViewMut<f32>,
    mut grads: Option<(f32, ViewMut<E>)>,
) {
    dispatch!(isa, |simd| for (row, &target) in targets.iter().enumerate() {
        let values = logits.row(row);
        let target = target as usize;
        let chosen = values[target];
        let (largest, total) = exponentiate(simd, values);
        nll.row(row)[0] = total.ln() - (chosen - largest);
        if let Some((scale, grads)) = &mut grads {
            values[target] -= total;
            let factor = simd.splat(*scale / total);
            for (values, out) in values.chunks_exact(simd.lanes()).zip(grads.row(row).chunks_exact_mut(simd.lanes())) {
                simd.store(out, simd.load(values) * factor);
            }
        }
    });
}

/// Replaces each value by `exp(value - largest)`, and returns the largest and the total.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, values: &mut [f32]) -> (f32, f32) {
    let mut largest = simd.splat(f32::NEG_INFINITY);
    for chunk in values.chunks_exact(S::LANES) {
        largest = largest.max(simd.load(chunk));
    }
    let largest = largest.max_lane();
    let mut total = simd.splat(0.0);
    for chunk in values.chunks_exact_mut(S::LANES) {
        let power = simd.exp(simd.load(chunk) - simd.splat(largest));
        simd.store(chunk, power);
        total = total + power;
    }
    (largest, total.sum_lanes())
}
