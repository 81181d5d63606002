//! Speaking a mel while it is still being made.

use anyhow::Result;

use super::Vocoder;
use super::batch::finite;
use crate::error::{Error, failure};
use crate::model::{Backlog, Speaker};
use crate::observer::{Observer, Silent};

/// A stream's scale is judged on what has come of its first so many seconds.
const JUDGED_SECONDS: f64 = 2.0;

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
    vocoder: Vocoder,
    /// `None` once it has failed.
    speaker: Option<Box<dyn Speaker>>,
    opening: Vec<f32>,
    /// The frames whose samples are still to come, and one before them.
    frames: Backlog,
    samples_done: usize,
}

impl Vocoder {
    /// Begins an utterance. Any number may be under way at once.
    pub fn stream(&self) -> Result<Stream, Error> {
        Ok(self.stream_for(&Silent)?)
    }

    pub(super) fn stream_for(&self, observer: &dyn Observer) -> Result<Stream> {
        let speaker = Some(self.take_speaker(observer)?);
        Ok(Stream { vocoder: self.clone(), speaker, opening: Vec::new(), frames: Backlog::default(), samples_done: 0 })
    }
}

impl Stream {
    /// Takes the next frames, and returns the samples that are ready. Frames that are refused change nothing.
    pub fn push(&mut self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        self.check(mel).map_err(Error::input)?;
        Ok(self.speak(mel, false)?)
    }

    /// Ends the utterance, and returns the rest of its samples.
    pub fn finish(mut self) -> Result<Vec<f32>, Error> {
        let samples = self.speak(&[], true)?;
        self.speaker.into_iter().for_each(|speaker| self.vocoder.put_back(speaker));
        Ok(samples)
    }

    /// The most frames that [`push`](Self::push) waits for before it returns a frame's samples.
    pub fn lookahead(&self) -> usize {
        self.speaker.as_ref().map_or(0, |speaker| speaker.lookahead())
    }

    fn check(&mut self, mel: &[f32]) -> Result<()> {
        self.vocoder.check_values(mel)?;
        if self.opening.len() < self.vocoder.recipe().frames_in(JUDGED_SECONDS) * self.vocoder.mels() {
            let opening = [&self.opening, mel].concat();
            self.vocoder.check_scale(&opening, "the mel")?;
            self.opening = opening;
        }
        Ok(())
    }

    fn speak(&mut self, mel: &[f32], is_last: bool) -> Result<Vec<f32>> {
        let (silence, mels, hop) = (&self.vocoder.0.silence, self.vocoder.mels(), self.vocoder.hop());
        let mut speaker = self.speaker.take().ok_or_else(|| failure("the stream has failed", "begin another"))?;
        let mut samples = finite(speaker.push(&silence.tamed(mel), is_last)?)?;
        self.speaker = Some(speaker);

        self.frames.mel.extend_from_slice(mel);
        silence.mute(&self.frames.mel, self.samples_done - self.frames.first * hop, &mut samples);
        self.samples_done += samples.len();
        self.frames.done = self.samples_done / hop;
        self.frames.trim(1, mels);
        Ok(samples)
    }
}
