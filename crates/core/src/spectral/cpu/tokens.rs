//! Kernels on the rows of one unit, `[channels, TOKENS]`: bias, RMS norm and the gate.

use std::f32::consts::LOG2_E;

use melwave_kernels::Isa;
use melwave_kernels::channel_major::TOKENS;
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

use crate::spectral::constants::NORM_EPSILON;

pub type Row = [f32; TOKENS];

/// The vectors in a row, with the fewest lanes.
pub const MOST_BANDS: usize = 8;

#[inline]
pub fn rows(values: &[f32]) -> &[Row] {
    values.as_chunks().0
}

#[inline]
pub fn rows_mut(values: &mut [f32]) -> &mut [Row] {
    values.as_chunks_mut().0
}

/// A unit's channels, and its row of inverse RMS.
#[inline]
pub fn split(unit: &[f32]) -> (&[Row], &Row) {
    let (scales, channels) = rows(unit).split_last().expect("a unit has rows");
    (channels, scales)
}

/// The vectors in a row.
#[inline(always)]
pub fn bands<S: Simd>(_: S) -> usize {
    TOKENS / S::LANES
}

#[inline(always)]
pub fn get<S: Simd>(simd: S, row: &Row, band: usize) -> S::Vector {
    simd.load(&row[band * S::LANES..])
}

#[inline(always)]
pub fn set<S: Simd>(simd: S, row: &mut Row, band: usize, value: S::Vector) {
    simd.store(&mut row[band * S::LANES..], value);
}

pub fn add_bias(isa: Isa, bias: &[f32], values: &mut [f32]) {
    dispatch_f32!(isa, |simd| for (row, &bias) in rows_mut(values).iter_mut().zip(bias) {
        for band in 0..bands(simd) {
            set(simd, row, band, get(simd, row, band) + simd.splat(bias));
        }
    });
}

/// Fills a unit's row of inverse RMS. It is zero past the tile's `frames`, which pads the filter's input with zeros.
pub fn measure_rms(isa: Isa, frames: usize, unit: &mut [f32]) {
    let (scales, channels) = rows_mut(unit).split_last_mut().expect("a unit has rows");
    dispatch_f32!(isa, |simd| {
        let mut squares = [simd.splat(0.0); MOST_BANDS];
        for row in &*channels {
            for (band, sum) in squares[..bands(simd)].iter_mut().enumerate() {
                *sum = get(simd, row, band).mul_add(get(simd, row, band), *sum);
            }
        }
        for (band, sum) in squares[..bands(simd)].iter().enumerate() {
            let mean = sum.mul_add(simd.splat(1.0 / channels.len() as f32), simd.splat(NORM_EPSILON));
            set(simd, scales, band, mean.rsqrt().where_positive(simd.first_lanes(frames)));
        }
    });
}

pub fn normalize(isa: Isa, unit: &[f32], out: &mut [f32]) {
    let (channels, scales) = split(unit);
    dispatch_f32!(isa, |simd| for (row, out) in channels.iter().zip(rows_mut(out)) {
        for band in 0..bands(simd) {
            set(simd, out, band, get(simd, row, band) * get(simd, scales, band));
        }
    });
}

#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    (simd.splat(1.0) + simd.exp2(x * simd.splat(-LOG2_E))).recip()
}

/// SwiGLU. `preacts` has the gates and then the values, without their `bias`; the result replaces the gates.
pub fn swiglu(isa: Isa, bias: &[f32], preacts: &mut [f32]) {
    let ((gates, values), bias) = (rows_mut(preacts).split_at_mut(bias.len() / 2), bias.split_at(bias.len() / 2));
    let rows = gates.iter_mut().zip(&*values).zip(bias.0.iter().zip(bias.1));
    dispatch_f32!(isa, |simd| for ((gates, values), (&gate_bias, &value_bias)) in rows {
        for band in 0..bands(simd) {
            let gate = get(simd, gates, band) + simd.splat(gate_bias);
            set(simd, gates, band, sigmoid(simd, gate) * (gate * (get(simd, values, band) + simd.splat(value_bias))));
        }
    });
}
