//! Mels as coloured maps.

use super::Picture;
use super::chart::{Axis, chart, colour, columns, extent, paint};
use crate::config::MelConfig;
use crate::features::band_centre;

const HEIGHT: u32 = 330;

fn level_axis<'a>(values: impl Iterator<Item = &'a f32>) -> Axis<'static> {
    let (low, high) = extent(values.map(|&value| f64::from(value)));
    Axis::new("log-mel value", low, high)
}

/// `mel` is `[frames, mels]`, in a plot that is `frames` wide. A pixel that spans several frames shows their mean.
fn map(title: &str, axes: [&Axis; 2], levels: &Axis, mel: &[f32], [frames, mels]: [usize; 2]) -> Picture {
    chart(title, HEIGHT, axes, Some(levels), |chart| {
        let columns = columns(chart);
        paint(chart, |column, up| {
            let first = column * frames / columns;
            let count = ((column + 1) * frames / columns - first).max(1);
            let band =
                mel.get(first * mels..(first + count) * mels)?[(up * mels as f64) as usize..].iter().step_by(mels);
            let mean = f64::from(band.sum::<f32>()) / count as f64;
            Some(colour((mean - levels.range.start) / (levels.range.end - levels.range.start)))
        })
    })
}

/// Titled mels, each `[frames, mels]`, one above the other, on the same scales of time and colour.
pub fn spectrograms(panels: &[(&str, &[f32])], config: &MelConfig) -> Picture {
    let levels = level_axis(panels.iter().flat_map(|panel| panel.1));
    let frames = panels.iter().map(|(_, mel)| mel.len() / config.mels).max().unwrap_or(0);
    let x = Axis::new("time (s)", 0.0, (frames * config.hop) as f64 / f64::from(config.rate));
    let hertz = |height: &f64| format!("{:.0}", band_centre(config, height - 0.5));
    let mut y = Axis::new("frequency (Hz)", 0.0, config.mels as f64);
    y.mark = &hertz;
    let draw = |&(title, mel): &(&str, &[f32])| map(title, [&x, &y], &levels, mel, [frames, config.mels]);
    panels.iter().map(draw).reduce(Picture::above).unwrap_or_else(|| draw(&("", &[])))
}

/// A mel, `[frames, mels]`, whose recipe is not known.
pub fn mel_picture(title: &str, mel: &[f32], mels: usize) -> Picture {
    let frames = mel.len() / mels;
    let x = Axis::new("frame", 0.0, frames as f64);
    let y = Axis::new("mel band", 0.0, mels as f64);
    map(title, [&x, &y], &level_axis(mel.iter()), mel, [frames, mels])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_bands_are_at_the_bottom_and_a_shorter_clip_ends_sooner() {
        let mel: Vec<f32> = (0..40 * 80).map(|index| f32::from(index % 80 < 20)).collect();
        let picture = spectrograms(&[("whole", &mel), ("half", &mel[..20 * 80])], &MelConfig::default());
        let [early, late] = [300, 700].map(|column| picture.rows_of(column, colour(1.0)));
        assert_eq!(early, [late.clone(), late.iter().map(|row| row + HEIGHT).collect()].concat());
        let dark = picture.rows_of(700, colour(0.0));
        assert!(dark.len().abs_diff(3 * late.len()) <= 3 && dark[dark.len() - 1] + 1 == late[0]);
    }

    #[test]
    fn a_pixel_over_many_frames_shows_their_mean() {
        let mel: Vec<f32> = (0..816 * 4).map(|frame| (frame % 2) as f32).collect();
        assert!(mel_picture("", &mel, 1).rows_of(300, colour(0.5)).len() > 200);
    }
}
