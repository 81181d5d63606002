//! Scaling one frame's spectrum toward the wanted mel.

use melwave_kernels::complex::{complexes, complexes_mut};
use melwave_kernels::simd::{MOST_LANES, Vector, dispatch_f32};
use melwave_kernels::{Floats, Isa};

use super::tables::Tables;
use crate::spectral::Bin;
use crate::spectral::constants::{ENVELOPE_FLOOR, ENVELOPE_ROUNDS, MODULUS_EPSILON};

/// One mel band's weights over one vector of bins.
#[derive(Clone, Copy)]
struct Piece {
    band: u32,
    vector: u32,
    /// Among the matrix's vectors of weights.
    weights: u32,
}

/// A matrix between bins and mel bands, in which a bin has at most two bands.
pub struct BandMatrix {
    isa: Isa,
    weights: Floats,
    /// The pieces of each band, up to a whole vector of bands, and those of each vector of bins.
    by_band: Vec<Vec<Piece>>,
    by_vector: Vec<Vec<Piece>>,
}

impl BandMatrix {
    pub(super) fn new(isa: Isa, bins: &[Bin], mels: usize, padded_bins: usize, of: fn(&Bin) -> [f32; 2]) -> Self {
        let lanes = isa.lanes();
        let mut values = Vec::new();
        let mut by_band = vec![Vec::<Piece>::new(); mels.next_multiple_of(MOST_LANES)];
        let mut by_vector = vec![Vec::new(); padded_bins / lanes];
        for (index, bin) in bins.iter().enumerate() {
            let vector = (index / lanes) as u32;
            for (band, weight) in bin.bands.into_iter().zip(of(bin)).filter(|&(_, weight)| weight != 0.0) {
                if by_band[band].last().is_none_or(|piece| piece.vector != vector) {
                    let piece = Piece { band: band as u32, vector, weights: (values.len() / lanes) as u32 };
                    values.resize(values.len() + lanes, 0.0);
                    by_band[band].push(piece);
                    by_vector[index / lanes].push(piece);
                }
                let piece = by_band[band].last().expect("one was just added");
                values[piece.weights as usize * lanes + index % lanes] = weight;
            }
        }
        let mut weights = Floats::default();
        weights.resize(values.len() + MOST_LANES)[..values.len()].copy_from_slice(&values);
        Self { isa, weights, by_band, by_vector }
    }

    /// Each band's weighted sum of `bins`.
    pub fn to_bands(&self, bins: &[f32], bands: &mut [f32]) {
        dispatch_f32!(self.isa, |simd| {
            let bins = simd.vectors(bins);
            let weights = simd.vectors(&self.weights);
            for (pieces, out) in self.by_band.chunks_exact(simd.lanes()).zip(simd.vectors_mut(bands)) {
                let mut sums = [simd.splat(0.0); MOST_LANES];
                for (pieces, sum) in pieces.iter().zip(&mut sums) {
                    for piece in pieces {
                        *sum = bins[piece.vector as usize].mul_add(weights[piece.weights as usize], *sum);
                    }
                }
                *out = simd.lane_sums(sums);
            }
        });
    }

    /// Each bin's weighted sum of `bands`.
    pub fn to_bins(&self, bands: &[f32], bins: &mut [f32]) {
        dispatch_f32!(self.isa, |simd| {
            let weights = simd.vectors(&self.weights);
            for (pieces, out) in self.by_vector.iter().zip(simd.vectors_mut(bins)) {
                let mut sum = simd.splat(0.0);
                for piece in pieces {
                    sum = simd.splat(bands[piece.band as usize]).mul_add(weights[piece.weights as usize], sum);
                }
                *out = sum;
            }
        });
    }
}

pub struct Projection<'a> {
    tables: &'a Tables,
    /// For each band: the wanted energy, the spectrum's own, and their ratio.
    mel: &'a [f32],
    pub got: &'a mut [f32],
    pub ratios: &'a mut [f32],
    /// For each bin: what the basis is applied to, which is its magnitude or the square of that, and its gain.
    pub energies: &'a mut [f32],
    pub gains: &'a mut [f32],
}

impl<'a> Projection<'a> {
    pub fn new(tables: &'a Tables, mel: &'a [f32], scratch: &'a mut Floats) -> Self {
        let all = scratch.resize(2 * (tables.padded_bins + tables.padded_mels));
        let (bins, bands) = all.split_at_mut(2 * tables.padded_bins);
        let (energies, gains) = bins.split_at_mut(tables.padded_bins);
        let (got, ratios) = bands.split_at_mut(tables.padded_mels);
        Self { tables, mel, got, ratios, energies, gains }
    }

    /// Finds the gains that take `spectrum` toward the mel.
    pub fn measure(&mut self, spectrum: &[f32]) {
        let squared = self.tables.recipe.transform.squared;
        dispatch_f32!(self.tables.isa, |simd| {
            for (energy, value) in simd.vectors_mut(self.energies).iter_mut().zip(complexes(simd, spectrum)) {
                let power = value.power(simd.splat(MODULUS_EPSILON));
                *energy = if squared { power } else { power * power.rsqrt() };
            }
        });
        self.compare_with_mel();
        if squared {
            dispatch_f32!(self.tables.isa, |simd| for gain in simd.vectors_mut(self.gains) {
                *gain = gain.sqrt();
            });
        }
    }

    /// From the energies to what they should be multiplied by.
    fn compare_with_mel(&mut self) {
        let tables = self.tables;
        tables.basis.to_bands(self.energies, self.got);
        dispatch_f32!(tables.isa, |simd| {
            let bands = simd.vectors_mut(self.got).iter_mut().zip(simd.vectors_mut(self.ratios));
            for ((got, ratio), &wanted) in bands.zip(simd.vectors(self.mel)) {
                *got = *got + simd.splat(tables.recipe.transform.gain_epsilon);
                *ratio = wanted / *got;
            }
        });
        tables.spread.to_bins(self.ratios, self.gains);
    }

    /// Scales each bin toward the mel, and keeps its phase.
    pub fn project(&mut self, spectrum: &mut [f32]) {
        self.measure(spectrum);
        dispatch_f32!(self.tables.isa, |simd| {
            for (value, &gain) in complexes_mut(simd, spectrum).iter_mut().zip(simd.vectors(self.gains)) {
                *value = value.scaled(gain);
            }
        });
    }

    /// Writes a smooth magnitude spectrum that has the mel.
    pub fn envelope(&mut self, envelope: &mut [f32]) {
        let transform = &self.tables.recipe.transform;
        for ((ratio, wanted), band) in self.ratios.iter_mut().zip(self.mel).zip(&transform.mel_bands) {
            *ratio = wanted * band.inverse_sum;
        }
        self.tables.spread.to_bins(self.ratios, self.energies);
        for _ in 0..ENVELOPE_ROUNDS {
            self.compare_with_mel();
            super::fourier::multiply(self.tables.isa, self.energies, self.gains, 1.0);
        }
        dispatch_f32!(self.tables.isa, |simd| {
            for (out, &energy) in simd.vectors_mut(envelope).iter_mut().zip(simd.vectors(self.energies)) {
                *out = simd.splat(ENVELOPE_FLOOR) + if transform.squared { energy.sqrt() } else { energy };
            }
        });
    }
}
