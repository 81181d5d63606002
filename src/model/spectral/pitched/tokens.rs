//! The backward kernels on tokens: bias, RMS norm, the gate and the depthwise filter.

use std::ops::Range;

use melwave_core::spectral::constants::{FILTER_BANDS, FILTER_FRAMES};
use melwave_core::spectral::cpu::tokens::sigmoid;
use melwave_core::spectral::pitched::cpu::rows::Rows;
use melwave_core::spectral::pitched::cpu::tables::Tables;
use melwave_core::spectral::pitched::cpu::tokens::Tokens;
use melwave_kernels::simd::{Vector, dispatch_f32};

/// Adds each of `rows` to `sums`.
pub fn add_rows(tables: &Tables, rows: &[f32], sums: &mut [f32]) {
    dispatch_f32!(tables.isa, |simd| for row in rows.chunks_exact(sums.len()) {
        for (sum, &value) in simd.vectors_mut(sums).iter_mut().zip(simd.vectors(row)) {
            *sum = *sum + value;
        }
    });
}

/// Adds to `sums` the gradients of these `frames` of `tokens`, from the `grads` of their normalized values.
pub fn normalize_backward(tables: &Tables, tokens: &Tokens, frames: Range<usize>, grads: &[f32], sums: &mut [f32]) {
    let inputs = tokens.normalized.rows(frames.clone()).chunks_exact(tables.width).zip(tokens.rms.rows(frames));
    let outputs = grads.chunks_exact(tables.width).zip(sums.chunks_exact_mut(tables.width));
    dispatch_f32!(tables.isa, |simd| for ((row, rms), (grads, sums)) in inputs.zip(outputs) {
        let pairs = simd.vectors(row).iter().zip(simd.vectors(grads));
        let mut dot = simd.splat(0.0);
        for (value, &grad) in pairs.clone() {
            dot = value.mul_add(grad, dot);
        }
        let radial = simd.splat(-dot.sum_lanes() / tables.channels as f32);
        for (sum, (value, &grad)) in simd.vectors_mut(sums).iter_mut().zip(pairs) {
            *sum = value.mul_add(radial, grad).mul_add(simd.splat(rms.recip()), *sum);
        }
    });
}

/// Replaces `preacts` by their gradients, and the `grads` of SwiGLU's result by that result.
pub fn swiglu_backward(tables: &Tables, preacts: &mut [f32], grads: &mut [f32]) {
    let half = 2 * tables.width;
    dispatch_f32!(tables.isa, |simd| for (preacts, grads) in
        preacts.chunks_exact_mut(2 * half).zip(grads.chunks_exact_mut(half))
    {
        let (gates, values) = preacts.split_at_mut(half);
        let inputs = simd.vectors_mut(gates).iter_mut().zip(simd.vectors_mut(values));
        for (grad, (gate, value)) in simd.vectors_mut(grads).iter_mut().zip(inputs) {
            let sigmoid = sigmoid(simd, *gate);
            let silu = *gate * sigmoid;
            *gate = *grad * *value * silu.mul_add(simd.splat(1.0) - sigmoid, sigmoid);
            [*value, *grad] = [*grad * silu, silu * *value];
        }
    });
}

/// Adds to `sums`, `[FILTER_TAPS, width]`, from the `grads` of one frame's filtered `input`.
pub fn add_filter_grad(tables: &Tables, input: &Rows, frame: usize, grads: &[f32], sums: &mut [f32]) {
    let bands = tables.recipe.bands();
    let frames: [&[f32]; FILTER_FRAMES] =
        std::array::from_fn(|step| tables.or_zeros(input.beside(frame, step as isize + 1 - FILTER_FRAMES as isize)));
    dispatch_f32!(tables.isa, |simd| {
        let vectors = tables.width / simd.lanes();
        let grads = &simd.vectors(grads)[..bands * vectors];
        let sums = simd.vectors_mut(sums);
        let mut rows = [grads; FILTER_FRAMES];
        for (row, frame) in rows.iter_mut().zip(frames) {
            *row = &simd.vectors(frame)[..grads.len()];
        }
        for channel in 0..vectors {
            let zero = simd.splat(0.0);
            let mut taps = [[zero; FILTER_BANDS]; FILTER_FRAMES];
            // Of the bands above the source, at it, and below it.
            let mut around = [grads[channel], zero, zero];
            for at in (channel..grads.len()).step_by(vectors) {
                around = [grads.get(at + vectors).copied().unwrap_or(zero), around[0], around[1]];
                for (row, taps) in rows.iter().zip(&mut taps) {
                    for (tap, &grad) in taps.iter_mut().zip(&around) {
                        *tap = row[at].mul_add(grad, *tap);
                    }
                }
            }
            for (tap, &sum) in taps.as_flattened().iter().enumerate() {
                sums[tap * vectors + channel] = sums[tap * vectors + channel] + sum;
            }
        }
    });
}
