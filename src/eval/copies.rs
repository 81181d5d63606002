//! A vocoder's copies of the clips, and where each lies against its recording.

use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;

use super::metrics::Reference;
use super::{Each, Part, align};
use crate::audio::{self, resample};
use crate::data::{Corpus, SpooledClips};
use crate::features::log_mel;
use crate::model::Frames;
use crate::observer::{Observer, Task};
use crate::voice::{Speakers, Writer};

/// What a copy was made from, which says what is known of its timing.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Recording,
    GivenMel,
    Unknown,
}

/// The samples of each clip, at the rate of the corpus.
pub struct Copies {
    clips: SpooledClips,
    origin: Origin,
}

/// What is left of a clip to fill. It gets the samples as a WAV file would hold them.
struct Room<'a>(&'a mut [f32]);

impl Writer for Room<'_> {
    fn write(&mut self, samples: &[f32]) -> Result<()> {
        let room = self.0.split_off_mut(..samples.len()).expect("a speaker gives a hop of samples for each frame");
        room.iter_mut().zip(samples).for_each(|(kept, sample)| *kept = sample.clamp(-1.0, 1.0));
        Ok(())
    }
}

impl Copies {
    pub fn speak(
        speakers: &Speakers,
        mels: &SpooledClips,
        is_given: bool,
        corpus: &Corpus,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let recipe = speakers.voice.recipe();
        let mels: Vec<Frames> = (0..corpus.clips.len()).map(|clip| mels.get(clip).into()).collect();
        let mut clips = SpooledClips::zeros(mels.iter().map(|frames| frames.mel.len() / recipe.mels * recipe.hop))?;
        speakers.speak_all(&mels, &mut Vec::from_iter(clips.all_mut()?.into_iter().map(Room)), observer)?;
        Ok(Self { clips, origin: if is_given { Origin::GivenMel } else { Origin::Recording } })
    }

    /// For a voice with another recipe than the corpus has.
    pub fn speak_own_mels(speakers: &Speakers, corpus: &Corpus, observer: &dyn Observer) -> Result<Self> {
        let own = speakers.voice.recipe();
        let rate = corpus.recipe.rate;
        let mel = |clip| {
            observer.go_on()?;
            let mut samples = resample(&corpus.samples(clip, 0..usize::MAX)?, rate, own.rate);
            // The shortest clip of the corpus may be too short for one of these frames.
            samples.resize(samples.len().max(own.n_fft + own.hop), 0.0);
            Ok(log_mel(&samples, own))
        };
        let clips = 0..corpus.clips.len();
        let spoken = Self::speak(speakers, &SpooledClips::collect(clips.clone().map(mel))?, false, corpus, observer)?;
        let clips = SpooledClips::collect(clips.map(|clip| Ok(resample(spoken.clips.get(clip), own.rate, rate))))?;
        Ok(Self { clips, ..spoken })
    }

    pub fn read(files: &[PathBuf], rate: u32, observer: &dyn Observer) -> Result<Self> {
        let progress = observer.begin(Task::new("reading copies", files.len(), "files"));
        let read = |file: &PathBuf| {
            observer.go_on()?;
            progress.advance(1);
            Ok(audio::read(file, rate)?.0)
        };
        Ok(Self { clips: SpooledClips::collect(files.iter().map(read))?, origin: Origin::Unknown })
    }
}

/// A copy of one part of a clip.
#[derive(Clone, Copy)]
pub struct Take<'a> {
    /// The copy of the whole clip if it is in step with the recording, and else the part's share of it.
    pub samples: &'a [f32],
    /// Where the part begins in the recording.
    pub start: usize,
    /// By how many samples it lags behind the recording, if it is in step.
    pub delay: Option<isize>,
    pub origin: Origin,
}

impl<'a> Take<'a> {
    /// `samples` as the take that others are set against.
    pub fn leading(samples: &'a [f32]) -> Self {
        Self { samples, start: 0, delay: Some(0), origin: Origin::Recording }
    }

    fn offset(&self) -> Option<isize> {
        Some(self.start as isize + self.delay?)
    }

    /// Which of the part's `length` samples it has a copy of.
    pub fn covered(&self, length: usize) -> Option<Range<usize>> {
        Some(align::covered(length, self.offset()?, self.samples.len()))
    }

    /// Its copy of `range` of the part, with silence where it has none; or, out of step, all that it has.
    pub fn excerpt(&self, range: &Range<usize>) -> Cow<'a, [f32]> {
        match self.offset() {
            Some(offset) => align::excerpt(self.samples, offset + range.start as isize, range.len()).into(),
            None => self.samples.into(),
        }
    }
}

impl Each<Copies> {
    pub(super) fn takes(&self, part: &Part, reference: &Reference) -> Each<Take<'_>> {
        let start = part.samples.start;
        let delay_of = |copies: &Copies| {
            align::delay(&reference.samples, copies.clips.get(part.clip), start, reference.recipe.rate)
        };
        // All copies of a given mel keep its time, and Griffin-Lim's shows that however poor the models are.
        let given_delay = (self.griffin_lim.origin == Origin::GivenMel).then(|| delay_of(&self.griffin_lim)).flatten();
        self.map(|copies| {
            let delay = match copies.origin {
                Origin::Recording => Some(0),
                Origin::GivenMel => given_delay,
                Origin::Unknown => delay_of(copies),
            };
            let whole = copies.clips.get(part.clip);
            let place = |sample: usize| (sample as u128 * whole.len() as u128 / part.whole as u128) as usize;
            let samples = if delay.is_some() { whole } else { &whole[place(start)..place(part.samples.end)] };
            Take { samples, start, delay, origin: copies.origin }
        })
    }
}
