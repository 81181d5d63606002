//! Log-mel columns on one CPU thread.

use melwave_kernels::complex::complexes;
use melwave_kernels::simd::{MOST_LANES, Simd, Vector, dispatch_f32, ln};
use melwave_kernels::{Floats, Isa, Stft};

use super::precise::PreciseSpectrum;
use super::{MelBasis, MelConfig, copy_reflected, emphasise_and_pad, window};

/// Frames of a whole clip are transformed this many at a time, so that memory does not grow with the clip.
const CHUNK_COLUMNS: usize = 2048;
/// The errors that may be expected in a column's natural logarithms: over its bands, and in any one.
const MEAN_DOUBT: f32 = 1e-5;
const LARGEST_DOUBT: f32 = 2e-4;
/// The usual rounding error in a bin, as a share of the windowed frame's norm.
const ROUNDING: f32 = 1e-7;

/// Estimates in single precision, and transforms again in double each frame whose weak bands lie close to the rounding
/// errors of its strong ones. In speech that is about one frame in a hundred.
pub struct Analyzer {
    config: MelConfig,
    isa: Isa,
    quick: Option<Stft>,
    precise: PreciseSpectrum,
    basis: MelBasis,
    /// For each band, how much of an error in every bin reaches it.
    sensitivities: Vec<f32>,
}

/// The lane FFT is slow, and rounds more, where a length has larger factors.
fn suits_the_lane_fft(n_fft: usize) -> bool {
    let without = |mut length: usize, factor: usize| {
        while length.is_multiple_of(factor) {
            length /= factor;
        }
        length
    };
    n_fft.is_multiple_of(MOST_LANES) && [2, 3, 5].into_iter().fold(n_fft, without) == 1
}

impl Analyzer {
    pub fn new(config: &MelConfig) -> Self {
        Self::with_basis(config, MelBasis::after_emphasis(config), Isa::best())
    }

    pub fn with_basis(config: &MelConfig, basis: MelBasis, isa: Isa) -> Self {
        let bins = basis.bands.iter().map(|bins| bins.end).max().unwrap_or(0);
        let sensitivity = |weights: &[f32]| match config.power {
            1 => weights.iter().map(|weight| weight * weight).sum::<f32>().sqrt(),
            _ => 2.0 * weights.iter().copied().fold(0.0, f32::max).sqrt(),
        };
        Self {
            config: config.clone(),
            isa,
            quick: suits_the_lane_fft(config.n_fft).then(|| Stft::new(isa, &window(config), config.hop)),
            precise: PreciseSpectrum::new(config, bins),
            sensitivities: basis.triangles().map(|(_, weights)| sensitivity(weights)).collect(),
            basis,
        }
    }

    pub fn recipe(&self) -> &MelConfig {
        &self.config
    }

    /// Writes `[columns, mels]`. Column `c` is computed from the `n_fft` samples at `starts[c]`, which are already
    /// pre-emphasised and padded. Its logarithms are raised to at least `floors[c]`, before the recipe's affine map.
    pub fn columns(&self, samples: &[f32], starts: &[u32], floors: &[f32], out: &mut [f32]) {
        dispatch_f32!(self.isa, |simd| self.columns_in_lanes(simd, samples, starts, floors, out));
    }

    #[inline(always)]
    fn columns_in_lanes<S: Simd>(&self, simd: S, samples: &[f32], starts: &[u32], floors: &[f32], out: &mut [f32]) {
        let mels = self.config.mels;
        let bins = self.precise.bins();
        let [mut fft, mut spectrum] = <[Floats; 2]>::default();
        let mut scratch = self.precise.scratch();
        let mut own_powers = vec![0.0; bins];
        let mut powers = vec![0.0; bins * S::LANES];
        let mut levels = vec![simd.splat(0.0); bins];
        let mut energies = vec![0.0; mels * S::LANES];
        let groups = starts.chunks(S::LANES).zip(floors.chunks(S::LANES)).zip(out.chunks_mut(S::LANES * mels));
        for ((starts, floors), columns) in groups {
            let mut is_certain = [false; MOST_LANES];
            if let Some(stft) = &self.quick {
                let spectrum = spectrum.resize(stft.spectrum_len());
                stft.forward_at(samples, starts, &mut fft, spectrum);
                let error = self.square(simd, spectrum, &mut powers);
                self.sum_bands(simd, &powers, &mut levels, &mut energies);
                is_certain = self.are_certain(simd, &energies, error);
            }
            if is_certain[..starts.len()].contains(&false) {
                for lane in (0..starts.len()).filter(|&lane| !is_certain[lane]) {
                    self.precise.powers(&samples[starts[lane] as usize..], &mut scratch, &mut own_powers);
                    powers.chunks_exact_mut(S::LANES).zip(&own_powers).for_each(|(bin, &power)| bin[lane] = power);
                }
                self.sum_bands(simd, &powers, &mut levels, &mut energies);
            }
            for (lane, (column, &floor)) in columns.chunks_mut(mels).zip(floors).enumerate() {
                column.iter_mut().zip(energies.chunks_exact(S::LANES)).for_each(|(value, band)| *value = band[lane]);
                self.compress(column, floor);
            }
        }
    }

    /// Writes `[bins, lanes]`, and returns the error to expect in each frame's magnitudes. `spectrum` has no Nyquist
    /// bin, where every triangle has ended.
    #[inline(always)]
    fn square<S: Simd>(&self, simd: S, spectrum: &[f32], powers: &mut [f32]) -> S::Vector {
        let zero = simd.splat(0.0);
        let mut total = zero;
        let mut wanted = powers.chunks_exact_mut(S::LANES);
        for bin in complexes(simd, spectrum) {
            let power = bin.power(zero);
            total = total + power;
            if let Some(out) = wanted.next() {
                simd.store(out, power);
            }
        }
        wanted.for_each(|nyquist| nyquist.fill(0.0));
        // By Parseval, the windowed frame's norm.
        (total * simd.splat(2.0 / self.config.n_fft as f32)).sqrt() * simd.splat(ROUNDING)
    }

