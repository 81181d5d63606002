//! Pictures with labelled axes, and TensorBoard events.

mod chart;
mod events;
mod plots;
mod spectrogram;

use std::path::Path;

use anyhow::Result;
pub use events::Events;
pub use plots::{bars, histogram, loss_plot, waveform};
pub use spectrogram::{mel_picture, spectrograms};

use crate::output;

/// A finished bitmap.
pub struct Picture {
    width: u32,
    height: u32,
    /// Red, green and blue, row after row.
    pixels: Vec<u8>,
}

impl Picture {
    /// This picture with `lower`, which is as wide, under it.
    pub fn above(mut self, lower: Self) -> Self {
        self.height += lower.height;
        self.pixels.extend(lower.pixels);
        self
    }

    fn png(&self) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width, self.height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.pixels)?;
        writer.finish()?;
        Ok(bytes)
    }

    /// Writes a PNG file, whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        output::write(path, &self.png()?)
    }

    /// The rows in which a column has this colour.
    #[cfg(test)]
    fn rows_of(&self, column: u32, colour: plotters::style::RGBColor) -> Vec<u32> {
        let pixel = |row: u32| self.pixels.as_chunks::<3>().0[(row * self.width + column) as usize];
        (0..self.height).filter(|&row| pixel(row) == [colour.0, colour.1, colour.2]).collect()
    }
}
