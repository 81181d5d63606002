//! The power of a sound in octaves, its loudness and its peak.

use std::f32::consts::PI;

use realfft::RealFftPlanner;

use super::align::excerpt;

const EDGES_HZ: [u32; 8] = [60, 250, 500, 1_000, 2_000, 4_000, 8_000, 16_000];
/// The noise of 16 bits, which makes silence a level too.
const LEAST_POWER: f64 = 1e-10;
/// The K-weighting of ITU-R BS.1770 is nearly a step of this many decibels.
const SHELF_DB: f64 = 4.0;
const SHELF_HZ: u32 = 2_000;

/// From the bottom of the first band to the top of the last, which is half the rate.
pub fn band_edges(rate: u32) -> Vec<u32> {
    EDGES_HZ.into_iter().filter(|&edge| edge < rate / 2).chain([rate / 2]).collect()
}

/// Each band's share of the mean square, by Welch's method.
fn powers(samples: &[f32], rate: u32) -> Vec<f64> {
    let size = (rate as usize / 12).next_power_of_two().max(4);
    let hop = size / 4;
    let window: Vec<f32> = (0..size).map(|n| (PI * n as f32 / size as f32).sin().powi(2)).collect();
    let fft = RealFftPlanner::new().plan_fft_forward(size);
    let mut spectrum = fft.make_output_vec();
    let mut bins = vec![0.0; spectrum.len()];
    for start in (-3 * hop as isize..samples.len() as isize).step_by(hop) {
        let mut frame = excerpt(samples, start, size);
        frame.iter_mut().zip(&window).for_each(|(sample, weight)| *sample *= weight);
        fft.process(&mut frame, &mut spectrum).expect("buffers have the plan's sizes");
        bins.iter_mut().zip(&spectrum).for_each(|(sum, bin)| *sum += f64::from(bin.norm_sqr()));
    }
    // The spectrum has two sides, and at every sample the squares of four windows add up to 1.5.
    let scale = 2.0 / (1.5 * size as f64 * samples.len().max(1) as f64);
    let bin = |hz: u32| (hz as usize * size).div_ceil(rate as usize);
    let power = |edges: &[u32]| scale * bins[bin(edges[0])..bin(edges[1])].iter().sum::<f64>() + LEAST_POWER;
    band_edges(rate).windows(2).map(power).collect()
}

/// By how many decibels the copy is louder in each band.
pub fn level_db(recording: &[f32], copy: &[f32], rate: u32) -> Vec<f64> {
    powers(recording, rate).iter().zip(powers(copy, rate)).map(|(own, other)| 10.0 * (other / own).log10()).collect()
}

/// As an amplitude, which is never 0.
pub fn loudness(samples: &[f32], rate: u32) -> f32 {
    let weighted = |(power, low): (f64, u32)| if low < SHELF_HZ { power } else { power * 10f64.powf(SHELF_DB / 10.0) };
    (powers(samples, rate).into_iter().zip(EDGES_HZ).map(weighted).sum::<f64>().max(LEAST_POWER)).sqrt() as f32
}

pub fn peak(samples: &[f32]) -> f32 {
    samples.iter().fold(0.0, |peak, sample| sample.abs().max(peak))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tone in the middle of each band.
    fn chord(rate: u32, amplitudes: &[f64]) -> Vec<f32> {
        let centres: Vec<f64> = band_edges(rate).windows(2).map(|edges| f64::from(edges[0] + edges[1]) / 2.0).collect();
        let sample = |n: u32| {
            let turn = std::f64::consts::TAU * f64::from(n) / f64::from(rate);
            let tones = centres.iter().zip(amplitudes).map(|(hz, amplitude)| amplitude * (turn * hz).sin());
            (tones.sum::<f64>() * (turn / 2.0).sin()) as f32
        };
        (0..rate).map(sample).collect()
    }

    #[test]
    fn each_band_shows_its_own_gain_at_any_rate() {
        let gains_db = [-6.0, 3.0, 0.0, -20.0, 1.5, 9.0, -2.0, 4.0];
        for (rate, bands) in [(8_000, 5), (16_000, 6), (22_050, 7), (48_000, 8)] {
            let copy = chord(rate, &gains_db.map(|gain: f64| 0.02 * 10f64.powf(gain / 20.0)));
            let levels = level_db(&chord(rate, &[0.02; 8]), &copy, rate);
            assert_eq!(levels.len(), bands);
            assert!(levels.iter().zip(gains_db).all(|(level, gain)| (level - gain).abs() < 0.01), "{levels:?}");
        }
    }

    #[test]
    fn loudness_is_the_amplitude_with_the_highs_lifted() {
        let [low, high] =
            [&[0.0, 0.2][..], &[0.0, 0.0, 0.0, 0.0, 0.2]].map(|own| loudness(&chord(22_050, own), 22_050));
        assert!((low - 0.1).abs() < 1e-4 && (20.0 * (high / low).log10() - 4.0).abs() < 0.01, "{low} {high}");
        assert!(loudness(&[], 22_050) > 0.0 && level_db(&[0.0; 9], &[], 22_050) == [0.0; 7]);
    }
}
