//! A plan's recipe and objective, as the kernels take them.

use anyhow::Result;

use crate::device::cuda::Gpu;
use crate::kernels::cuda::spectral::{BinRow, Launcher, LossTerm, Objective, RecipeTables, Slice, Stft, TokenShape};
use crate::model::spectral::loss::{PULSE_HOPS, PULSE_SIZE, unit_window};
use crate::model::spectral::plan::{PER_BIN, Plan};
use crate::model::spectral::transform::Transform;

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
    TokenShape { width: plan.width, slices }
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

pub fn objective(plan: &Plan, gpu: &Gpu) -> Result<Objective> {
    let [a, b, c, d] = plan.loss.resolutions.each_ref().map(|own| LossTerm {
        window: &own.window,
        hop: own.hop,
        bin_weights: &own.bin_weights,
        weight: own.weight,
        phase: own.phase,
    });
    let window = &unit_window(PULSE_SIZE);
    let [e, f] =
        PULSE_HOPS.map(|hop| LossTerm { window, hop, bin_weights: &[], weight: plan.loss.pulse_weight, phase: 0.0 });
    Objective::new(gpu, [a, b, c, d, e, f], plan.loss.pulse_coupling)
}
