//! The short-time Fourier transform of as many consecutive frames as a vector has lanes, and its adjoint.
//!
//! A spectrum is `size / 2` complex vectors: there is no Nyquist bin. For an even size, the even and the odd samples
//! share one complex FFT of half the length.

use super::Floats;
use super::complex::{Complex, complex, complexes, complexes_mut, splat};
use super::fft::{Fft, root};
use super::simd::{Isa, MOST_LANES, Simd, Vector, dispatch_f32};

pub struct Stft {
    isa: Isa,
    size: usize,
    hop: usize,
    fft: Fft,
    /// Halved, since [`unmix`] doubles its results, and padded with zeros to whole vectors.
    window: Vec<f32>,
    /// For each bin, its position in the FFT's results.
    positions: Vec<usize>,
    /// For each bin up to the middle one, the turn that brings the odd samples' part into phase.
    turns: Vec<[f32; 2]>,
    /// For each sample under the padded window, the vector in which the inverse leaves it.
    sample_vectors: Vec<usize>,
}

impl Stft {
    pub fn new(isa: Isa, window: &[f32], hop: usize) -> Self {
        let size = window.len();
        let is_even = window.len().is_multiple_of(2);
        let fft = Fft::new(if is_even { size / 2 } else { size });
        let mut window: Vec<f32> = window.iter().map(|weight| weight / 2.0).collect();
        window.resize(size.next_multiple_of(MOST_LANES), 0.0);
        // The inverse is the same FFT with real and imaginary parts swapped.
        let vector = |at: usize| if is_even { 2 * fft.position(at / 2) + 1 - at % 2 } else { 2 * fft.position(at) + 1 };
        Self {
            positions: (0..size / 2).map(|bin| fft.position(bin)).collect(),
            turns: (0..=size / 4).map(|bin| root(bin as f64 / size as f64 + 0.25)).collect(),
            sample_vectors: (0..window.len()).map(vector).collect(),
            isa,
            size,
            hop,
            fft,
            window,
        }
    }

    /// How many samples a call touches: those under all lanes' windows, and a little padding.
    pub fn span(&self) -> usize {
        ((self.isa.lanes() - 1) * self.hop + self.window.len()).next_multiple_of(MOST_LANES)
    }

    /// How many whole windows fit in so many samples.
    pub fn frames(&self, samples: usize) -> usize {
        (samples - self.size) / self.hop + 1
    }

    /// The floats in a spectrum.
    pub fn spectrum_len(&self) -> usize {
        self.size / 2 * 2 * self.isa.lanes()
    }

