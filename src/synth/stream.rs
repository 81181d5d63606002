//! Speaking a mel while it is still being made.

use anyhow::Result;
use melwave_core::mel::Tally;

use super::Vocoder;
use super::batch::finite;
use super::room::Room;
use crate::device::Guest;
use crate::error::{Error, failure};
use crate::model::{Backlog, Speaker};
use crate::observer::{Observer, Silent};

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
    pub(super) vocoder: Vocoder,
    /// `None` once it has failed.
    speaker: Option<Guest<Box<dyn Speaker>>>,
    scale: Tally,
    /// The frames whose samples are still to come, and one before them.
    frames: Backlog,
    samples_done: usize,
}

impl Vocoder {
    /// Begins an utterance. Any number may be under way at once.
    pub fn stream(&self) -> Result<Stream, Error> {
        let _room = self.room_for_speaker()?;
        Ok(self.stream_for(&Silent)?)
    }

    pub(super) fn stream_for(&self, observer: &dyn Observer) -> Result<Stream> {
        let speaker = Some(self.take_speaker(observer)?);
        Ok(Stream {
            vocoder: self.clone(),
            speaker,
            scale: Tally::default(),
            frames: Backlog::default(),
            samples_done: 0,
        })
    }
}

impl Stream {
    /// Takes the next frames, and returns the samples that are ready. Frames that are refused change nothing.
    pub fn push(&mut self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        let scale = self.check(mel).map_err(Error::input)?;
        let _room = self.room(mel.len())?;
        self.scale = scale;
        Ok(self.speak(mel, false)?)
    }

    /// Ends the utterance, and returns the rest of its samples. A very short one on another scale is refused only here.
    pub fn finish(mut self) -> Result<Vec<f32>, Error> {
        if let Some(check) = &self.vocoder.0.check {
            check.finish(self.scale, "the mel").map_err(Error::input)?;
        }
        let _room = self.room(0)?;
        let samples = self.speak(&[], true)?;
        self.speaker.into_iter().for_each(|speaker| self.vocoder.put_back(speaker));
        Ok(samples)
    }

    /// The most frames that [`push`](Self::push) waits for before it returns a frame's samples.
    pub fn lookahead(&self) -> usize {
        self.speaker.as_ref().map_or(0, |speaker| speaker.lookahead())
    }

    fn check(&self, mel: &[f32]) -> Result<Tally> {
        self.vocoder.check_values(mel)?;
        self.vocoder.0.check.as_ref().map_or(Ok(self.scale), |check| check.push(self.scale, mel, "the mel"))
    }

    /// For so many more values, and the frames that wait.
    fn room(&self, values: usize) -> Result<Room, Error> {
        Room::for_frames(&self.vocoder.0.voice, (self.frames.mel.len() + values) / self.vocoder.mels())
    }

    fn speak(&mut self, mel: &[f32], is_last: bool) -> Result<Vec<f32>> {
        let (silence, mels, hop) = (&self.vocoder.0.silence, self.vocoder.mels(), self.vocoder.hop());
        let mut speaker = self.speaker.take().ok_or_else(|| failure("the stream has failed", "begin another"))?;
        let mut samples = finite(speaker.with(|speaker| speaker.push(&silence.tamed(mel), is_last))?)?;
        self.speaker = Some(speaker);

        self.frames.mel.extend_from_slice(mel);
        silence.mute(&self.frames.mel, self.samples_done - self.frames.first * hop, &mut samples);
        self.samples_done += samples.len();
        self.frames.done = self.samples_done / hop;
        self.frames.trim(1, mels);
        Ok(samples)
    }
}
