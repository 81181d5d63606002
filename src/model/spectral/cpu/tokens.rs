//! The backward kernels on the rows of one unit: bias, RMS norm, the gate and the depthwise filter.

use melwave_core::spectral::constants::{FILTER_BANDS, FILTER_TAPS};
use melwave_core::spectral::cpu::filter::{Around, for_each_source, in_three_tiles, rows_at, shifts};
use melwave_core::spectral::cpu::tokens::{MOST_BANDS, bands, get, rows, rows_mut, set, sigmoid, split};
use melwave_kernels::Isa;
use melwave_kernels::simd::{MOST_LANES, Simd, Vector, dispatch_f32};

/// The row stride of the filter's gradient.
pub const GRAD_STRIDE: usize = MOST_LANES;

pub fn add_bias_grad(isa: Isa, grads: &[f32], sums: &mut [f32]) {
    dispatch_f32!(isa, |simd| for (row, sum) in rows(grads).iter().zip(sums) {
        let mut total = get(simd, row, 0);
        for band in 1..bands(simd) {
            total = total + get(simd, row, band);
        }
        *sum += total.sum_lanes();
    });
}

/// Adds to `sums` the gradients of `unit`, from the `grads` of its normalized values.
pub fn normalize_backward(isa: Isa, unit: &[f32], grads: &[f32], sums: &mut [f32]) {
    let (channels, scales) = split(unit);
    dispatch_f32!(isa, |simd| {
        let mut radial = [simd.splat(0.0); MOST_BANDS];
        for (row, grads) in channels.iter().zip(rows(grads)) {
            for (band, sum) in radial[..bands(simd)].iter_mut().enumerate() {
                *sum = get(simd, row, band).mul_add(get(simd, grads, band), *sum);
            }
        }
        for (band, sum) in radial[..bands(simd)].iter_mut().enumerate() {
            *sum = *sum * get(simd, scales, band) * get(simd, scales, band) * simd.splat(-1.0 / channels.len() as f32);
        }
        for ((row, grads), sums) in channels.iter().zip(rows(grads)).zip(rows_mut(sums)) {
            for (band, &radial) in radial[..bands(simd)].iter().enumerate() {
                let grad = get(simd, row, band).mul_add(radial, get(simd, grads, band));
                set(simd, sums, band, grad.mul_add(get(simd, scales, band), get(simd, sums, band)));
            }
        }
    });
}

/// Replaces `preacts` by their gradients, and the `grads` of `swiglu`'s result by that result.
pub fn swiglu_backward(isa: Isa, bias: &[f32], preacts: &mut [f32], grads: &mut [f32]) {
    let ((gates, values), bias) = (rows_mut(preacts).split_at_mut(bias.len() / 2), bias.split_at(bias.len() / 2));
    let rows = gates.iter_mut().zip(values).zip(rows_mut(grads)).zip(bias.0.iter().zip(bias.1));
    dispatch_f32!(isa, |simd| for (((gates, values), grads), (&gate_bias, &value_bias)) in rows {
        for band in 0..bands(simd) {
            let gate = get(simd, gates, band) + simd.splat(gate_bias);
            let value = get(simd, values, band) + simd.splat(value_bias);
            let sigmoid = sigmoid(simd, gate);
            let grad = get(simd, grads, band);
            let silu = gate * sigmoid;
            set(simd, gates, band, grad * value * silu.mul_add(simd.splat(1.0) - sigmoid, sigmoid));
            set(simd, values, band, grad * silu);
            set(simd, grads, band, silu * value);
        }
    });
}

/// From the gradients of the filter's results `around` a `unit`, to those of its normalized values and the weights.
pub fn filter_backward(
    isa: Isa,
    weights: &[f32],
    around: Around,
    unit: &[f32],
    out: &mut [f32],
    weight_grads: &mut [f32],
) {
    let (weights, (inputs, scales)) = (weights.as_chunks::<FILTER_TAPS>().0, split(unit));
    let units = around.map(|units| units.map(|unit| &rows(unit)[..weights.len()]));
    let outputs = rows_mut(out).iter_mut().zip(weight_grads.as_chunks_mut::<GRAD_STRIDE>().0);
    dispatch_f32!(
        isa,
        |simd| for (channel, (weights, (out, weight_grads))) in weights.iter().zip(outputs).enumerate() {
            let rows = rows_at(&units, channel);
            let mut sums = [simd.splat(0.0); MOST_BANDS];
            let mut by_tap = [simd.splat(0.0); GRAD_STRIDE];
            for_each_source!(simd, |source| {
                let shifts = shifts(simd, in_three_tiles(simd, &rows, source));
                for step in 0..FILTER_BANDS {
                    let band = source.wrapping_sub(step);
                    if band < bands(simd) {
                        let input = get(simd, &inputs[channel], band) * get(simd, scales, band);
                        for (shift, grads) in shifts.iter().enumerate() {
                            let tap = FILTER_TAPS - 1 - (FILTER_BANDS * shift + step);
                            sums[band] = grads.mul_add(simd.splat(weights[tap]), sums[band]);
                            by_tap[tap] = grads.mul_add(input, by_tap[tap]);
                        }
                        if step == FILTER_BANDS - 1 {
                            set(simd, out, band, sums[band]);
                        }
                    }
                }
            });
            add_lane_sums(simd, &by_tap, weight_grads);
        }
    );
}

/// Adds the sum of each vector's lanes to its place in `sums`, a square at a time.
#[inline(always)]
fn add_lane_sums<S: Simd>(simd: S, vectors: &[S::Vector; GRAD_STRIDE], sums: &mut [f32; GRAD_STRIDE]) {
    for (vectors, sums) in vectors.chunks_exact(S::LANES).zip(sums.chunks_exact_mut(S::LANES)) {
        let mut square = [simd.splat(0.0); MOST_LANES];
        square[..S::LANES].copy_from_slice(vectors);
        simd.transpose(&mut square);
        let mut total = simd.load(sums);
        for pair in square[..S::LANES].as_chunks::<2>().0 {
            total = total + (pair[0] + pair[1]);
        }
        simd.store(sums, total);
    }
}
