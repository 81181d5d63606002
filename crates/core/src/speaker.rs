//! The seam for speech: mel frames in, samples out, on one device.

use std::borrow::Cow;

use anyhow::Result;
use melwave_kernels::elementwise::all_finite;

use crate::error::failure;
use crate::mel::{MelConfig, Silence};

/// A clip, or a stream's next frames.
#[derive(Clone, Copy, Default)]
pub struct Frames<'a> {
    /// `[frames, mels]`, finite.
    pub mel: &'a [f32],
    /// Hertz for each frame, in the place of the pitch that a model with the pitch source finds, except where 0.
    pub pitch: Option<&'a [f32]>,
}

impl<'a> Frames<'a> {
    /// Cut into runs of at most so many `frames`.
    pub fn pieces(self, frames: usize, mels: usize) -> impl Iterator<Item = Self> {
        self.mel.chunks(frames * mels).enumerate().map(move |(index, mel)| Self {
            mel,
            pitch: self.pitch.map(|pitch| &pitch[index * frames..][..mel.len() / mels]),
        })
    }
}

impl<'a> From<&'a [f32]> for Frames<'a> {
    fn from(mel: &'a [f32]) -> Self {
        Self { mel, pitch: None }
    }
}

/// Where the samples of several clips go.
pub trait Sink {
    /// A clip's index and its next samples, which it may change. One clip is finished before another begins.
    fn write(&mut self, clip: usize, samples: &mut [f32]) -> Result<()>;

    /// Hears of every frame once, maybe long before its samples. An error ends the work.
    fn advance(&mut self, frames: usize) -> Result<()>;
}

/// One list of samples for each clip.
impl Sink for Vec<Vec<f32>> {
    fn write(&mut self, clip: usize, samples: &mut [f32]) -> Result<()> {
        self[clip].extend_from_slice(samples);
        Ok(())
    }

    fn advance(&mut self, _frames: usize) -> Result<()> {
        Ok(())
    }
}

/// Each frame gives `hop` samples. Memory does not grow with a clip's length.
pub trait Speaker: Send {
    /// Whole clips of at least one frame, as quickly as the device makes them. No stream is under way.
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()>;

    /// Takes the next frames of one stream, maybe none, and returns the samples that are ready. With `is_last` those
    /// are all the rest, and the next call begins another stream.
    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>>;

    /// The most frames that [`Self::push`] waits for before it returns a frame's samples.
    fn lookahead(&self) -> usize;

    /// How many such speakers, each with a thread and a stream of its own, it takes to keep the device busy.
    fn side_by_side(&self) -> usize {
        1
    }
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

/// Any speaker, with what every kind gets around it: it hears no padding and no wild values, its samples are finite,
/// and silent frames are silent.
pub struct Guarded {
    speaker: Box<dyn Speaker>,
    silence: Silence,
    mels: usize,
    hop: usize,
    /// Of the stream: the frames whose samples are still to come and one before them, and the samples so far.
    backlog: Backlog,
    samples_done: usize,
}

impl Guarded {
    pub fn new(speaker: Box<dyn Speaker>, recipe: &MelConfig) -> Self {
        let MelConfig { mels, hop, .. } = *recipe;
        Self { speaker, silence: Silence::new(recipe), mels, hop, backlog: Backlog::default(), samples_done: 0 }
    }
}

impl Speaker for Guarded {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        let mels: Vec<Cow<[f32]>> = clips.iter().map(|clip| self.silence.tamed(clip.mel)).collect();
        let tamed: Vec<Frames> = clips.iter().zip(&mels).map(|(clip, mel)| Frames { mel, ..*clip }).collect();
        self.speaker.speak(&tamed, &mut Muting { silence: &self.silence, clips, written: vec![0; clips.len()], sink })
    }

    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>> {
        let mut samples = self.speaker.push(Frames { mel: &self.silence.tamed(frames.mel), ..frames }, is_last)?;
        require_finite(&samples)?;
        self.backlog.mel.extend_from_slice(frames.mel);
        self.silence.mute(&self.backlog.mel, self.samples_done - self.backlog.first * self.hop, &mut samples);
        self.samples_done += samples.len();
        self.backlog.done = self.samples_done / self.hop;
        self.backlog.trim(1, self.mels);
        if is_last {
            self.backlog = Backlog::default();
            self.samples_done = 0;
        }
        Ok(samples)
    }

    fn lookahead(&self) -> usize {
        self.speaker.lookahead()
    }

    fn side_by_side(&self) -> usize {
        self.speaker.side_by_side()
    }
}

struct Muting<'a> {
    silence: &'a Silence,
    clips: &'a [Frames<'a>],
    /// Samples of each clip.
    written: Vec<usize>,
    sink: &'a mut dyn Sink,
}

impl Sink for Muting<'_> {
    fn write(&mut self, clip: usize, samples: &mut [f32]) -> Result<()> {
        require_finite(samples)?;
        self.silence.mute(self.clips[clip].mel, self.written[clip], samples);
        self.written[clip] += samples.len();
        self.sink.write(clip, samples)
    }

    fn advance(&mut self, frames: usize) -> Result<()> {
        self.sink.advance(frames)
    }
}

fn require_finite(samples: &[f32]) -> Result<()> {
    if all_finite(samples) { Ok(()) } else { Err(not_finite()) }
}

pub fn not_finite() -> anyhow::Error {
    failure("the model's predictions are not finite", "its training diverged; use an earlier checkpoint")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Says these samples, whatever the mel.
    struct Recording(Vec<f32>);

    impl Speaker for Recording {
        fn speak(&mut self, _clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
            sink.write(0, &mut self.0)
        }

        fn push(&mut self, _frames: Frames, _is_last: bool) -> Result<Vec<f32>> {
            Ok(self.0.clone())
        }

        fn lookahead(&self) -> usize {
            0
        }
    }

    #[test]
    fn a_sample_that_is_not_finite_is_refused_wherever_it_lies() {
        let recipe = MelConfig { hop: 37, ..MelConfig::default() };
        let mel = vec![-3.0; recipe.mels];
        for value in [f32::MAX, f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            for place in 0..recipe.hop {
                let mut samples = vec![0.5; recipe.hop];
                samples[place] = value;
                let expected = value.is_finite().then(|| samples.clone());
                let mut guarded = Guarded::new(Box::new(Recording(samples)), &recipe);
                let mut written = vec![Vec::new()];
                let whole = guarded.speak(&[mel[..].into()], &mut written);
                assert_eq!(whole.is_ok(), value.is_finite());
                assert_eq!(written[0], expected.clone().unwrap_or_default());
                assert_eq!(guarded.push(mel[..].into(), true).ok(), expected);
            }
        }
    }
}
