//! Mels as coloured maps.

use super::chart::{Axis, Chart, LEFT, RIGHT, TOP};
use super::picture::{Colour, INK, LETTER_HEIGHT, Picture};
use super::plots::extent;
use crate::config::MelConfig;
use crate::features::MelBasis;

const HEIGHT: i32 = 330;
const MARKED_HERTZ: [f64; 8] = [250.0, 500.0, 1_000.0, 2_000.0, 4_000.0, 7_000.0, 11_000.0, 20_000.0];

fn colour(share: f64) -> Colour {
    colorous::MAGMA.eval_continuous(share.clamp(0.0, 1.0)).into_array()
}

fn level_axis<'a>(values: impl Iterator<Item = &'a f32>) -> Axis {
    let (low, high) = extent(values.map(|&value| f64::from(value)));
    Axis::new("log-mel value", low, high)
}

/// Bands, marked where the middle of one first reaches a round frequency.
fn frequency_axis(config: &MelConfig) -> Axis {
    let hertz_per_bin = f64::from(config.rate) / config.n_fft as f64;
    let bands = MelBasis::new(config).bands;
    let middles: Vec<f64> =
        bands.iter().map(|bins| ((bins.start + bins.end) as f64 - 1.0) / 2.0 * hertz_per_bin).collect();
    let tick = |&hertz: &f64| {
        let band = middles.windows(2).position(|pair| pair[0] < hertz && hertz <= pair[1])?;
        Some((band as f64 + 0.5 + (hertz - middles[band]) / (middles[band + 1] - middles[band]), hertz.to_string()))
    };
    Axis {
        ticks: MARKED_HERTZ.iter().filter_map(tick).collect(),
        ..Axis::counting("frequency (Hz)", config.mels as f64)
    }
}

/// Fills the chart with `mel`, whose area is `frames` wide. A pixel that spans several frames shows their mean.
fn paint(mut chart: Chart, mel: &[f32], mels: usize, frames: usize, levels: &Axis) -> Picture {
    let (columns, rows) = ((RIGHT - LEFT + 1) as usize, (chart.bottom - TOP + 1) as usize);
    for column in 0..columns {
        let first = column * frames / columns;
        let count = ((column + 1) * frames / columns - first).max(1);
        let Some(values) = mel.get(first * mels..(first + count) * mels) else { break };
        for row in 0..rows {
            let mean = values[row * mels / rows..].iter().step_by(mels).sum::<f32>() / count as f32;
            let (x, y) = (LEFT + column as i32, chart.bottom - row as i32);
            chart.picture.fill((x, y), (x, y), colour(levels.share(mean.into())));
        }
    }
    draw_scale(&mut chart.picture, chart.bottom, levels);
    chart.picture
}

fn draw_scale(picture: &mut Picture, bottom: i32, levels: &Axis) {
    let (left, right, height) = (RIGHT + 12, RIGHT + 24, f64::from(bottom - TOP));
    for row in TOP..=bottom {
        picture.fill((left, row), (right, row), colour(f64::from(bottom - row) / height));
    }
    for (value, text) in &levels.ticks {
        let row = bottom - (levels.share(*value) * height).round() as i32;
        picture.fill((right + 1, row), (right + 3, row), INK);
        picture.text(right + 7, row - LETTER_HEIGHT / 2, text);
    }
    picture.upright_text(picture.width - 22, (TOP + bottom) / 2, &levels.label);
}

/// Titled mels, each `[frames, mels]`, one above the other, on the same scales of time and colour.
pub fn spectrograms(panels: &[(&str, &[f32])], config: &MelConfig) -> Picture {
    let levels = level_axis(panels.iter().flat_map(|panel| panel.1));
    let frames = panels.iter().map(|(_, mel)| mel.len() / config.mels).max().unwrap_or(0);
    let seconds = (frames * config.hop) as f64 / f64::from(config.rate);
    let draw = |&(title, mel): &(&str, &[f32])| {
        let chart = Chart::new(title, HEIGHT, Axis::new("time (s)", 0.0, seconds), frequency_axis(config));
        paint(chart, mel, config.mels, frames, &levels)
    };
    panels.iter().map(draw).reduce(Picture::above).unwrap_or_else(|| draw(&("", &[])))
}

/// A mel, `[frames, mels]`, whose recipe is not known.
pub fn mel_picture(title: &str, mel: &[f32], mels: usize) -> Picture {
    let frames = mel.len() / mels;
    let (x, y) = (Axis::counting("frame", frames as f64), Axis::counting("mel band", mels as f64));
    paint(Chart::new(title, HEIGHT, x, y), mel, mels, frames, &level_axis(mel.iter()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::log_mel;
    use crate::report::visual::picture::PAPER;

    #[test]
    fn a_tone_is_brightest_at_its_tick_and_a_shorter_clip_ends_sooner() {
        for recipe in ["tacotron2", "vocos"] {
            let config = MelConfig::named(recipe).unwrap();
            let step = std::f32::consts::TAU * 2_000.0 / config.rate as f32;
            let mel = log_mel(&(0..9_000).map(|n| (n as f32 * step).sin()).collect::<Vec<_>>(), &config);
            let picture = spectrograms(&[("whole", &mel), ("half", &mel[..mel.len() / 2])], &config);

            let chart = Chart::new("", HEIGHT, Axis::new("", 0.0, 1.0), frequency_axis(&config));
            let tick = frequency_axis(&config).ticks.into_iter().find(|tick| tick.1 == "2000").unwrap().0;
            let brightest = (TOP..=chart.bottom).max_by_key(|&row| picture.pixel(LEFT + 300, row)[1]).unwrap();
            assert!(brightest.abs_diff(chart.row(tick)) <= 4, "{recipe}: row {brightest}, not {}", chart.row(tick));
            assert_eq!(picture.pixel(LEFT + 300, brightest), picture.pixel(LEFT + 300, HEIGHT + brightest));
            assert_eq!(picture.pixel(RIGHT - 3, HEIGHT + TOP + 1), PAPER);
        }
    }

    #[test]
    fn a_pixel_over_many_frames_shows_their_mean() {
        let mel: Vec<f32> = (0..821 * 4).map(|frame| (frame % 2) as f32).collect();
        assert_eq!(mel_picture("", &mel, 1).pixel(LEFT + 9, TOP + 9), colour(0.5));
    }
}
