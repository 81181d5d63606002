//! Notices the faults of a recording while it is read, and mixes its channels.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use realfft::{RealFftPlanner, RealToComplex};

use super::findings::{Fault, Findings};
use super::formats::{Format, Unreadable, unreadable};

/// Just under the largest 8-bit sample.
const FULL_SCALE: f32 = 0.99;
/// Published corpora have clips with a few limited peaks, which stay below this.
const CLIPPED_SHARE: f64 = 5e-4;
/// A clip that was normalized has a few samples at full scale.
const LEAST_CLIPPED: u64 = 10;
/// -60 dB.
const SILENT_PEAK: f32 = 1e-3;
/// Lossy codecs and filters overshoot by less.
const OVERSHOOT: f32 = 2.0;
const TOLERATED_SHARE_OUT_OF_SCALE: f64 = 1e-4;
/// The peaks of 16-bit integers that were saved as floats. Lower and higher ones may be of another width.
const INTEGER_PEAKS: RangeInclusive<f32> = 256.0..=65_536.0;
/// In samples: the top of one period.
const LONGEST_WRAP: usize = 256;
/// -34 dBFS, which takes mu-law's fine classes away from the silence.
const LARGEST_OFFSET: f64 = 0.02;
/// No integer format reaches past this, and a spectrum of larger values could overflow.
const LARGEST_VALUE: f32 = 4_294_967_296.0;
const TOLERATED_SHARE_OF_BAD_VALUES: f64 = 0.01;

const WINDOW: usize = 512;
const WINDOW_EVERY: usize = 8 * WINDOW;
const COMMON_RATES: [u32; 7] = [8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000];
/// 35 dB: the spectrum of speech never falls this steeply by itself.
const CLIFF: f32 = 3_000.0;

/// How a second reading puts right what the first one found.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Repair {
    integer_scale: bool,
    first_channel: bool,
}

#[derive(Default)]
pub(super) struct Monitor {
    repair: Repair,
    channels: usize,
    file_rate: u32,
    rate: u32,
    pub frames: u64,
    pub peak: f32,
    at_full_scale: u64,
    out_of_scale: u64,
    wraps: u64,
    sum: f64,
    bad_values: u64,
    channel_energy: f64,
    mono_energy: f64,
    power: Vec<f32>,
}

/// Independent lanes let the compiler vectorize a sum of floats.
fn total(samples: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let mut lanes = [0.0f32; 16];
    for chunk in samples.chunks(lanes.len()) {
        lanes.iter_mut().zip(chunk).for_each(|(sum, sample)| *sum += term(*sample));
    }
    lanes.iter().copied().map(f64::from).sum()
}

/// Magnitudes order as their bits do, with NaN above all.
fn peak(samples: &[f32]) -> f32 {
    f32::from_bits(samples.iter().fold(0, |peak, sample| peak.max(sample.abs().to_bits() as i32)) as u32)
}

fn energy(samples: &[f32]) -> f64 {
    total(samples, |sample| sample * sample)
}

/// A waveform that climbs towards full scale and is then at the other end of it until it jumps back.
fn wraps(samples: &[f32], channels: usize) -> u64 {
    let jumps_back = |at: usize| {
        let later = || samples[at..].iter().step_by(channels).take(LONGEST_WRAP);
        let mut steps = later().zip(later().skip(1));
        steps.find(|(from, to)| *from * *to < 0.0).is_some_and(|(from, to)| (from - to).abs() > 1.3)
    };
    let is_wrap = |&at: &usize| {
        let towards = |back: usize| -samples[at].signum() * samples[at - back * channels];
        towards(1) + samples[at].abs() > 1.5 && towards(2) > 0.3 && towards(3) > 0.0 && jumps_back(at)
    };
    (3 * channels..samples.len()).filter(is_wrap).count() as u64
}

fn is_usable(sample: f32) -> bool {
    sample.abs() <= LARGEST_VALUE
}

impl Monitor {
    pub fn new(format: &Format, rate: u32, repair: Repair) -> Self {
        let power = vec![0.0; WINDOW / 2 + 1];
        Self { repair, channels: format.channels, file_rate: format.rate, rate, power, ..Self::default() }
    }

    /// Replaces interleaved frames with the mean of their channels, and unusable values with silence.
    pub fn mix_down(&mut self, samples: &mut Vec<f32>) {
        let mut block_peak = peak(samples);
        if !is_usable(block_peak) {
            for sample in samples.iter_mut().filter(|sample| !is_usable(**sample)) {
                *sample = 0.0;
                self.bad_values += 1;
            }
            block_peak = peak(samples);
        }
        if self.repair.integer_scale {
            samples.iter_mut().for_each(|sample| *sample /= 32_768.0);
            block_peak /= 32_768.0;
        }
        self.peak = self.peak.max(block_peak);
        if block_peak > 0.75 {
            self.wraps += wraps(samples, self.channels);
        }
        if block_peak >= FULL_SCALE {
            self.at_full_scale += samples.iter().filter(|sample| sample.abs() >= FULL_SCALE).count() as u64;
            self.out_of_scale += samples.iter().filter(|sample| sample.abs() > OVERSHOOT).count() as u64;
        }
        let channels = self.channels;
        let frames = samples.len() / self.channels;
        self.frames += frames as u64;
        if channels > 1 {
            self.channel_energy += energy(samples);
            let mixed = if self.repair.first_channel { 1 } else { channels };
            for frame in 0..frames {
                samples[frame] = samples[frame * channels..][..mixed].iter().sum::<f32>() / mixed as f32;
            }
            samples.truncate(frames);
            self.mono_energy += energy(samples);
        }
        self.sum += total(samples, |sample| sample);
    }

