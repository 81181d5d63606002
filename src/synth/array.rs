//! Mels as other programs hold them: arrays of either orientation.

use super::room::Room;
use super::{Stream, Vocoder};
use crate::error::{Error, failure};
use crate::mel_array::{Matrix, MelLayout};

impl Vocoder {
    /// Puts a row-major array into the order that [`speak`](Self::speak) takes. Its shape is one that a mel file may
    /// have: `[mels, frames]`, `[frames, mels]`, or either as a batch of one. A square is read as `square` says. Without
    /// that it is bands first, unless its values show otherwise beyond doubt.
    ///
    /// ```
    /// let vocoder = melwave::Vocoder::open("griffin-lim")?;
    /// let bands_first: Vec<f32> = (0..160).map(|index| index as f32).collect();
    /// assert_eq!(vocoder.frames(bands_first, &[1, 80, 2], None)?[..3], [0.0, 2.0, 4.0]);
    /// # Ok::<(), melwave::Error>(())
    /// ```
    pub fn frames(&self, values: Vec<f32>, shape: &[usize], square: Option<MelLayout>) -> Result<Vec<f32>, Error> {
        let _room = Room::for_floats(values.len())?;
        let frames = match *shape {
            [rows, columns] | [1, rows, columns] if rows.checked_mul(columns) == Some(values.len()) => {
                let matrix = Matrix { shape: [rows, columns], element: "float32", values };
                let shown = || (rows == columns).then(|| matrix.layout_by_content()).flatten();
                let square = square.or_else(shown).unwrap_or(MelLayout::BandsFirst);
                matrix.frames(self.mels(), Some(square))
            }
            _ => Err(failure(
                format!("{} values of the shape {shape:?} are not one mel", values.len()),
                format!("give one mel at a time, shaped [{}, frames]", self.mels()),
            )),
        };
        frames.map_err(Error::input)
    }
}

impl Stream {
    /// As [`push`](Self::push), for a row-major array of `[mels, frames]` or `[1, mels, frames]`. An array the other
    /// way round is refused, a square one too where its values show that beyond doubt.
    pub fn push_array(&mut self, values: Vec<f32>, shape: &[usize]) -> Result<Vec<f32>, Error> {
        let mels = self.vocoder.mels();
        let wrong = |what: &str| {
            let cause = format!("the mel has the shape {shape:?}{what}, but a stream takes [{mels}, frames]");
            Error::input(failure(cause, "give one mel at a time, with its bands first"))
        };
        let frames = match *shape {
            [rows, columns] | [1, rows, columns] if rows == mels && rows.checked_mul(columns) == Some(values.len()) => {
                columns
            }
            _ => return Err(wrong("")),
        };
        let matrix = Matrix { shape: [mels, frames], element: "float32", values };
        if frames == mels && matrix.layout_by_content() == Some(MelLayout::FramesFirst) {
            return Err(wrong(" with its frames first"));
        }
        self.push(&self.vocoder.frames(matrix.values, shape, Some(MelLayout::BandsFirst))?)
    }
}
