//! Some frames of a mel and the clip behind them, against which guesses are scored.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use super::guess::Guess;
use crate::audio::resample;
use crate::config::MelConfig;
use crate::mel_array::{blurred_rows, mean_and_deviation, transposed};
use melwave_core::mel::{Analyzer, band_centre, copy_reflected, emphasise_and_pad, log_mel};

/// A clip at each rate that has been asked for.
pub struct Audio<'a> {
    samples: &'a [f32],
    pub rate: u32,
    resampled: Mutex<HashMap<u32, Arc<Vec<f32>>>>,
    bandwidth: OnceLock<f64>,
}

impl<'a> Audio<'a> {
    pub fn new(samples: &'a [f32], rate: u32) -> Self {
        Self { samples, rate, resampled: Mutex::default(), bandwidth: OnceLock::new() }
    }

    /// Above this frequency the clip is 80 dB below its loudest band, as after resampling from a lower rate.
    pub fn bandwidth(&self) -> f64 {
        *self.bandwidth.get_or_init(|| {
            let config = MelConfig { hop: 1024, fmax: f64::from(self.rate) / 2.0, ..Guess::plain(self.rate, 96).mel };
            let mel = log_mel(self.samples, &config);
            let level = |band: usize| {
                mel.iter().skip(band).step_by(config.mels).sum::<f32>() / (mel.len() / config.mels) as f32
            };
            let least = (0..config.mels).map(level).fold(f32::MIN, f32::max) - 1e4f32.ln();
            band_centre(&config, (0..config.mels).rfind(|&band| level(band) > least).unwrap_or(0) as f64)
        })
    }

    pub fn at(&self, rate: u32) -> Arc<Vec<f32>> {
        let mut known = self.resampled.lock().unwrap();
        known.entry(rate).or_insert_with(|| Arc::new(resample(self.samples, self.rate, rate))).clone()
    }
}

/// The search looks at this many runs of frames, spread over the clip so that a wrong hop shows.
const RUNS: usize = 5;
const RUN_FRAMES: usize = 36;
/// Frames at each end of a run that padding or blur makes unreliable.
const MARGIN: usize = 3;

/// A band's given values as a straight line of the predicted ones.
#[derive(Clone, Copy)]
pub struct Line {
    pub slope: f64,
    pub predicted_mean: f64,
    pub given_mean: f64,
    /// What is left about the line, as a share of the given values' deviation.
    pub residual: f64,
}

pub struct Evidence<'a> {
    pub audio: &'a Audio<'a>,
    pub mels: usize,
    runs: Vec<Range<usize>>,
    /// `[frames of the runs, mels]`.
    pub given: Vec<f32>,
    /// False in the margins, and at a band's least and greatest value, which a floor or a ceiling may have set.
    is_linear: Vec<bool>,
    /// The standard deviation of a band, on average.
    pub spread: f64,
    highest: f32,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

impl<'a> Evidence<'a> {
    /// The first `frames` of `mel`.
    pub fn whole(audio: &'a Audio, mel: &[f32], mels: usize, frames: usize) -> Self {
        Self::new(audio, mel, mels, Vec::from_iter(Some(0..frames)))
    }

    /// From each part of the first `frames`, the run in which the level changes most.
    pub fn sampled(audio: &'a Audio, mel: &[f32], mels: usize, frames: usize) -> Self {
        if frames <= RUNS * RUN_FRAMES {
            return Self::whole(audio, mel, mels, frames);
        }
        let levels: Vec<f32> = mel.chunks(mels).take(frames).map(|column| column.iter().sum()).collect();
        let change = |first: &usize| {
            levels[*first..][..RUN_FRAMES].windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum::<f32>()
        };
        let run = |part: usize| {
            let firsts = part * frames / RUNS..=(part + 1) * frames / RUNS - RUN_FRAMES;
            firsts.max_by(|a, b| change(a).total_cmp(&change(b))).map(|first| first..first + RUN_FRAMES)
        };
        Self::new(audio, mel, mels, (0..RUNS).filter_map(run).collect())
    }

    fn new(audio: &'a Audio, mel: &[f32], mels: usize, runs: Vec<Range<usize>>) -> Self {
        let band = |band: usize| mel[band..].iter().step_by(mels);
        let extremes =
            |own| band(own).fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        let extremes: Vec<(f32, f32)> = (0..mels).map(extremes).collect();
        let mut given = Vec::new();
        let mut is_linear = Vec::new();
        for (run, frame) in runs.iter().flat_map(|run| run.clone().map(move |frame| (run, frame))) {
            let column = &mel[frame * mels..][..mels];
            let is_inner = frame >= run.start + MARGIN && frame + MARGIN < run.end;
            given.extend(column);
            is_linear.extend(
                column.iter().zip(&extremes).map(|(value, (low, high))| is_inner && low < value && value < high),
            );
        }
        let spread = (0..mels).map(|own| mean_and_deviation(band(own)).1).sum::<f64>() / mels as f64;
        let highest = extremes.iter().fold(f32::MIN, |highest, own| highest.max(own.1));
        Self { audio, mels, runs, given, is_linear, spread, highest }
    }

    /// The frame in the middle of those that it has.
    pub fn pivot(&self) -> f64 {
        self.runs.iter().map(|run| run.start + run.end).sum::<usize>() as f64 / (2 * self.runs.len()) as f64
    }

