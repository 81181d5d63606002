//! The tables and launches of the loss's texture terms, which read the spectra of one of its resolutions.

use anyhow::Result;
use melwave_core::spectral::constants::{PATCH_BINS, PATCH_FRAMES, POWER_BANDS, ROUGHNESS_REACH};

use super::fft::FRAME_THREADS;
use super::{Address, View, grid};
use crate::device::{Gpu, GpuBuffer, Launch};

pub struct TextureTerm<'a> {
    /// Of that resolution's STFT: a multiple of 64.
    pub size: usize,
    pub roughness_weight: f32,
    pub shortfall: f32,
    pub steady_weight: f32,
    pub band_weight: f32,
    /// Each power band's first bin, its shares of the bins from there on, and its mean's weight. A bin is in at most two.
    pub bands: Vec<(usize, &'a [f32], f32)>,
}

/// `Texture` in `loss.cu`.
#[derive(Default)]
#[repr(C)]
pub(super) struct RawTexture {
    patches: Address,
    rows: u32,
    columns: u32,
    first_error: u32,
    of_patch: f32,
    roughness_weight: f32,
    shortfall: f32,
    steady: Address,
    first_steady_error: u32,
    of_steady: f32,
    powers: Address,
    tables: [Address; 3],
    first_band_error: u32,
    of_band: f32,
    band_weight: f32,
}

pub(super) struct Texture {
    pub size: usize,
    roughness_weight: f32,
    shortfall: f32,
    steady_weight: f32,
    band_weight: f32,
    /// `PowerBand`s, their shares and `BandPair`s, if there are bands.
    tables: Option<[GpuBuffer<u32>; 3]>,
}

/// How many errors an item has of each kind. Each has a gradient too, and a patch two.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    frames: usize,
    rows: usize,
    columns: usize,
    steady: usize,
    powers: usize,
}

impl Counts {
    fn patches(self) -> usize {
        self.rows * self.columns
    }

    pub fn errors(self) -> usize {
        self.patches() + self.steady + self.powers
    }

    pub fn gradients(self) -> usize {
        self.patches() + self.errors()
    }

    /// Each kernel that has something to do, for so many items.
    pub fn launches(self, items: usize) -> [(&'static str, Launch); 3] {
        [
            ("texture_errors", grid((items * self.patches()).div_ceil(FRAME_THREADS / 32), 1, FRAME_THREADS)),
            ("steady_errors", grid(self.steady / 32, items, FRAME_THREADS)),
            ("band_errors", grid(self.powers / self.frames, items, FRAME_THREADS)),
        ]
    }
}

impl Texture {
    pub fn new(gpu: &Gpu, term: &TextureTerm) -> Result<Self> {
        assert!(term.size.is_multiple_of(64) && [0, POWER_BANDS].contains(&term.bands.len()));
        let mut bands = Vec::new();
        let mut all_shares = Vec::new();
        let mut pairs = vec![[0; 4]; term.size / 2];
        for (band, &(first_bin, shares, weight)) in term.bands.iter().enumerate() {
            bands.extend([first_bin as u32, shares.len() as u32, all_shares.len() as u32, weight.to_bits()]);
            all_shares.extend(shares.iter().map(|share| share.to_bits()));
            for (pair, share) in pairs[first_bin..][..shares.len()].iter_mut().zip(shares) {
                pair[band % 2] = band as u32;
                pair[2 + band % 2] = share.to_bits();
            }
        }
        let tables = || anyhow::Ok([gpu.upload(&bands)?, gpu.upload(&all_shares)?, gpu.upload(pairs.as_flattened())?]);
        let TextureTerm { size, roughness_weight, shortfall, steady_weight, band_weight, .. } = *term;
        Ok(Self {
            size,
            roughness_weight,
            shortfall,
            steady_weight,
            band_weight,
            tables: (!bands.is_empty()).then(tables).transpose()?,
        })
    }

    /// For an item of so many frames.
    pub fn counts(&self, frames: usize) -> Counts {
        Counts {
            frames,
            rows: frames / PATCH_FRAMES,
            columns: (self.size / 2 - 2 * ROUGHNESS_REACH) / PATCH_BINS,
            steady: if self.steady_weight > 0.0 { self.size / 2 } else { 0 },
            powers: if self.tables.is_some() { frames * POWER_BANDS } else { 0 },
        }
    }

    /// Its errors are each item's from `first_error` on, and are multiplied by its `scored` samples.
    pub fn raw(&self, counts: Counts, gradients: View, [items, scored, first_error]: [usize; 3]) -> RawTexture {
        let steady = gradients.after_floats(2 * items * counts.patches());
        let powers = steady.after_floats(items * counts.steady);
        let address = |view: View, count: usize| if count > 0 { view.floats(items * count) } else { 0 };
        RawTexture {
            patches: address(gradients, 2 * counts.patches()),
            rows: counts.rows as u32,
            columns: counts.columns as u32,
            first_error: first_error as u32,
            of_patch: scored as f32 / counts.patches() as f32,
            roughness_weight: self.roughness_weight,
            shortfall: self.shortfall,
            steady: address(steady, counts.steady),
            first_steady_error: (first_error + counts.patches()) as u32,
            of_steady: self.steady_weight * scored as f32 / (counts.frames * self.size / 2) as f32,
            powers: address(powers, counts.powers),
            tables: self.tables.as_ref().map_or([0; 3], |tables| tables.each_ref().map(|table| table.ptr().0)),
            first_band_error: (first_error + counts.patches() + counts.steady) as u32,
            of_band: scored as f32 / (counts.frames * POWER_BANDS) as f32,
            band_weight: self.band_weight,
        }
    }
}
