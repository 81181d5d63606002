//! Bare spectrograms up to half the rate, to which the page adds the axes.

use std::f32::consts::LOG10_E;

use anyhow::Result;
use melwave_core::mel::band_centre;
use serde_json::{Value, json};

use crate::config::MelConfig;
use crate::eval::analysis;
use crate::features::log_mel;

const ROWS: usize = 192;
const RANGE_DB: f32 = 80.0;
/// More would only make the files larger.
const COLOURS: usize = 64;
const TICKS_HZ: [u32; 6] = [500, 1_000, 2_000, 4_000, 8_000, 16_000];

pub struct Spectrograms(MelConfig);

impl Spectrograms {
    pub fn new(rate: u32) -> Self {
        Self(MelConfig { floor: 1e-8, ..analysis(rate, ROWS, f64::INFINITY) })
    }

    /// Frequencies, each with its height as a share of a picture's.
    pub fn ticks(&self) -> Vec<Value> {
        let tick = |hz: u32| {
            let row = (0..ROWS).find(|&row| band_centre(&self.0, row as f64) >= f64::from(hz))?;
            Some(json!({ "hz": hz, "height": row as f64 / ROWS as f64 }))
        };
        TICKS_HZ.into_iter().filter_map(tick).collect()
    }

    /// A PNG file for each sound, all on one scale of colours.
    pub fn draw<'a>(&self, sounds: impl Iterator<Item = &'a [f32]>) -> Result<Vec<Vec<u8>>> {
        let mels: Vec<Vec<f32>> = sounds.map(|samples| log_mel(samples, &self.0)).collect();
        let range = RANGE_DB / (20.0 * LOG10_E);
        let darkest = (mels.iter().flatten().copied().fold(f32::MIN, f32::max) - range).max(self.0.floor.ln() as f32);
        let palette = (0..COLOURS).flat_map(|colour| colorous::MAGMA.eval_rational(colour, COLOURS).into_array());
        let palette: Vec<u8> = palette.collect();
        let encode = |mel: &Vec<f32>| {
            let colour = |value: &f32| ((value - darkest) / range * (COLOURS - 1) as f32) as u8;
            let pixels: Vec<u8> = (0..ROWS).rev().flat_map(|row| mel[row..].iter().step_by(ROWS).map(colour)).collect();
            let mut bytes = Vec::new();
            let mut encoder = png::Encoder::new(&mut bytes, (mel.len() / ROWS) as u32, ROWS as u32);
            encoder.set_color(png::ColorType::Indexed);
            encoder.set_palette(&palette[..]);
            encoder.set_compression(png::Compression::Fast);
            let mut writer = encoder.write_header()?;
            writer.write_image_data(&pixels)?;
            writer.finish()?;
            Ok(bytes)
        };
        mels.iter().map(encode).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tone_lies_at_its_tick_and_a_fainter_one_is_darker() {
        for rate in [16_000, 22_050, 48_000] {
            let tone = |gain: f32| {
                Vec::from_iter((0..6_000).map(|n| gain * (std::f32::consts::TAU * 2e3 * n as f32 / rate as f32).sin()))
            };
            let spectrograms = Spectrograms::new(rate);
            let brightest = |file: &Vec<u8>| {
                let mut reader = png::Decoder::new(std::io::Cursor::new(file)).read_info().unwrap();
                let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
                let width = reader.next_frame(&mut pixels).unwrap().line_size;
                pixels[width / 2..].iter().step_by(width).rev().copied().zip(0usize..).max().unwrap()
            };
            let files = spectrograms.draw([&tone(0.5)[..], &tone(0.005)].into_iter()).unwrap();
            let [(loud, row), (faint, _)] = [&files[0], &files[1]].map(brightest);
            let tick = spectrograms.ticks()[2]["height"].as_f64().unwrap() * ROWS as f64;
            assert!(row.abs_diff(tick as usize) <= 2 && loud >= 62 && faint.abs_diff(31) <= 1, "{row} {loud} {faint}");
        }
    }
}
