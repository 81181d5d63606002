//! A plan's recipe, as the kernels take them.

use anyhow::Result;
use melwave_core::spectral::constants::PER_BIN;
use melwave_core::spectral::{Plan, Transform};

use melwave_cuda::kernels::spectral::{BinRow, Launcher, RecipeTables, Slice, Stft, TokenShape};

/// The octave of each slice of eight bands.
pub fn slice_octaves(plan: &Plan) -> [usize; 5] {
    std::array::from_fn(|slice| plan.octaves.partition_point(|octave| octave.first_band <= 8 * slice) - 1)
}

pub fn token_shape(plan: &Plan) -> TokenShape {
    let mut end = 0;
    let slices = slice_octaves(plan).map(|octave| {
        let slice = Slice { first_column: end, width: (plan.octaves[octave].bins * PER_BIN).next_multiple_of(8) };
        end += 8 * slice.width;
        slice
    });
    TokenShape { width: plan.config.width, slices }
}

pub fn stft(plan: &Plan, transform: &Transform, shape: &TokenShape, on: &Launcher) -> Result<Stft> {
    let of_slice = |(slice, octave): (Slice, usize)| {
        let bins = plan.octaves[octave].bins;
        (0..8 * bins).map(move |bin| (slice.first_column + bin / bins * slice.width + bin % bins * PER_BIN) as u32)
    };
    let column = shape.slices.into_iter().zip(slice_octaves(plan)).flat_map(of_slice);
    let tables = RecipeTables {
        hop: transform.hop,
        window: &transform.window,
        synthesis: &transform.synthesis,
        basis: transform.bins.iter().map(|bin| BinRow { bands: bin.bands, weights: bin.basis }).collect(),
        spread: transform.bins.iter().map(|bin| BinRow { bands: bin.bands, weights: bin.spread }).collect(),
        advance: transform.bins.iter().map(|bin| bin.advance).collect(),
        bands: transform.mel_bands.iter().map(|band| [band.scale, band.shift, band.inverse_sum]).collect(),
        column: column.take(transform.bins.len()).collect(),
        columns: shape.columns(),
        squared: transform.squared,
        levels: [transform.gain_epsilon, transform.offset, transform.least, transform.most],
    };
    Stft::new(on, &tables)
}
