//! A recipe, as the kernels take it.

use anyhow::Result;
use melwave_core::spectral::Plan;
use melwave_core::spectral::pitched::PitchedTransform;

use crate::config::MelConfig;
use melwave_cuda::device::GpuBuffer;
use melwave_cuda::kernels::spectral::{BinRow, Launcher, RecipeTables, Slice, Stft, TokenShape};

pub struct Tables {
    pub stft: Stft,
    pub shape: TokenShape,
    pub n_fft: usize,
    pub mels: usize,
    /// How many of the plan's it has bands in.
    pub octaves: usize,
    /// `[bands, TRAITS]`, or empty without the pitch source.
    pub traits: GpuBuffer<f32>,
    /// Of the pitch source's largest tables.
    source_floats: usize,
}

/// The octave of each slice of eight bands.
fn slice_octaves(plan: &Plan) -> impl Iterator<Item = usize> {
    plan.octaves.iter().enumerate().flat_map(|(index, octave)| std::iter::repeat_n(index, octave.bands / 8))
}

fn slices(plan: &Plan) -> Vec<Slice> {
    let mut end = 0;
    let slice = |octave: usize| {
        let width = (plan.octaves[octave].bins * plan.config.per_bin()).next_multiple_of(8);
        end += 8 * width;
        Slice { first_column: end - 8 * width, width }
    };
    slice_octaves(plan).map(slice).collect()
}

impl Tables {
    pub fn new(plan: &Plan, recipe: &MelConfig, on: &Launcher) -> Result<Self> {
        let transform = plan.transform_of(recipe);
        let source = plan.config.is_pitched().then(|| PitchedTransform::new(&plan.config, recipe));
        let octaves = plan.octaves_of(recipe.n_fft);
        let shape = TokenShape {
            width: plan.config.width,
            bands: octaves.iter().map(|octave| octave.bands).sum(),
            slices: slices(plan),
            is_causal: source.is_some(),
        };
        let of_slice = |(slice, octave): (Slice, usize)| {
            let bins = plan.octaves[octave].bins;
            let per_bin = plan.config.per_bin();
            (0..8 * bins).map(move |bin| (slice.first_column + bin / bins * slice.width + bin % bins * per_bin) as u32)
        };
        let column = shape.slices.iter().copied().zip(slice_octaves(plan)).flat_map(of_slice);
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
            per_bin: plan.config.per_bin(),
            squared: transform.squared,
            levels: [transform.gain_epsilon, transform.offset, transform.least, transform.most],
            source: source.as_ref(),
        };
        Ok(Self {
            stft: Stft::new(on, &tables)?,
            traits: on.gpu.upload(source.as_ref().map_or(&[], |source| source.traits.as_flattened()))?,
            source_floats: source.map_or(0, |source| {
                source.sieve.len()
                    + source.refinement.map_or(0, |own| own.combs.rows.len() + own.combs.first_rows.len())
            }),
            shape,
            n_fft: recipe.n_fft,
            mels: recipe.mels,
            octaves: octaves.len(),
        })
    }

    /// At least what it holds on the device.
    pub fn bytes(&self) -> usize {
        4 * (self.n_fft * 48 + self.source_floats + self.traits.len()) + 128 * self.mels
    }
}
