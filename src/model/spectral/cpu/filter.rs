//! The depthwise filter over 5 frames and 3 bands, on one unit. Frames lie in the lanes, so a step in time is a shift
//! between the vectors of neighbouring tiles.

use super::tokens::{MOST_BANDS, Row, bands, get, rows, rows_mut, set, split};
use melwave_kernels::Isa;
use melwave_kernels::simd::{MOST_LANES, Simd, Vector, dispatch_f32};

pub const TAPS: usize = 15;
/// The row stride of the weights' gradient.
pub const GRAD_STRIDE: usize = MOST_LANES;

/// As [`Tiling::units_around`](super::tiling::Tiling::units_around) gives them.
type Around<'a> = [[&'a [f32]; 3]; 3];

/// Runs the body for each band that a unit's filter reads, counted from the one below the unit. Unrolled, so that
/// every index in it is a constant.
macro_rules! for_each_source {
    ($simd:ident, |$source:ident| $body:block) => {
        for_each_source!($simd, $source, $body, 0 1 2 3 4 5 6 7 8 9)
    };
    ($simd:ident, $source:ident, $body:block, $($index:literal)*) => {$({
        let $source: usize = $index;
        if $source < bands($simd) + 2 $body
    })*};
}

/// One row of each of the nine units.
#[inline(always)]
fn rows_at<'a>(units: &[[&'a [Row]; 3]; 3], row: usize) -> [[&'a Row; 3]; 3] {
    let [below, own, above] = units;
    [
        [&below[0][row], &below[1][row], &below[2][row]],
        [&own[0][row], &own[1][row], &own[2][row]],
        [&above[0][row], &above[1][row], &above[2][row]],
    ]
}

/// A source band's vectors in the tile before, the own one and the one after.
#[inline(always)]
fn in_three_tiles<S: Simd>(simd: S, rows: &[[&Row; 3]; 3], source: usize) -> [S::Vector; 3] {
    let place = source + bands(simd) - 1;
    let (rows, band) = (rows[place / bands(simd)], place % bands(simd));
    [get(simd, rows[0], band), get(simd, rows[1], band), get(simd, rows[2], band)]
}

/// The own tile's frames, moved by −2 to 2.
#[inline(always)]
fn shifts<S: Simd>(_: S, [before, own, after]: [S::Vector; 3]) -> [S::Vector; 5] {
    let (last, next) = (before.lanes_from(own, S::LANES - 1), own.lanes_from(after, 1));
    [before.lanes_from(own, S::LANES - 2), last, own, next, own.lanes_from(after, 2)]
}

/// Normalizes the units `around`, and filters them.
pub fn forward(isa: Isa, weights: &[f32], around: Around, out: &mut [f32]) {
    let weights = weights.as_chunks::<TAPS>().0;
    let units = around.map(|units| units.map(|unit| &rows(unit)[..weights.len() + 1]));
    dispatch_f32!(isa, |simd| {
        // A copy, so that the loop holds pointers to nine rows and not to eighteen.
        let mut scales = [[simd.splat(0.0); 3]; MOST_BANDS + 2];
        for_each_source!(simd, |source| {
            scales[source] = in_three_tiles(simd, &rows_at(&units, weights.len()), source);
        });
        for (channel, (weights, out)) in weights.iter().zip(rows_mut(out)).enumerate() {
            let (rows, mut sums) = (rows_at(&units, channel), [simd.splat(0.0); MOST_BANDS]);
            for_each_source!(simd, |source| {
                let (values, scales) = (in_three_tiles(simd, &rows, source), scales[source]);
                let shifts = shifts(simd, [values[0] * scales[0], values[1] * scales[1], values[2] * scales[2]]);
                for step in 0..3 {
                    let band = source.wrapping_sub(step);
                    if band < bands(simd) {
                        for (shift, values) in shifts.iter().enumerate() {
                            sums[band] = values.mul_add(simd.splat(weights[3 * shift + step]), sums[band]);
                        }
                        if step == 2 {
                            set(simd, out, band, sums[band]);
                        }
                    }
                }
            });
        }
    });
}

/// From the gradients of the filter's results `around` a `unit`, to those of its normalized values and the weights.
pub fn backward(isa: Isa, weights: &[f32], around: Around, unit: &[f32], out: &mut [f32], weight_grads: &mut [f32]) {
    let (weights, (inputs, scales)) = (weights.as_chunks::<TAPS>().0, split(unit));
    let units = around.map(|units| units.map(|unit| &rows(unit)[..weights.len()]));
    let outputs = rows_mut(out).iter_mut().zip(weight_grads.as_chunks_mut::<GRAD_STRIDE>().0);
    dispatch_f32!(
        isa,
        |simd| for (channel, (weights, (out, weight_grads))) in weights.iter().zip(outputs).enumerate() {
            let (rows, mut sums) = (rows_at(&units, channel), [simd.splat(0.0); MOST_BANDS]);
            let mut by_tap = [simd.splat(0.0); GRAD_STRIDE];
            for_each_source!(simd, |source| {
                let shifts = shifts(simd, in_three_tiles(simd, &rows, source));
                for step in 0..3 {
                    let band = source.wrapping_sub(step);
                    if band < bands(simd) {
                        let input = get(simd, &inputs[channel], band) * get(simd, scales, band);
                        for (shift, grads) in shifts.iter().enumerate() {
                            let tap = TAPS - 1 - (3 * shift + step);
                            sums[band] = grads.mul_add(simd.splat(weights[tap]), sums[band]);
                            by_tap[tap] = grads.mul_add(input, by_tap[tap]);
                        }
                        if step == 2 {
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
