//! The stream that other programs hold.

use super::{Room, Vocoder};
use crate::audio::Resampler;
use crate::error::{Error, failure};
use crate::mel_array::{Matrix, MelLayout};

/// One utterance, spoken in pieces of any size and in constant memory.
///
/// ```
/// let vocoder = melwave::Vocoder::open("griffin-lim")?;
/// let mel = vocoder.mel(&vec![0.1; 8000])?;
/// let (mut stream, mut samples) = (vocoder.stream()?, Vec::new());
/// for piece in mel.chunks(7 * vocoder.mels()) {
///     samples.extend(stream.push(piece)?);
/// }
/// samples.extend(stream.finish()?);
/// assert_eq!(samples, vocoder.speak(&mel)?);
/// # Ok::<(), melwave::Error>(())
/// ```
pub struct Stream {
    core: melwave_core::Stream,
    resampler: Option<Resampler>,
    vocoder: Vocoder,
}

impl Stream {
    pub(super) fn new(vocoder: &Vocoder) -> Result<Self, Error> {
        let resampler = Resampler::between(vocoder.mel_rate(), vocoder.rate());
        Ok(Self { core: vocoder.core.stream()?, resampler, vocoder: vocoder.clone() })
    }

    /// Takes the next frames, and returns the samples that are ready. Frames that are refused change nothing.
    pub fn push(&mut self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        let _room = self.room(mel.len())?;
        self.core.push(mel).map(|samples| resampled(&mut self.resampler, samples))
    }

    /// As [`push`](Self::push), with these frames' pitch as [`Vocoder::speak_with_f0`] takes it.
    pub fn push_with_f0(&mut self, mel: &[f32], f0: &[f32]) -> Result<Vec<f32>, Error> {
        let _room = self.room(mel.len())?;
        self.core.push_with_f0(mel, f0).map(|samples| resampled(&mut self.resampler, samples))
    }

    /// As [`push`](Self::push), for an array that [`frames`](Self::frames) takes.
    pub fn push_array(&mut self, values: Vec<f32>, shape: &[usize]) -> Result<Vec<f32>, Error> {
        self.push(&self.frames(values, shape)?)
    }

    /// Puts a row-major array of `[mels, frames]` or `[1, mels, frames]` into the order that [`push`](Self::push) takes.
    /// An array the other way round is refused, a square one too where its values show that beyond doubt.
    pub fn frames(&self, values: Vec<f32>, shape: &[usize]) -> Result<Vec<f32>, Error> {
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
        self.vocoder.frames(matrix.values, shape, Some(MelLayout::BandsFirst))
    }

    /// Ends the utterance, and returns the rest of its samples. A very short one on another scale is refused only here.
    pub fn finish(mut self) -> Result<Vec<f32>, Error> {
        let _room = self.room(0)?;
        let mut samples = resampled(&mut self.resampler, self.core.finish()?);
        self.resampler.into_iter().for_each(|resampler| resampler.finish(&mut samples));
        Ok(samples)
    }

    /// The most frames that [`push`](Self::push) waits for before it returns a frame's samples.
    pub fn lookahead(&self) -> usize {
        self.core.lookahead() + self.resampler.as_ref().map_or(0, Resampler::lookahead).div_ceil(self.vocoder.hop())
    }

    /// For so many more values, and the frames that wait.
    fn room(&self, values: usize) -> Result<Room, Error> {
        self.vocoder.room(self.lookahead() + values / self.vocoder.mels())
    }
}

fn resampled(resampler: &mut Option<Resampler>, samples: Vec<f32>) -> Vec<f32> {
    let Some(resampler) = resampler else { return samples };
    let mut ready = Vec::new();
    resampler.push(&samples, &mut ready);
    ready
}