    /// What `guess` makes of the clip, shaped as [`Self::given`] but with the guess's bands.
    pub fn predict(&self, guess: &Guess) -> Vec<f32> {
        let mel = &guess.mel;
        let clip = self.audio.at(guess.mel.rate);
        let lowest = match mel.dynamic_range > 0.0 {
            true => self.highest / mel.factor as f32 - (mel.shift + mel.dynamic_range) as f32,
            false => f32::NEG_INFINITY,
        };
        let analyzer = Analyzer::new(mel);
        let mut all = Vec::new();
        for run in &self.runs {
            let first = guess.start(run.start);
            let starts: Vec<u32> = run.clone().map(|frame| (guess.start(frame) - first) as u32).collect();
            let mut samples = vec![0.0; starts[run.len() - 1] as usize + mel.n_fft];
            copy_reflected(&clip, first, &mut samples);
            emphasise_and_pad(mel, first, clip.len(), &mut samples);
            let mut columns = vec![0.0; run.len() * mel.mels];
            analyzer.columns(&samples, &starts, &vec![lowest; run.len()], &mut columns);
            if guess.blur[0] > 0.0 {
                columns = gaussian(&columns, mel.mels, guess.blur[0]);
            }
            if guess.blur[1] > 0.0 {
                columns = transposed(&gaussian(&transposed(&columns, mel.mels), run.len(), guess.blur[1]), run.len());
            }
            all.extend(columns);
        }
        for band in (0..mel.mels).filter(|_| guess.contrast < 1.0) {
            let mean = mean_and_deviation(all[band..].iter().step_by(mel.mels)).0 as f32;
            for value in all[band..].iter_mut().step_by(mel.mels) {
                *value = mean + (*value - mean) * guess.contrast as f32;
            }
        }
        all
    }

    /// By least squares. A band that hardly ever changes has none.
    pub fn lines(&self, guess: &Guess) -> Vec<Option<Line>> {
        let predicted = self.predict(guess);
        let mut sums = vec![[0.0; 6]; self.mels];
        for at in (0..predicted.len()).filter(|&at| self.is_linear[at]) {
            let (x, y, [count, sx, sy, sxx, sxy, syy]) =
                (f64::from(predicted[at]), f64::from(self.given[at]), &mut sums[at % self.mels]);
            (*count, *sx, *sy, *sxx, *sxy, *syy) =
                (*count + 1.0, *sx + x, *sy + y, *sxx + x * x, *sxy + x * y, *syy + y * y);
        }
        let line = |[count, x, y, xx, xy, yy]: [f64; 6]| {
            let xx = (xx - x * x / count).max(1e-6);
            let xy = (xy - x * y / count).max(0.0);
            let yy = yy - y * y / count;
            let residual = (1.0 - xy * xy / (xx * yy)).max(1e-10).sqrt();
            let line = Line { slope: xy / xx, predicted_mean: x / count, given_mean: y / count, residual };
            (count >= 8.0 && yy > 0.0).then_some(line)
        };
        sums.into_iter().map(line).collect()
    }

    /// From 0 to 1. It does not depend on the logarithm, the norm, a gain or a standardisation.
    pub fn misfit(&self, guess: &Guess) -> f64 {
        self.lines(guess).iter().flatten().map(|line| line.residual).sum::<f64>() / self.mels as f64
    }

    /// The mean absolute difference, as a share of [`Self::spread`].
    pub fn error(&self, guess: &Guess) -> f64 {
        mean_difference(&self.predict(guess), &self.given) / self.spread
    }

    /// How many bands lie where all resamplers agree.
    pub fn passband(&self, guess: &Guess) -> usize {
        let limit = 0.85 * self.audio.bandwidth().min(f64::from(guess.mel.rate) / 2.0);
        (0..self.mels).filter(|&band| band_centre(&guess.mel, band as f64) < limit).count().max(1)
    }

    /// As [`Self::error`], over the passband, after the gain of at most `decibels` that helps most.
    pub fn passband_error(&self, guess: &Guess, decibels: f64) -> f64 {
        let predicted = self.predict(guess);
        let bands = self.passband(guess);
        let places = (0..predicted.len()).filter(|at| at % self.mels < bands);
        let per_decibel = f64::from(guess.mel.power) * std::f64::consts::LN_10 / 20.0;
        let slopes: Vec<f64> = (0..bands).map(|band| per_decibel / f64::from(guess.mel.nats_line(band).0)).collect();
        let error = |at: usize| f64::from(self.given[at] - predicted[at]);
        let slope = |at: usize| slopes[at % self.mels];
        let gain = median(places.clone().map(|at| error(at) / slope(at))).clamp(-decibels, decibels);
        let total: f64 = places.map(|at| (error(at) - gain * slope(at)).abs()).sum();
        total / (predicted.len() / self.mels * bands) as f64 / self.spread
    }
}

/// Over as many values as both have.
pub fn mean_difference(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(a, b)| f64::from(a - b).abs()).sum::<f64>() / left.len().min(right.len()) as f64
}

fn gaussian(values: &[f32], width: usize, deviation: f64) -> Vec<f32> {
    let weight = |distance: isize| (-0.5 * (distance as f64 / deviation).powi(2)).exp() as f32;
    blurred_rows(values, width, (3.0 * deviation).ceil() as isize, weight)
}
