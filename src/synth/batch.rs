//! Many clips at once, on all of a vocoder's devices.

use std::borrow::Cow;

use anyhow::Result;
use melwave_core::mel::Silence;

use super::vocoder::Shared;
use super::workers::Worker;
use super::{Usage, Vocoder};
#[cfg(feature = "cli")]
use crate::data::{Span, scatter};
use crate::device::on_each_device;
use crate::error::failure;
use crate::model::{Sink, Speaker};
use crate::observer::{Observer, Progress, Task};

/// With less to do, a further speaker on a device saves less time than it takes to open.
#[cfg(feature = "cli")]
const FRAMES_PER_SPEAKER: usize = 20_000;

impl Vocoder {
    /// Deals whole clips to the devices by length. Each device makes a sink, which takes one clip after another.
    #[cfg(feature = "cli")]
    pub(crate) fn speak_all<S: FnMut(usize, &[f32]) -> Result<()>>(
        &self,
        mels: &[&[f32]],
        sink: impl Fn() -> S + Sync,
        observer: &dyn Observer,
    ) -> Result<Usage> {
        let Shared { voice, workers, sampling, .. } = &*self.0;
        let whole: Vec<Span> =
            (0..mels.len()).map(|clip| Span::plain(clip, clip, 0..mels[clip].len() / self.mels())).collect();
        let progress = observer.begin(Task::new("generate", whole.iter().map(|span| span.frames).sum(), "frames"));
        let (_, usage) = workers.share(&whole, observer, |worker, clips| {
            let first = voice.speaker(worker, *sampling)?;
            let frames: usize = clips.iter().map(|span| span.frames).sum();
            let count = first.side_by_side().min(clips.len()).min(frames.div_ceil(FRAMES_PER_SPEAKER));
            let speakers = std::iter::once(Some(first)).chain(std::iter::repeat_with(|| None));
            let jobs = speakers.zip(scatter(clips, count)).map(|job| (worker.id, job));
            on_each_device(jobs, worker.observer, |(speaker, clips), observer| {
                let open = || voice.speaker(&mut worker.on(&worker.device.sibling()?, observer), *sampling);
                let (mut speaker, mut sink) = (speaker.map_or_else(open, Ok)?, sink());
                let own: Vec<&[f32]> = clips.iter().map(|span| mels[span.clip]).collect();
                let write = &mut |index: usize, samples: &[f32]| sink(clips[index].clip, samples);
                self.deliver(&mut *speaker, &own, write, &*progress, observer)
            })
        })?;
        Ok(usage)
    }

    /// Over all devices, each with so many independent streams.
    #[cfg(feature = "cli")]
    pub(crate) fn samples_per_second(&self, streams: usize, observer: &dyn Observer) -> Result<(f64, Usage)> {
        let Shared { voice, workers, sampling, .. } = &*self.0;
        let one_each = vec![Span::plain(0, 0, 0..1); workers.count()];
        let time = |worker: &mut Worker, _: &[Span]| voice.speaker(worker, *sampling)?.samples_per_second(streams);
        let (rates, usage) = workers.share(&one_each, observer, time)?;
        Ok((rates.iter().sum(), usage))
    }

    /// Speaks on one device, with what every kind of voice gets before and after.
    pub(super) fn deliver(
        &self,
        speaker: &mut dyn Speaker,
        mels: &[&[f32]],
        write: &mut dyn FnMut(usize, &[f32]) -> Result<()>,
        progress: &dyn Progress,
        observer: &dyn Observer,
    ) -> Result<()> {
        let silence = &self.0.silence;
        let tamed: Vec<Cow<[f32]>> = mels.iter().map(|mel| silence.tamed(mel)).collect();
        let mut delivery = Delivery { silence, mels, written: vec![0; mels.len()], write, progress, observer };
        speaker.speak(&tamed.iter().map(|mel| &**mel).collect::<Vec<_>>(), &mut delivery)
    }
}

struct Delivery<'a> {
    silence: &'a Silence,
    mels: &'a [&'a [f32]],
    /// Samples of each clip.
    written: Vec<usize>,
    write: &'a mut dyn FnMut(usize, &[f32]) -> Result<()>,
    progress: &'a dyn Progress,
    observer: &'a dyn Observer,
}

impl Sink for Delivery<'_> {
    fn write(&mut self, clip: usize, samples: &[f32]) -> Result<()> {
        let mut samples = finite(samples.to_vec())?;
        self.silence.mute(self.mels[clip], self.written[clip], &mut samples);
        self.written[clip] += samples.len();
        (self.write)(clip, &samples)
    }

    fn advance(&mut self, frames: usize) -> Result<()> {
        self.progress.advance(frames);
        Ok(self.observer.go_on()?)
    }
}

pub(super) fn finite(samples: Vec<f32>) -> Result<Vec<f32>> {
    if samples.iter().fold(true, |all, sample| all & sample.is_finite()) { Ok(samples) } else { Err(not_finite()) }
}

pub(super) fn not_finite() -> anyhow::Error {
    failure("the model's predictions are not finite", "its training diverged; use an earlier checkpoint")
}
