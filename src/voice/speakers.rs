//! A voice on its devices: it opens speakers, and deals clips to them.

use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use melwave_core::speaker::{Frames, Guarded, Sink, Speaker};
use melwave_core::spectral::PackedModel;

use super::Voice;
use super::griffin_lim::GriffinLim;
use crate::data::{Span, scatter};
use crate::device::{Guest, on_each_device};
use crate::model::{Sampling, open_speaker};
use crate::observer::{Observer, Progress, Task};
use crate::workers::{Usage, Worker, Workers};

/// With less to do, a further speaker on a device saves less time than it takes to open.
const FRAMES_PER_SPEAKER: usize = 20_000;

pub struct Speakers {
    pub voice: Arc<Voice>,
    workers: Workers,
    sampling: Sampling,
    /// A spectral model's weights, which all speakers on the CPU share.
    packed: OnceLock<PackedModel>,
}

/// Takes one clip's samples, in order.
pub trait Writer: Send {
    fn write(&mut self, samples: &[f32]) -> Result<()>;
}

impl Speakers {
    pub fn new(voice: impl Into<Arc<Voice>>, workers: Workers, sampling: Sampling) -> Self {
        Self { voice: voice.into(), workers, sampling, packed: OnceLock::new() }
    }

    fn open(&self, worker: &mut Worker) -> Result<Guarded> {
        let speaker = match &*self.voice {
            Voice::Trained(model) => {
                worker.adopt(open_speaker(model, worker.device, worker.compute, self.sampling, &self.packed)?)
            }
            Voice::GriffinLim(recipe) => Box::new(GriffinLim::new(recipe, self.sampling.seed)),
        };
        Ok(Guarded::new(speaker, self.voice.recipe()))
    }

    /// One on the primary device, which any thread may use.
    pub fn primary(&self, observer: &dyn Observer) -> Result<Box<dyn Speaker>> {
        Ok(Box::new(Guest::open(|| self.open(&mut self.workers.primary(observer)))?))
    }

    /// Deals whole clips to the devices by length, and hands each one's samples to its writer.
    pub fn speak_all<W: Writer>(&self, clips: &[Frames], writers: &mut [W], observer: &dyn Observer) -> Result<Usage> {
        let frames_of = |clip: usize| clips[clip].mel.len() / self.voice.recipe().mels;
        let spans: Vec<Span> = (0..clips.len()).map(|clip| Span::plain(clip, clip, 0..frames_of(clip))).collect();
        let progress = &*observer.begin(Task::new("generate", spans.iter().map(|span| span.frames).sum(), "frames"));
        let writers: &Vec<_> = &writers.iter_mut().map(Mutex::new).collect();
        let (_, usage) = self.workers.share(&spans, observer, |worker, spans| {
            let first = self.open(worker)?;
            let frames: usize = spans.iter().map(|span| span.frames).sum();
            let count = first.side_by_side().min(spans.len()).min(frames.div_ceil(FRAMES_PER_SPEAKER));
            let speakers = std::iter::once(Some(first)).chain(std::iter::repeat_with(|| None));
            let jobs = speakers.zip(scatter(spans, count)).map(|job| (worker.id, job));
            on_each_device(jobs, worker.observer, |(speaker, spans), observer| {
                let mut speaker = match speaker {
                    Some(speaker) => speaker,
                    None => self.open(&mut worker.on(&worker.device.sibling()?, observer))?,
                };
                let own: Vec<Frames> = spans.iter().map(|span| clips[span.clip]).collect();
                speaker.speak(&own, &mut Share { spans: &spans, writers, progress, observer })
            })
        })?;
        Ok(usage)
    }
}

/// One speaker's clips.
struct Share<'a, 'w, W> {
    spans: &'a [Span],
    writers: &'a [Mutex<&'w mut W>],
    progress: &'a dyn Progress,
    observer: &'a dyn Observer,
}

impl<W: Writer> Sink for Share<'_, '_, W> {
    fn write(&mut self, clip: usize, samples: &mut [f32]) -> Result<()> {
        self.writers[self.spans[clip].clip].lock().unwrap().write(samples)
    }

    fn advance(&mut self, frames: usize) -> Result<()> {
        self.progress.advance(frames);
        Ok(self.observer.go_on()?)
    }
}

impl Speaker for Guest<Guarded> {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        self.with(|speaker| speaker.speak(clips, sink))
    }

    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>> {
        self.with(|speaker| speaker.push(frames, is_last))
    }

    fn lookahead(&self) -> usize {
        (**self).lookahead()
    }
}
