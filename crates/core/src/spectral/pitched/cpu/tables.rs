//! A recipe as the kernels take it, and each thread's memory.

use melwave_kernels::channel_major::Operands;
use melwave_kernels::row_major::Matmul;
use melwave_kernels::simd::MOST_LANES;
use melwave_kernels::{Floats, Isa, Pool};

use super::fourier::{Fourier, FourierScratch};
use super::projection::BandMatrix;
use super::templates::Templates;
use crate::spectral::SpectralConfig;
use crate::spectral::constants::PITCHES;
use crate::spectral::pitched::{PitchedTransform, Refinement};

pub type Threads<'a> = melwave_kernels::Threads<'a, Scratch>;

pub struct Scratch {
    pub matmul: Matmul,
    pub fourier: FourierScratch,
    pub projection: Floats,
    pub buffers: [Floats; 5],
}

impl Scratch {
    pub fn for_pool(pool: &Pool, operands: Operands) -> Vec<Self> {
        let new = |_| Self {
            matmul: Matmul::new(operands),
            fourier: FourierScratch::default(),
            projection: Floats::default(),
            buffers: Default::default(),
        };
        (0..pool.threads()).map(new).collect()
    }
}

pub struct Tables {
    pub operands: Operands,
    pub isa: Isa,
    pub config: SpectralConfig,
    pub recipe: PitchedTransform,
    /// Of a token: its channels, and those with their padding.
    pub channels: usize,
    pub width: usize,
    /// The bins of all bands, and the mel's bands, each rounded up to whole vectors.
    pub padded_bins: usize,
    pub padded_mels: usize,
    pub fourier: Fourier,
    pub basis: BandMatrix,
    pub spread: BandMatrix,
    /// A row for each candidate, and with `refine` those of its combs.
    pub(super) sieve: Templates,
    pub(super) combs: Option<Templates>,
    /// For each padded bin: 1 if the spectrum has it, and the tables of those names.
    pub present: Floats,
    pub low: Floats,
    pub pulsed: Floats,
    pub advance: Floats,
    /// For each sample of a frame, from -½ to ½.
    pub time: Floats,
    /// Stands for any row beyond a sequence's ends.
    zeros: Floats,
}

fn padded(values: impl IntoIterator<Item = f32>, len: usize) -> Floats {
    let mut floats = Floats::default();
    floats.zeroed(len).iter_mut().zip(values).for_each(|(out, value)| *out = value);
    floats
}

impl Tables {
    pub fn new(recipe: PitchedTransform, config: &SpectralConfig, operands: Operands) -> Self {
        let isa = operands.isa;
        let transform = &recipe.transform;
        let bins = &transform.bins;
        let padded_bins = recipe.octaves.last().map_or(0, |last| last.end()).next_multiple_of(MOST_LANES);
        let mels = transform.mel_bands.len();
        let width = operands.padded(config.width);

        let sieve = |candidate: usize, bin: usize| recipe.sieve[bin * PITCHES + candidate];
        let combs = |Refinement { combs, .. }: &Refinement| {
            let weight = |row: usize, band: usize| combs.rows[row * combs.bands + band];
            Templates::new(isa, [combs.first_rows[PITCHES], combs.bands], weight)
        };
        let advance = |at: usize| {
            let bin = at / (2 * isa.lanes()) * isa.lanes() + at % isa.lanes();
            bins.get(bin).map_or(0.0, |bin| bin.advance[at / isa.lanes() % 2])
        };
        Self {
            operands,
            isa,
            config: *config,
            channels: config.width,
            width,
            padded_bins,
            padded_mels: mels.next_multiple_of(MOST_LANES),
            fourier: Fourier::new(transform.n_fft),
            basis: BandMatrix::new(isa, bins, mels, padded_bins, |bin| bin.basis),
            spread: BandMatrix::new(isa, bins, mels, padded_bins, |bin| bin.spread),
            sieve: Templates::new(isa, [PITCHES, recipe.sieve.len() / PITCHES], sieve),
            combs: recipe.refinement.as_ref().map(combs),
            present: padded(bins.iter().map(|_| 1.0), padded_bins),
            low: padded(recipe.low.iter().copied(), padded_bins),
            pulsed: padded(recipe.pulsed.iter().copied(), padded_bins),
            advance: padded((0..2 * padded_bins).map(advance), 2 * padded_bins),
            time: padded((0..transform.n_fft).map(|at| at as f32 / transform.n_fft as f32 - 0.5), transform.n_fft),
            zeros: padded([], (config.per_bin() * padded_bins).max(recipe.bands() * width)),
            recipe,
        }
    }

    /// The floats of a spectrum: for each vector of bins its real parts, and then its imaginary ones.
    #[inline]
    pub fn spectrum_len(&self) -> usize {
        2 * self.padded_bins
    }

    /// The floats of a frame's features or taps: `[numbers for a bin, padded bins]`.
    #[inline]
    pub fn planes_len(&self) -> usize {
        self.config.per_bin() * self.padded_bins
    }

    /// The floats of a frame's tokens.
    #[inline]
    pub fn tokens_len(&self) -> usize {
        self.recipe.bands() * self.width
    }

    #[inline]
    pub fn or_zeros<'a>(&'a self, row: Option<&'a [f32]>) -> &'a [f32] {
        row.unwrap_or(&self.zeros)
    }
}
