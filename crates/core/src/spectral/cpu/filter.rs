//! The depthwise filter over 5 frames and 3 bands, on one unit. Frames lie in the lanes, so a step in time is a shift
//! between the vectors of neighbouring tiles.

use melwave_kernels::Isa;
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

use super::tokens::{MOST_BANDS, Row, bands, get, rows, rows_mut, set};
use crate::spectral::constants::{FILTER_BANDS, FILTER_FRAMES, FILTER_TAPS};

/// As [`Tiling::units_around`](super::tiling::Tiling::units_around) gives them.
pub type Around<'a> = [[&'a [f32]; 3]; 3];

/// Runs the body for each band that a unit's filter reads, counted from the one below the unit. Unrolled, so that
/// every index in it is a constant.
#[doc(hidden)]
#[macro_export]
macro_rules! for_each_source {
    ($simd:ident, |$source:ident| $body:block) => {
        $crate::for_each_source!($simd, $source, $body, 0 1 2 3 4 5 6 7 8 9)
    };
    ($simd:ident, $source:ident, $body:block, $($index:literal)*) => {$({
        let $source: usize = $index;
        if $source < bands($simd) + 2 $body
    })*};
}
pub use for_each_source;

/// One row of each of the nine units.
#[inline(always)]
pub fn rows_at<'a>(units: &[[&'a [Row]; 3]; 3], row: usize) -> [[&'a Row; 3]; 3] {
    let [below, own, above] = units;
    [
        [&below[0][row], &below[1][row], &below[2][row]],
        [&own[0][row], &own[1][row], &own[2][row]],
        [&above[0][row], &above[1][row], &above[2][row]],
    ]
}

/// A source band's vectors in the tile before, the own one and the one after.
#[inline(always)]
pub fn in_three_tiles<S: Simd>(simd: S, rows: &[[&Row; 3]; 3], source: usize) -> [S::Vector; 3] {
    let place = source + bands(simd) - 1;
    let rows = rows[place / bands(simd)];
    let band = place % bands(simd);
    [get(simd, rows[0], band), get(simd, rows[1], band), get(simd, rows[2], band)]
}

/// The own tile's frames, moved by −2 to 2.
#[inline(always)]
pub fn shifts<S: Simd>(_: S, [before, own, after]: [S::Vector; 3]) -> [S::Vector; FILTER_FRAMES] {
    let last = before.lanes_from(own, S::LANES - 1);
    let next = own.lanes_from(after, 1);
    [before.lanes_from(own, S::LANES - 2), last, own, next, own.lanes_from(after, 2)]
}

/// Normalizes the units `around`, and filters them.
pub fn forward(isa: Isa, weights: &[f32], around: Around, out: &mut [f32]) {
    let weights = weights.as_chunks::<FILTER_TAPS>().0;
    let units = around.map(|units| units.map(|unit| &rows(unit)[..weights.len() + 1]));
    dispatch_f32!(isa, |simd| {
        // A copy, so that the loop holds pointers to nine rows and not to eighteen.
        let mut scales = [[simd.splat(0.0); 3]; MOST_BANDS + 2];
        for_each_source!(simd, |source| {
            scales[source] = in_three_tiles(simd, &rows_at(&units, weights.len()), source);
        });
        for (channel, (weights, out)) in weights.iter().zip(rows_mut(out)).enumerate() {
            let rows = rows_at(&units, channel);
            let mut sums = [simd.splat(0.0); MOST_BANDS];
            for_each_source!(simd, |source| {
                let values = in_three_tiles(simd, &rows, source);
                let scales = scales[source];
                let shifts = shifts(simd, [values[0] * scales[0], values[1] * scales[1], values[2] * scales[2]]);
                for step in 0..FILTER_BANDS {
                    let band = source.wrapping_sub(step);
                    if band < bands(simd) {
                        for (shift, values) in shifts.iter().enumerate() {
                            sums[band] = values.mul_add(simd.splat(weights[FILTER_BANDS * shift + step]), sums[band]);
                        }
                        if step == FILTER_BANDS - 1 {
                            set(simd, out, band, sums[band]);
                        }
                    }
                }
            });
        }
    });
}
