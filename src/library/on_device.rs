//! Speaking a batch that stays in the memory of a GPU.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use melwave_core::spectral::Plan;
use melwave_kernels::Precision;

use super::Vocoder;
use crate::config::Architecture;
use crate::device::{Device, Guest};
use crate::error::{Error, failure, usage};
use crate::model::{BatchSpeaker, CudaSpeaker, DeviceBatch, Frames};
use crate::observer::Silent;
use crate::voice::Voice;
use crate::workers::Workers;

/// Its speaker is opened for the first batch, and calls take turns with it.
pub(super) struct OnDevice {
    open: Box<dyn Fn() -> Result<BatchSpeaker> + Send + Sync>,
    speaker: Mutex<Option<Guest<BatchSpeaker>>>,
}

impl OnDevice {
    /// `None` unless the voice has the pitch source and is on a GPU.
    pub fn new(voice: &Arc<Voice>, workers: &Workers, seed: u64) -> Option<Arc<Self>> {
        let Device::Gpu(gpu) = workers.primary(&Silent).device else { return None };
        let Architecture::Spectral(config) = voice.model()?.spec.model else { return None };
        let voice = voice.clone();
        let gpu = Guest::new(gpu.clone());
        let open = move || {
            let weights = &voice.model().expect("it was there above").weights;
            BatchSpeaker::new(CudaSpeaker::new(
                &Plan::whole(config, voice.recipe()),
                weights,
                &gpu,
                Precision::Bf16,
                seed,
            )?)
        };
        config.is_pitched().then(|| Arc::new(Self { open: Box::new(open), speaker: Mutex::default() }))
    }
}

impl Vocoder {
    /// Whether [`speak_on_device`](Self::speak_on_device) takes items of so many frames. It needs a GPU and a model with
    /// the pitch source.
    pub fn speaks_on_device(&self, frames: usize) -> bool {
        self.on_device.is_some() && frames <= DeviceBatch::MOST_FRAMES
    }

    /// Gives each item the samples that [`speak`](Self::speak) gives it. It returns once the mels have been judged, which
    /// may be before the GPU has finished. After an error the samples mean nothing.
    pub fn speak_on_device(&self, batch: DeviceBatch) -> Result<(), Error> {
        let Some(on_device) = self.on_device.as_ref().filter(|_| self.speaks_on_device(batch.frames)) else {
            return Err(usage("this vocoder cannot speak this batch on a GPU", "ask speaks_on_device first").into());
        };
        let frames = batch.lengths.len() * batch.frames;
        let fits = batch.mels.len() == frames * self.mels()
            && batch.samples.len() == frames * self.hop()
            && batch.f0.is_none_or(|f0| f0.len() == frames)
            && batch.lengths.iter().all(|&length| length <= batch.frames);
        if !fits {
            let cause = format!(
                "the batch's sizes are not those of {} items of up to {} frames",
                batch.lengths.len(),
                batch.frames
            );
            return Err(Error::input(failure(
                cause,
                format!("give mels of {} bands, and room for {} samples a frame", self.mels(), self.hop()),
            )));
        }
        if frames == 0 {
            return Ok(());
        }
        let mut slot = on_device.speaker.lock().unwrap();
        let speaker = match &mut *slot {
            Some(speaker) => speaker,
            None => slot.insert(Guest::open(&on_device.open)?),
        };
        speaker.with(|speaker| speaker.speak(batch, &|frames: Frames| self.core.check(frames)))?
    }
}
