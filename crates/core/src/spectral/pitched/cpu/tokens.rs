//! Kernels on tokens, each a row of padded channels: the RMS norm, the depthwise filter and the gate.

use std::ops::Range;

use melwave_kernels::Floats;
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

use super::rows::Rows;
use super::tables::Tables;
use crate::spectral::Octave;
use crate::spectral::constants::{FILTER_BANDS, FILTER_FRAMES, FILTER_TAPS, NORM_EPSILON};
use crate::spectral::cpu::tokens::sigmoid;

/// Each frame's tokens after their RMS norm, which is how the next layer reads them, and what they were divided by.
#[derive(Default)]
pub struct Tokens {
    pub normalized: Rows,
    pub rms: Rows,
}

/// Consecutive tokens of a sequence, counted over all its frames, to be written.
pub struct TokenRun<'a> {
    pub tokens: Range<usize>,
    pub normalized: &'a mut [f32],
    pub rms: &'a mut [f32],
}

impl Tokens {
    pub fn restart(&mut self, tables: &Tables) {
        self.normalized.restart(tables.tokens_len());
        self.rms.restart(tables.recipe.bands());
    }

    pub fn end(&self) -> usize {
        self.rms.end()
    }

    pub fn forget_before(&mut self, frame: usize) {
        self.normalized.forget_before(frame);
        self.rms.forget_before(frame);
    }

    /// Adds frames up to `end`, in runs of at most so many tokens.
    pub fn runs(&mut self, tables: &Tables, end: usize, tokens: usize) -> impl Iterator<Item = TokenRun<'_>> + use<'_> {
        let firsts = (self.end() * tables.recipe.bands()..).step_by(tokens);
        let parts =
            self.normalized.extend(end).chunks_mut(tokens * tables.width).zip(self.rms.extend(end).chunks_mut(tokens));
        firsts.zip(parts).map(|(first, (normalized, rms))| TokenRun {
            tokens: first..first + rms.len(),
            normalized,
            rms,
        })
    }

    /// Writes these `tokens` as they were before their norm.
    pub fn restore(&self, tables: &Tables, tokens: Range<usize>, out: &mut [f32]) {
        let bands = tables.recipe.bands();
        let frames = tokens.start / bands..tokens.end.div_ceil(bands);
        let rows = self.normalized.rows(frames.clone()).chunks_exact(tables.width).zip(self.rms.rows(frames));
        dispatch_f32!(tables.isa, |simd| {
            for (out, (row, &rms)) in out.chunks_exact_mut(tables.width).zip(rows.skip(tokens.start % bands)) {
                for (out, &value) in simd.vectors_mut(out).iter_mut().zip(simd.vectors(row)) {
                    *out = value * simd.splat(rms);
                }
            }
        });
    }
}

impl TokenRun<'_> {
    /// From the tokens before their norm.
    pub fn normalize(&mut self, tables: &Tables) {
        dispatch_f32!(tables.isa, |simd| {
            for (row, rms) in self.normalized.chunks_exact_mut(tables.width).zip(&mut *self.rms) {
                let row = simd.vectors_mut(row);
                let mut squares = simd.splat(0.0);
                for value in &*row {
                    squares = value.mul_add(*value, squares);
                }
                *rms = (squares.sum_lanes() / tables.channels as f32 + NORM_EPSILON).sqrt();
                let scale = simd.splat(rms.recip());
                for value in row {
                    *value = *value * scale;
                }
            }
        });
    }
}

/// Filters these `tokens` of `rows`, each from the frames that begin so many `steps` after its own. `weights` are
/// `[FILTER_TAPS, width]`.
pub fn filter(tables: &Tables, weights: &[f32], rows: &Rows, steps: isize, tokens: Range<usize>, mut out: &mut [f32]) {
    let bands = tables.recipe.bands();
    for frame in tokens.start / bands..tokens.end.div_ceil(bands) {
        let own = tokens.start.saturating_sub(frame * bands)..bands.min(tokens.end - frame * bands);
        let frames = std::array::from_fn(|step| tables.or_zeros(rows.beside(frame, steps + step as isize)));
        let out = out.split_off_mut(..own.len() * tables.width).expect("a row for each token");
        dispatch_f32!(tables.isa, |simd| filter_frame(simd, weights, frames, own, bands, out));
    }
}

/// Slides along the bands, so that each value is loaded once for the three sums that it is part of.
#[inline(always)]
fn filter_frame<S: Simd>(
    simd: S,
    weights: &[f32],
    frames: [&[f32]; FILTER_FRAMES],
    own: Range<usize>,
    bands: usize,
    out: &mut [f32],
) {
    let weights = simd.vectors(weights);
    let vectors = weights.len() / FILTER_TAPS;
    let out = simd.vectors_mut(out);
    let mut rows = [weights; FILTER_FRAMES];
    for (row, frame) in rows.iter_mut().zip(frames) {
        *row = &simd.vectors(frame)[..bands * vectors];
    }
    for channel in 0..vectors {
        let zero = simd.splat(0.0);
        let mut taps = [[zero; FILTER_BANDS]; FILTER_FRAMES];
        for (tap, weight) in taps.as_flattened_mut().iter_mut().enumerate() {
            *weight = weights[tap * vectors + channel];
        }
        // Of the band below the source, and of the source's own.
        let mut sums = [zero; 2];
        for source in own.start.saturating_sub(1)..own.end + 1 {
            let [mut below, mut same] = sums;
            let mut above = zero;
            if source < bands {
                for (row, taps) in rows.iter().zip(&taps) {
                    let value = row[source * vectors + channel];
                    below = value.mul_add(taps[2], below);
                    same = value.mul_add(taps[1], same);
                    above = value.mul_add(taps[0], above);
                }
            }
            if source > own.start {
                out[(source - 1 - own.start) * vectors + channel] = below;
            }
            sums = [same, above];
        }
    }
}

/// SwiGLU. Each row of `preacts` has the gates and then the values.
pub fn swiglu(tables: &Tables, preacts: &[f32], gated: &mut [f32]) {
    let half = 2 * tables.width;
    dispatch_f32!(tables.isa, |simd| {
        for (preacts, gated) in preacts.chunks_exact(2 * half).zip(gated.chunks_exact_mut(half)) {
            let (gates, values) = preacts.split_at(half);
            let inputs = simd.vectors(gates).iter().zip(simd.vectors(values));
            for (out, (&gate, &value)) in simd.vectors_mut(gated).iter_mut().zip(inputs) {
                *out = sigmoid(simd, gate) * (gate * value);
            }
        }
    });
}

/// Copies an octave's tokens out of whole `frames` of them.
pub fn of_octave<'a>(tables: &Tables, octave: &Octave, frames: &[f32], out: &'a mut Floats) -> &'a mut [f32] {
    let len = octave.bands * tables.width;
    let out = out.resize(frames.len() / tables.tokens_len() * len);
    for (out, frame) in out.chunks_exact_mut(len).zip(frames.chunks_exact(tables.tokens_len())) {
        out.copy_from_slice(&frame[octave.first_band * tables.width..][..len]);
    }
    out
}

/// Adds an octave's tokens to their places in whole `frames`.
pub fn add_octave(tables: &Tables, octave: &Octave, own: &[f32], frames: &mut [f32]) {
    dispatch_f32!(tables.isa, |_simd| {
        for (own, frame) in
            own.chunks_exact(octave.bands * tables.width).zip(frames.chunks_exact_mut(tables.tokens_len()))
        {
            for (sum, value) in frame[octave.first_band * tables.width..].iter_mut().zip(own) {
                *sum += value;
            }
        }
    });
}
