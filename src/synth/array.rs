//! Mels as other programs hold them: arrays of either orientation.

use super::Vocoder;
use crate::error::{Error, failure};
use crate::mel_array::{Matrix, MelLayout};

impl Vocoder {
    /// Puts a row-major array into the order that [`speak`](Self::speak) takes. Its shape is one that a mel file may
    /// have: `[mels, frames]`, `[frames, mels]`, or either as a batch of one. A square is read as `square` says, or
    /// else as its values show.
    ///
    /// ```
    /// let vocoder = melwave::Vocoder::open("griffin-lim")?;
    /// let bands_first: Vec<f32> = (0..160).map(|index| index as f32).collect();
    /// assert_eq!(vocoder.frames(bands_first, &[1, 80, 2], None)?[..3], [0.0, 2.0, 4.0]);
    /// # Ok::<(), melwave::Error>(())
    /// ```
    pub fn frames(&self, values: Vec<f32>, shape: &[usize], square: Option<MelLayout>) -> Result<Vec<f32>, Error> {
        let frames = match *shape {
            [rows, columns] | [1, rows, columns] if rows.checked_mul(columns) == Some(values.len()) => {
                let is_finite = values.iter().all(|value| value.is_finite());
                // Values that are not finite show no orientation, and `speak` refuses them in either.
                let square = square.or((!is_finite).then_some(MelLayout::FramesFirst));
                Matrix { shape: [rows, columns], element: "float32", values }.frames(self.mels(), square)
            }
            _ => Err(failure(
                format!("{} values of the shape {shape:?} are not one mel", values.len()),
                format!("give one mel at a time, shaped [{}, frames]", self.mels()),
            )),
        };
        frames.map_err(Error::input)
    }
}