    /// From `[bins, lanes]` to `[mels, lanes]`.
    #[inline(always)]
    fn sum_bands<S: Simd>(&self, simd: S, powers: &[f32], levels: &mut [S::Vector], energies: &mut [f32]) {
        let epsilon = simd.splat(self.config.epsilon as f32);
        for (level, power) in levels.iter_mut().zip(powers.chunks_exact(S::LANES)) {
            let power = simd.load(power) + epsilon;
            *level = if self.config.power == 1 { power.sqrt() } else { power };
        }
        for (energy, (bins, weights)) in energies.chunks_exact_mut(S::LANES).zip(self.basis.triangles()) {
            let mut sum = simd.splat(0.0);
            for (level, &weight) in levels[bins].iter().zip(weights) {
                sum = level.mul_add(simd.splat(weight), sum);
            }
            simd.store(energy, sum);
        }
    }

    /// For each lane, whether an `error` in every magnitude is too small to show.
    #[inline(always)]
    fn are_certain<S: Simd>(&self, simd: S, energies: &[f32], error: S::Vector) -> [bool; MOST_LANES] {
        let mut sum = simd.splat(0.0);
        let mut largest = simd.splat(0.0);
        let floor = simd.splat(self.config.least_energy());
        for (energy, &sensitivity) in energies.chunks_exact(S::LANES).zip(&self.sensitivities) {
            let energy = simd.load(energy).max(floor);
            let doubt = simd.splat(sensitivity) / if self.config.power == 1 { energy } else { energy.sqrt() };
            (sum, largest) = (sum + doubt, largest.max(doubt));
        }
        let mean = sum / simd.splat(self.config.mels as f32);
        let mut shares = [0.0f32; MOST_LANES];
        simd.store(&mut shares, error * (mean / simd.splat(MEAN_DOUBT)).max(largest / simd.splat(LARGEST_DOUBT)));
        shares.map(|share| share < 1.0)
    }

    /// [`MelConfig::value`] in a form that vectorizes.
    #[inline(always)]
    fn compress(&self, column: &mut [f32], lowest: f32) {
        let config = &self.config;
        let floor = config.floor as f32;
        let ceiling = config.largest_energy();
        let per_nat = config.log.per_nat();
        let offset = config.offset as f32;
        let shift = config.shift as f32;
        let factor = config.factor as f32;
        for value in &mut *column {
            *value = ((ln(value.max(floor).min(ceiling) + offset) * per_nat).max(lowest) + shift) * factor;
        }
        if let [means, scales] = config.stats.as_slice() {
            for (value, (&mean, &scale)) in column.iter_mut().zip(means.iter().zip(scales)) {
                *value = (*value - mean as f32) / scale as f32;
            }
        }
    }
}

/// Hands `each` the columns of a whole clip, a chunk at a time, as padded samples, starts and floors.
pub fn for_each_chunk<E>(
    samples: &[f32],
    config: &MelConfig,
    mut each: impl FnMut(&[f32], &[u32], &[f32]) -> Result<(), E>,
) -> Result<(), E> {
    let columns = if samples.is_empty() { 0 } else { config.columns(samples.len()) };
    let starts: Vec<u32> = (0..columns.min(CHUNK_COLUMNS)).map(|column| (column * config.hop) as u32).collect();
    let floors = vec![f32::NEG_INFINITY; starts.len()];
    let mut chunk = Vec::new();
    for first in (0..columns).step_by(CHUNK_COLUMNS) {
        let count = (columns - first).min(CHUNK_COLUMNS);
        chunk.resize((count - 1) * config.hop + config.n_fft, 0.0);
        let start = (first * config.hop) as isize - config.pad as isize;
        copy_reflected(samples, start, &mut chunk);
        emphasise_and_pad(config, start, samples.len(), &mut chunk);
        each(&chunk, &starts[..count], &floors[..count])?;
    }
    Ok(())
}

/// Applies `dynamic_range` to a clip's finished columns, and returns the floor that it set for their logarithms.
pub fn limit_range(mel: &mut [f32], config: &MelConfig) -> Option<f32> {
    if config.dynamic_range == 0.0 {
        return None;
    }
    let bands = (0..config.mels).map(|band| config.mean_and_scale(band)).cycle();
    let highest = mel.iter().zip(bands.clone()).map(|(value, (mean, scale))| value * scale + mean).reduce(f32::max)?;
    let lowest = highest - (config.dynamic_range * config.factor) as f32;
    mel.iter_mut().zip(bands).for_each(|(value, (mean, scale))| *value = value.max((lowest - mean) / scale));
    Some(lowest / config.factor as f32 - config.shift as f32)
}

/// The mel of a whole clip, `[columns, mels]`.
pub fn log_mel(samples: &[f32], config: &MelConfig) -> Vec<f32> {
    let analyzer = Analyzer::new(config);
    let mut mel = Vec::new();
    let Ok(()) = for_each_chunk(samples, config, |chunk, starts, floors| {
        let done = mel.len();
        mel.resize(done + starts.len() * config.mels, 0.0);
        analyzer.columns(chunk, starts, floors, &mut mel[done..]);
        Ok::<_, std::convert::Infallible>(())
    });
    limit_range(&mut mel, config);
    mel
}