    fn work<'a>(&self, scratch: &'a mut Floats) -> &'a mut [f32] {
        scratch.resize((2 * self.fft.work_len() + MOST_LANES) * self.isa.lanes())
    }

    /// `spectrum[k] = Σ window[n] × samples[lane × hop + n] × exp(−2πi kn / size)`.
    pub fn forward(&self, samples: &[f32], scratch: &mut Floats, spectrum: &mut [f32]) {
        let work = self.work(scratch);
        let samples = &samples[..self.span()];
        dispatch_f32!(self.isa, |simd| self.load_frames(simd, samples, |lane| lane * self.hop, simd.vectors_mut(work)));
        self.transform(work, spectrum);
    }

    /// As [`Self::forward`], for frames at any `starts`. Lanes beyond those repeat the last frame.
    pub fn forward_at(&self, samples: &[f32], starts: &[u32], scratch: &mut Floats, spectrum: &mut [f32]) {
        let work = self.work(scratch);
        let starts: [usize; MOST_LANES] = std::array::from_fn(|lane| starts[lane.min(starts.len() - 1)] as usize);
        dispatch_f32!(self.isa, |simd| self.load_frames(simd, samples, |lane| starts[lane], simd.vectors_mut(work)));
        self.transform(work, spectrum);
    }

    fn transform(&self, work: &mut [f32], spectrum: &mut [f32]) {
        let bins = self.size / 2;
        self.fft.run(self.isa, work);
        dispatch_f32!(self.isa, |simd| {
            let work = complexes(simd, work);
            let spectrum = &mut complexes_mut(simd, spectrum)[..bins];
            if self.size % 2 == 1 {
                for (bin, &position) in spectrum.iter_mut().zip(&self.positions) {
                    *bin = work[position] + work[position];
                }
                return;
            }
            spectrum[0] = complex((work[0].re + work[0].im) * simd.splat(2.0), simd.splat(0.0));
            for (bin, &turn) in self.turns.iter().enumerate().skip(1) {
                let own = work[self.positions[bin]];
                let mirror = work[self.positions[bins - bin]];
                (spectrum[bin], spectrum[bins - bin]) = unmix(own, mirror, splat(simd, turn));
            }
        });
    }

    /// The adjoint of [`Self::forward`], for the first so many `frames`: overlap-adds to `samples`.
    pub fn add_adjoint(&self, spectrum: &[f32], frames: usize, scratch: &mut Floats, samples: &mut [f32]) {
        let work = self.work(scratch);
        let bins = self.size / 2;
        dispatch_f32!(self.isa, |simd| {
            let work = complexes_mut(simd, work);
            let spectrum = &complexes(simd, spectrum)[..bins];
            if self.size % 2 == 1 {
                work.fill(splat(simd, [0.0; 2]));
                for (value, bin) in work.iter_mut().zip(spectrum) {
                    *value = complex(bin.im + bin.im, bin.re + bin.re);
                }
                return;
            }
            work[0] = complex(spectrum[0].re + spectrum[0].re, spectrum[0].re + spectrum[0].re);
            for (bin, &[cos, sin]) in self.turns.iter().enumerate().skip(1) {
                let (own, mirror) = unmix(spectrum[bin], spectrum[bins - bin], splat(simd, [cos, -sin]));
                (work[bin], work[bins - bin]) = (complex(own.im, own.re), complex(mirror.im, mirror.re));
            }
        });
        self.fft.run(self.isa, work);
        dispatch_f32!(self.isa, |simd| self.add_frames(simd, simd.vectors(work), frames, &mut samples[..self.span()]));
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain loops of constant length keep the square in registers")]
    fn load_frames<S: Simd>(&self, simd: S, samples: &[f32], start: impl Fn(usize) -> usize, work: &mut [S::Vector]) {
        let runs = work.chunks_exact_mut(S::LANES).zip(self.window.chunks_exact(S::LANES));
        assert!((0..S::LANES).all(|lane| start(lane) + self.window.len() <= samples.len()));
        for (run, (vectors, weights)) in runs.enumerate() {
            let mut square = [simd.splat(0.0); MOST_LANES];
            let weights = simd.load(weights);
            for lane in 0..S::LANES {
                // SAFETY: the run lies in the window, and the assertion above covers every lane's window.
                square[lane] = weights * unsafe { simd.read_f32(samples.as_ptr().add(start(lane) + run * S::LANES)) };
            }
            simd.transpose(&mut square);
            vectors.copy_from_slice(&square[..S::LANES]);
        }
        if self.size % 2 == 1 {
            for at in (0..self.size).rev() {
                (work[2 * at], work[2 * at + 1]) = (work[at], simd.splat(0.0));
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "as in `load_frames`")]
    fn add_frames<S: Simd>(&self, simd: S, work: &[S::Vector], frames: usize, samples: &mut [f32]) {
        let runs = self.sample_vectors.chunks_exact(S::LANES).zip(self.window.chunks_exact(S::LANES));
        let hop = self.hop;
        let present = simd.first_lanes(frames);
        assert!(samples.len() >= (S::LANES - 1) * hop + self.window.len());
        for (run, (vectors, weights)) in runs.enumerate() {
            let mut square = [simd.splat(0.0); MOST_LANES];
            let weights = simd.load(weights);
            for lane in 0..S::LANES {
                square[lane] = work[vectors[lane]].where_positive(present);
            }
            simd.transpose(&mut square);
            for lane in 0..S::LANES {
                // SAFETY: as in `load_frames`.
                unsafe {
                    let sum = samples.as_mut_ptr().add(lane * hop + run * S::LANES);
                    simd.write_f32(sum, square[lane].mul_add(weights, simd.read_f32(sum)));
                }
            }
        }
    }
}

/// Takes a bin and its mirror from the half-length FFT to the real one, or with the conjugate `turn`, back.
#[inline(always)]
fn unmix<V: Vector>(own: Complex<V>, mirror: Complex<V>, turn: Complex<V>) -> (Complex<V>, Complex<V>) {
    let even = complex(own.re + mirror.re, own.im - mirror.im);
    let odd = complex(own.re - mirror.re, own.im + mirror.im) * turn;
    (even + odd, complex(even.re - odd.re, odd.im - even.im))
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::random::Random;

    fn check(isa: Isa, size: usize) {
        let mut random = Random::new("stft", &[size as u64]);
        let lanes = isa.lanes();
        let hop = 1 + random.below(size);
        let frames = 1 + random.below(isa.lanes());
        let mut noise = |len: usize| (0..len).map(|_| random.within(1.0)).collect::<Vec<f32>>();
        let window = noise(size);
        let stft = Stft::new(isa, &window, hop);
        let (samples, [mut scratch, mut spectrum, mut given]) = (noise(stft.span()), Default::default());
        stft.forward(&samples, &mut scratch, Floats::resize(&mut spectrum, stft.spectrum_len()));
        Floats::resize(&mut given, stft.spectrum_len()).copy_from_slice(&noise(stft.spectrum_len()));
        let mut sums = samples.clone();
        stft.add_adjoint(&given, frames, &mut scratch, &mut sums);

        let turns: Vec<_> = (0..size).map(|at| (-TAU * at as f64 / size as f64).sin_cos()).collect();
        let mut expected_sums: Vec<f64> = samples.iter().map(|&sample| sample.into()).collect();
        let is_near = |got: f32, expected: f64| (f64::from(got) - expected).abs() < 1e-6 * size as f64;
        for (lane, bin) in (0..frames).flat_map(|lane| (0..size / 2).map(move |bin| (lane, bin))) {
            let re_at = 2 * bin * lanes + lane;
            let im_at = (2 * bin + 1) * lanes + lane;
            let mut re = 0.0;
            let mut im = 0.0;
            for (at, &weight) in window.iter().enumerate() {
                let ((sin, cos), weight) = (turns[at * bin % size], f64::from(weight));
                let sample = weight * f64::from(samples[lane * hop + at]);
                (re, im) = (re + sample * cos, im + sample * sin);
                expected_sums[lane * hop + at] +=
                    weight * (f64::from(given[re_at]) * cos + f64::from(given[im_at]) * sin);
            }
            assert!(is_near(spectrum[re_at], re) && is_near(spectrum[im_at], im), "{isa:?}: bin {bin} of {size}");
        }
        assert!(sums.into_iter().zip(expected_sums).all(|(got, expected)| is_near(got, expected)), "{isa:?}: {size}");
    }

    #[test]
    fn both_directions_match_the_dft_at_every_small_size() {
        for isa in Isa::available() {
            (8..=70).for_each(|size| check(isa, size));
        }
    }

    #[test]
    fn both_directions_match_the_dft_at_the_sizes_of_recipes() {
        [400, 800, 1024, 1102, 2048].into_iter().for_each(|size| check(Isa::best(), size));
    }
}
