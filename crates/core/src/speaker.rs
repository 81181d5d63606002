//! The seam for speech: mel frames in, samples out, on one device.

use anyhow::Result;

/// Where the samples of several clips go.
pub trait Sink {
    /// A clip's index and its next samples. One clip is finished before another begins.
    fn write(&mut self, clip: usize, samples: &[f32]) -> Result<()>;

    /// Hears of every frame once, maybe long before its samples. An error ends the work.
    fn advance(&mut self, frames: usize) -> Result<()>;
}

/// One list of samples for each clip.
impl Sink for Vec<Vec<f32>> {
    fn write(&mut self, clip: usize, samples: &[f32]) -> Result<()> {
        self[clip].extend_from_slice(samples);
        Ok(())
    }

    fn advance(&mut self, _frames: usize) -> Result<()> {
        Ok(())
    }
}

/// Mels are `[frames, mels]` and finite, and each frame gives `hop` samples. Memory does not grow with a clip's length.
pub trait Speaker: Send {
    /// Whole clips of at least one frame, as quickly as the device makes them. No stream is under way.
    fn speak(&mut self, mels: &[&[f32]], sink: &mut dyn Sink) -> Result<()>;

    /// Takes the next frames of one stream, maybe none, and returns the samples that are ready. With `is_last` those
    /// are all the rest, and the next call begins another stream.
    fn push(&mut self, mel: &[f32], is_last: bool) -> Result<Vec<f32>>;

    /// The most frames that [`Self::push`] waits for before it returns a frame's samples.
    fn lookahead(&self) -> usize;

    /// How many such speakers, each with a thread and a stream of its own, it takes to keep the device busy.
    fn side_by_side(&self) -> usize {
        1
    }

    /// Times the work that [`Self::speak`] repeats, on so many independent streams, for a few seconds at most.
    fn samples_per_second(&mut self, streams: usize) -> Result<f64>;
}

/// The frames of a stream that are still needed.
#[derive(Default)]
pub struct Backlog {
    /// `[frames, mels]`, from the stream's frame `first` on.
    pub mel: Vec<f32>,
    pub first: usize,
    /// How many frames have been spoken.
    pub done: usize,
}

impl Backlog {
    /// How many frames have come.
    pub fn end(&self, mels: usize) -> usize {
        self.first + self.mel.len() / mels
    }

    /// Forgets what lies more than `kept` frames before the next one to speak.
    pub fn trim(&mut self, kept: usize, mels: usize) {
        let first = self.done.saturating_sub(kept).max(self.first);
        self.mel.drain(..(first - self.first) * mels);
        self.first = first;
    }
}
