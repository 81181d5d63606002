//! The pitch source: the pulses at each frame's pitch, and an analysis that looks at most a frame ahead.

use std::f32::consts::PI;
use std::f64::consts::TAU;

use melwave_core::spectral::SpectralConfig;
use melwave_core::spectral::constants::*;
use melwave_core::spectral::pitched::{PitchedTransform, Voicing};

use super::fourier::Analysis;
use super::tracker::Tracker;
use crate::config::MelConfig;
use crate::model::tensor::{Backend, Complex, Fill, Tensor};

/// A recipe's [`PitchedTransform`] as tensors.
pub struct PitchSource<B> {
    pub level_scale: f32,
    /// `[1, 1, TRAITS, bands]`.
    pub traits: Tensor<B>,
    /// A value for each sample of a hop.
    pub coverage: Tensor<B>,
    rate: f32,
    tracker: Tracker<B>,
    pulsed: Tensor<B>,
    /// From the envelope's logarithm to the first lags of its cepstrum, and from those to its minimum phase.
    cepstrum: Tensor<B>,
    minimum_phase: Tensor<B>,
    of_pulses: Analysis<B>,
    reanalyses: [Analysis<B>; 2],
    voicing: Option<Voicing>,
}

/// A value for each frame, `[batch, 1, 1, frames]`.
pub struct Track<B> {
    pub hertz: Tensor<B>,
    /// Where in its period the pulse train is at the frame's centre, from 0 to 1.
    pub turn: Tensor<B>,
    /// 1 where the pitch was given, and else 0.
    pub is_given: Option<Tensor<B>>,
}

pub struct Pulses<B> {
    pub spectrum: Complex<B>,
    /// With the square root of its size.
    pub root: Complex<B>,
    /// For each bin, their share in the start. The rest is noise.
    pub share: Tensor<B>,
}

impl<B: Backend> PitchSource<B> {
    pub fn new(like: &Tensor<B>, config: &SpectralConfig, recipe: &MelConfig, analysis: &Analysis<B>) -> Self {
        let tables = PitchedTransform::new(config, recipe);
        let bins = recipe.n_fft / 2;
        let lags = tables.lifter.len();
        let angle = |bin: usize, lag: usize| TAU * (bin * lag) as f64 / recipe.n_fft as f64;
        let matrix = |rows: usize, columns: usize, value: &dyn Fn(usize, usize) -> f64| {
            let values = (0..rows * columns).map(|at| value(at / columns, at % columns) as f32);
            like.constant(&[rows, columns], &Vec::from_iter(values))
        };
        // Every bin but the first stands for its mirror image too, and the last also for the Nyquist bin.
        let to_lag = |lag: usize, bin: usize| {
            let nyquist = if bin == bins - 1 { angle(bins, lag).cos() } else { 0.0 };
            (if bin == 0 { 1.0 } else { 2.0 * angle(bin, lag).cos() } + nyquist) / recipe.n_fft as f64
        };
        Self {
            level_scale: tables.level_scale,
            traits: matrix(TRAITS, tables.bands(), &|index, band| tables.traits[band][index].into()).reshape(&[
                1,
                1,
                TRAITS as i64,
                -1,
            ]),
            coverage: like.column(tables.coverage.clone()),
            rate: recipe.rate as f32,
            tracker: Tracker::new(like, &tables),
            pulsed: like.column(tables.pulsed.clone()),
            cepstrum: matrix(lags, bins, &to_lag),
            minimum_phase: matrix(bins, lags, &|bin, lag| -f64::from(tables.lifter[lag]) * angle(bin, lag).sin()),
            of_pulses: analysis.with_window(&tables.pulse_window),
            reanalyses: tables.reanalysis.each_ref().map(|window| analysis.with_window(window)),
            voicing: tables.voicing,
        }
    }

    /// The spectra of a pulse train of unit power, each pulse ringing with the envelope's minimum phase.
    /// `magnitudes` are each band's mean, and `noise` the first phases.
    pub fn pulses(
        &self,
        [envelope, magnitudes]: [&Tensor<B>; 2],
        noise: &Complex<B>,
        track: impl FnOnce(Tensor<B>) -> Track<B>,
    ) -> Pulses<B> {
        let [hertz, salience] = self.tracker.pitch(envelope, magnitudes);
        let track = track(hertz);
        let flat = self.of_pulses.of_frames(&self.pulse_train(&track));
        let level = (envelope + envelope.max(2) * RINGING_FLOOR).log();
        let mut spectrum = flat.times(&Complex::polar(&self.minimum_phase.matmul(&self.cepstrum.matmul(&level))));
        if let Some(Voicing { middle, slope }) = self.voicing {
            let voiced = ((&salience - middle) * slope).sigmoid();
            let voiced = track.is_given.map_or(voiced.clone(), |is_given| voiced.maximum(&is_given));
            spectrum = spectrum.minus(noise).scaled(&voiced).plus(noise);
        }
        Pulses {
            root: spectrum.over(&spectrum.modulus(READ_EPSILON).sqrt()),
            share: ((salience - VOICED) / VOICING_WIDTH).sigmoid() * &self.pulsed,
            spectrum,
        }
    }

    /// Each frame's band-limited pulses without their mean, at a pitch that glides as its neighbours' does.
    fn pulse_train(&self, track: &Track<B>) -> Tensor<B> {
        let size = self.of_pulses.framing.size as f32;
        let hop = self.of_pulses.framing.hop as f32;
        // A pulse is a few samples wide, so the turn's last bits show. Every form rounds it in the peer's order.
        let now = &track.hertz / track.hertz.constant(&[1], &[self.rate]);
        let change = now.next_with(3, Fill::Edge) - now.previous_with(3, Fill::Edge);
        let glide = (change / (&now * (2.0 * hop)) * size).clamp(-MOST_GLIDE, MOST_GLIDE);
        let time = now.column((0..size as usize).map(|at| at as f32 / size - 0.5));
        let glided = glide * &time;
        let speed = (&glided + 1.0) * &now;
        let turn = now * size * time * (glided * 0.5 + 1.0) + &track.turn;
        // The sinc is even, and the bounds keep it from dividing by 0, and the bell from becoming subnormal.
        let distance = ((&turn - turn.round()) / &speed).abs().clamp(1e-6, 6.0 * PULSE_WIDTH);
        let angle = &distance * PI;
        let bell = (&distance * &distance / -(PULSE_WIDTH * PULSE_WIDTH)).exp();
        (angle.sin() / angle * bell - &speed) / speed.sqrt()
    }

    /// Each frame's spectrum again, from its overlap with the windowed `frames` before it, and maybe the one `ahead`.
    pub fn reanalyse(&self, frames: &Tensor<B>, ahead: bool) -> Complex<B> {
        let analysis = &self.reanalyses[usize::from(ahead)];
        let hop = analysis.framing.hop;
        let sums = Tensor::concat(&analysis.framing.sums_so_far(frames), 2);
        analysis.of_hops(&if ahead { sums + frames.trim(2, [0, hop]).pad(2, [hop, 0]).next(3) } else { sums })
    }
}
