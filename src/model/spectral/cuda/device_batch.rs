//! Speaking a batch that another program holds on the GPU, into its memory and in the order of its stream.

use anyhow::Result;
use melwave_core::mel::Silence;
use melwave_core::mel::silence::SilentFrame;
use melwave_core::spectral::constants::MARGIN;
use melwave_cuda::device::{Gpu, LentMemory, LentStream};
use melwave_cuda::kernels::spectral::{FrameGains, LentMels, View};
use rayon::prelude::*;

use super::speaker::{CudaSpeaker, fitting};
use crate::config::MelConfig;
use crate::error::Error;
use crate::model::Frames;

/// Mels and their samples in the memory of a GPU.
#[derive(Clone, Copy, Debug)]
pub struct DeviceBatch<'a> {
    /// `[items, mels, frames]`.
    pub mels: LentMemory,
    pub frames: usize,
    /// How many of those frames each item has.
    pub lengths: &'a [usize],
    /// `[items, frames]`: hertz, or 0 where the model is to find the pitch.
    pub f0: Option<&'a [f32]>,
    /// `[items, frames × hop]`, which gets zeros past each item's length.
    pub samples: LentMemory,
    /// The work follows what this stream has been given, and what it is given next follows the work.
    pub stream: LentStream,
}

impl DeviceBatch<'_> {
    /// The most frames that an item may have. Several items take turns if they have more together.
    pub const MOST_FRAMES: usize = 16_384;
}

/// A [`CudaSpeaker`] that does on the device what `Guarded` does on the host.
pub struct BatchSpeaker {
    speaker: CudaSpeaker,
    gpu: Gpu,
    silence: Silence,
    mels: LentMels,
    gains: FrameGains,
}

impl BatchSpeaker {
    pub fn new(speaker: CudaSpeaker) -> Result<Self> {
        let gpu = speaker.network.on.gpu.clone();
        let recipe = speaker.recipe();
        Ok(Self {
            silence: Silence::new(recipe),
            mels: LentMels::new(&gpu, recipe)?,
            gains: FrameGains::new(&gpu, recipe.hop)?,
            gpu,
            speaker,
        })
    }

    /// The batch is not empty, and its sizes fit each other. While the device works, the host gets a copy of the mels,
    /// and `judge`s each item. The inner result is the first refusal.
    pub fn speak(
        &mut self,
        batch: DeviceBatch,
        judge: &(dyn Fn(Frames) -> Result<(), Error> + Sync),
    ) -> Result<Result<(), Error>> {
        let MelConfig { mels, .. } = *self.speaker.recipe();
        let frames = batch.frames;
        self.gpu.clone().in_order_with(batch.stream, || {
            let on_host = self.gpu.download_lent(batch.mels)?;
            self.launch(batch)?;
            let on_host = on_host.wait()?;
            let silence = &self.silence;
            let silent_in = |(item, (own, &length)): (usize, (&[f32], &usize))| {
                let mut mel = crate::mel_array::transposed(own, frames);
                mel.truncate(length * mels);
                judge(Frames { mel: &mel, pitch: batch.f0.map(|f0| &f0[item * frames..][..length]) })?;
                let padding = (length..frames).map(|frame| SilentFrame { frame, before: 0.0, after: 0.0 });
                let silent = silence.among(&mel, 0..length).chain(padding);
                Ok(Vec::from_iter(silent.map(|own| SilentFrame { frame: item * frames + own.frame, ..own })))
            };
            let items: Vec<Result<_, Error>> =
                on_host.par_chunks(mels * frames).zip(batch.lengths).enumerate().map(silent_in).collect();
            match items.into_iter().collect::<Result<Vec<_>, _>>() {
                Ok(silent) => {
                    self.gains.mute(&Vec::from_iter(silent.into_iter().flatten()), batch.samples.into()).map(Ok)
                }
                Err(refusal) => Ok(Err(refusal)),
            }
        })
    }

    fn launch(&mut self, batch: DeviceBatch) -> Result<()> {
        let MelConfig { mels, hop, .. } = *self.speaker.recipe();
        let frames = batch.frames;
        let mut done = 0;
        while done < batch.lengths.len() {
            let count = fitting(batch.lengths[done..].iter().copied(), DeviceBatch::MOST_FRAMES + 2 * MARGIN);
            assert!(count > 0, "an item is too long");
            let own = &batch.lengths[done..][..count];
            let per_item = own.iter().copied().fold(0, usize::max) + 2 * MARGIN;
            let lengths: Vec<u32> = own.iter().map(|length| (length + 2 * MARGIN) as u32).collect();
            let lent = View::from(batch.mels).after_floats(done * mels * frames);
            self.mels.gather(lent, [frames, per_item], &lengths, &mut self.speaker.lengths, &mut self.speaker.mel)?;
            let with_margins = |f0: &[f32]| -> Vec<f32> {
                let within = |item: usize, time: usize| time.saturating_sub(MARGIN).min(own[item].saturating_sub(1));
                let hertz = |at: usize| f0[(done + at / per_item) * frames + within(at / per_item, at % per_item)];
                // What is no pitch is refused a moment later.
                (0..count * per_item).map(hertz).collect()
            };
            let samples = View::from(batch.samples).after_floats(done * frames * hop);
            self.speaker.launch_items(per_item, batch.f0.map(with_margins).as_deref(), frames, Some(samples))?;
            done += count;
        }
        Ok(())
    }
}