    /// Adds a few windows of the finished samples to the clip's mean spectrum.
    pub fn watch_spectrum(&mut self, samples: &[f32]) {
        static FFT: LazyLock<Arc<dyn RealToComplex<f32>>> =
            LazyLock::new(|| RealFftPlanner::new().plan_fft_forward(WINDOW));
        static TAPER: LazyLock<[f32; WINDOW]> =
            LazyLock::new(|| std::array::from_fn(|n| (std::f32::consts::PI * n as f32 / WINDOW as f32).sin().powi(4)));
        let taper = &*TAPER;
        let mut spectrum = FFT.make_output_vec();
        let mut scratch = FFT.make_scratch_vec();
        for window in samples.chunks(WINDOW_EVERY).filter_map(<[f32]>::last_chunk::<WINDOW>) {
            let mut tapered: [f32; WINDOW] = std::array::from_fn(|n| window[n] * taper[n]);
            FFT.process_with_scratch(&mut tapered, &mut spectrum, &mut scratch).expect("buffers have the plan's sizes");
            self.power.iter_mut().zip(&spectrum).for_each(|(power, bin)| *power += bin.norm_sqr());
        }
    }

    /// What the whole recording needs. Fails if it is wrong in a way that has no certain remedy.
    pub fn needed_repair(&self) -> Result<Repair, Unreadable> {
        let values = self.frames * self.channels as u64;
        let peak = self.peak;
        let share = |count: u64| count as f64 / values as f64;
        if share(self.bad_values) > TOLERATED_SHARE_OF_BAD_VALUES {
            return unreadable(format!("{} of {values} samples are NaN, infinite or out of range", self.bad_values));
        }
        let is_out_of_scale = share(self.out_of_scale) > TOLERATED_SHARE_OUT_OF_SCALE || peak > 8.0 * OVERSHOOT;
        let looks_like_integers = INTEGER_PEAKS.contains(&peak) && share(self.out_of_scale) > 0.05;
        if is_out_of_scale && !looks_like_integers {
            return unreadable(format!(
                "its float samples reach {peak}, which is neither within ±1 nor the integer scale of 16 bits"
            ));
        }
        // Channels that are unrelated, or silent but for one, keep 1 / channels² of their summed energy.
        let kept = self.mono_energy * (self.channels * self.channels) as f64;
        let cancels = peak >= SILENT_PEAK && kept < 0.1 * self.channel_energy;
        if cancels && self.channels > 2 {
            return unreadable(format!("its {} channels cancel when they are averaged", self.channels));
        }
        Ok(Repair { integer_scale: is_out_of_scale, first_channel: cancels })
    }

    fn upsampled_from(&self) -> Option<u32> {
        // The power that this share of the bins between two frequencies stays under.
        let level = |from: f32, to: f32, share: f32| {
            let bin = |hertz: f32| (hertz / self.rate as f32 * WINDOW as f32) as usize;
            let mut band = self.power[bin(from)..=bin(to)].to_vec();
            let rank = (share * band.len() as f32) as usize;
            *band.select_nth_unstable_by(rank, f32::total_cmp).1
        };
        // All above the edge counts, since lossy codecs leave holes lower down.
        let ends_at = |rate: &u32| {
            let edge = *rate as f32 / 2.0;
            level(0.75 * edge, 0.9 * edge, 0.5) > CLIFF * level(1.08 * edge, self.rate as f32 / 2.0, 0.9)
        };
        let ceiling = self.rate.min(self.file_rate);
        let earlier = COMMON_RATES.into_iter().filter(|&rate| rate * 5 / 4 <= ceiling).find(ends_at);
        earlier.or((self.file_rate < self.rate).then_some(self.file_rate))
    }

    pub fn findings(&self, damage: Option<String>) -> Findings {
        let values = (self.frames * self.channels as u64) as f64;
        let silenced = (self.bad_values > 0)
            .then(|| format!("NaN, infinite or out-of-range samples were set to zero ({})", self.bad_values));
        let is_clipped = self.at_full_scale >= LEAST_CLIPPED && self.at_full_scale as f64 > CLIPPED_SHARE * values;
        // The mean of less than a few periods says nothing.
        let is_long = self.frames >= u64::from(self.file_rate / 10);
        let faults = [
            is_clipped.then_some(Fault::Clipped),
            (self.wraps > 0 && !is_clipped).then_some(Fault::Wrapped),
            (self.peak < SILENT_PEAK).then_some(Fault::Silent),
            (is_long && self.sum.abs() > LARGEST_OFFSET * self.frames as f64).then_some(Fault::Offset),
            self.repair.integer_scale.then_some(Fault::IntegerScale),
            self.repair.first_channel.then_some(Fault::ChannelsCancel),
            self.upsampled_from().map(Fault::Upsampled),
        ];
        Findings { salvage: damage.or(silenced), faults: faults.into_iter().flatten().collect() }
    }
}
