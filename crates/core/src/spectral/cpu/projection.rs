//! Scaling a tile's spectrum toward the wanted mel.

use melwave_kernels::Floats;
use melwave_kernels::complex::Complex;
use melwave_kernels::simd::{Simd, Vector};

use crate::spectral::constants::{ENVELOPE_FLOOR, ENVELOPE_ROUNDS, MODULUS_EPSILON};
use crate::spectral::{Bin, Transform};

pub struct Projection<'a, S: Simd> {
    simd: S,
    transform: &'a Transform,
    /// For each band: the wanted energy, the spectrum's own, and their ratio.
    mel: &'a [S::Vector],
    pub got: &'a mut [S::Vector],
    pub ratios: &'a mut [S::Vector],
    /// For each bin, what the basis is applied to: its magnitude, or the square of that.
    pub energies: &'a mut [S::Vector],
    /// No band has a bin from this one on, so those need no energy.
    pub covered: usize,
}

impl<'a, S: Simd> Projection<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, transform: &'a Transform, mel: &'a [f32], scratch: &'a mut Floats) -> Self {
        let mel = simd.vectors(mel);
        let bins = transform.bins.len();
        let (energies, rest) = simd.vectors_mut(scratch.resize((bins + 2 * mel.len()) * S::LANES)).split_at_mut(bins);
        let (got, ratios) = rest.split_at_mut(mel.len());
        let covered = transform.mel_bands.iter().map(|band| band.bins.end).max().unwrap_or(0);
        Self { simd, transform, mel, got, ratios, energies, covered }
    }

    #[inline(always)]
    fn energy(&self, value: Complex<S::Vector>) -> S::Vector {
        let power = value.power(self.simd.splat(MODULUS_EPSILON));
        if self.transform.squared { power } else { power * power.rsqrt() }
    }

    /// Prepares [`Self::gain`] for this spectrum.
    #[inline(always)]
    pub fn measure(&mut self, spectrum: &[Complex<S::Vector>]) {
        for (bin, &value) in spectrum[..self.covered].iter().enumerate() {
            self.energies[bin] = self.energy(value);
        }
        self.compare_with_mel();
    }

    #[inline(always)]
    fn compare_with_mel(&mut self) {
        let simd = self.simd;
        for (index, band) in self.transform.mel_bands.iter().enumerate() {
            let mut got = simd.splat(self.transform.gain_epsilon);
            for (&energy, &weight) in self.energies[band.bins.clone()].iter().zip(&band.weights) {
                got = energy.mul_add(simd.splat(weight), got);
            }
            (self.got[index], self.ratios[index]) = (got, self.mel[index] / got);
        }
    }

    /// The sum of a value for each of a bin's two bands, with these `weights`.
    #[inline(always)]
    pub fn mix(&self, by_band: &[S::Vector], bin: &Bin, weights: [f32; 2]) -> S::Vector {
        by_band[bin.bands[0]].mul_add(self.simd.splat(weights[0]), by_band[bin.bands[1]] * self.simd.splat(weights[1]))
    }

    #[inline(always)]
    pub fn gain(&self, bin: &Bin) -> S::Vector {
        let gain = self.mix(self.ratios, bin, bin.spread);
        if self.transform.squared { gain.sqrt() } else { gain }
    }

    /// Projects `spectrum` so many `times`, at least once.
    #[inline(always)]
    pub fn project(&mut self, spectrum: &mut [Complex<S::Vector>], times: usize) {
        self.measure(spectrum);
        for _ in 1..times {
            for (index, (value, bin)) in spectrum.iter_mut().zip(&self.transform.bins).enumerate() {
                *value = value.scaled(self.gain(bin));
                if index < self.covered {
                    self.energies[index] = self.energy(*value);
                }
            }
            self.compare_with_mel();
        }
        for (value, bin) in spectrum.iter_mut().zip(&self.transform.bins) {
            *value = value.scaled(self.gain(bin));
        }
    }

    /// A smooth magnitude spectrum that has the mel.
    #[inline(always)]
    pub fn envelope(&mut self) -> &[S::Vector] {
        let simd = self.simd;
        let transform = self.transform;
        for (index, band) in transform.mel_bands.iter().enumerate() {
            self.ratios[index] = self.mel[index] * simd.splat(band.inverse_sum);
        }
        self.energies.fill(simd.splat(1.0));
        for round in 0..=ENVELOPE_ROUNDS {
            if round > 0 {
                self.compare_with_mel();
            }
            for (index, bin) in transform.bins.iter().enumerate() {
                self.energies[index] = self.energies[index] * self.mix(self.ratios, bin, bin.spread);
            }
        }
        for energy in self.energies.iter_mut() {
            *energy = simd.splat(ENVELOPE_FLOOR) + if transform.squared { energy.sqrt() } else { *energy };
        }
        self.energies
    }
}
