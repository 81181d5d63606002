//! A batch on its device, in the form that its model reads.

use anyhow::Result;
use melwave_core::spectral::pitched::GivenPitch;

use super::Spec;
use super::autoregressive::encoder::Encoder;
use crate::config::{MelConfig, TrainConfig};
use crate::device::{Buffer, Device};
use crate::features::{Batch, Item, MelExtractor, MelSource};

/// Items lie end to end, unpadded. A *row* is one sample of one item.
pub struct Features {
    pub items: Vec<Item>,
    /// The class of the sample before each row.
    pub previous: Buffer<u32>,
    /// The class of each row.
    pub targets: Buffer<u32>,
    /// `[columns, mels]`, not yet normalized.
    pub mel: Buffer<f32>,
    /// As in the [`Batch`]. A model with no classes gets these in place of `previous` and `targets`.
    pub keys: Vec<u32>,
    pub wave: Buffer<f32>,
    pub recipe: usize,
    /// Only a speaker gives it.
    pub pitch: Option<GivenPitch>,
}

impl Features {
    pub fn empty(device: &Device) -> Result<Self> {
        Ok(Self {
            items: Vec::new(),
            previous: device.zeros(0)?,
            targets: device.zeros(0)?,
            mel: device.zeros(0)?,
            keys: Vec::new(),
            wave: device.zeros(0)?,
            recipe: 0,
            pitch: None,
        })
    }
}

/// Makes [`Features`] on one device, with buffers that stay there.
pub struct Extractor {
    /// One for each recipe that a batch may bring audio for.
    mels: Vec<MelExtractor>,
    pub(super) encoder: Option<Encoder>,
    uploads: usize,
}

impl Extractor {
    pub fn new(device: &Device, spec: &Spec) -> Result<Self> {
        Self::with_recipes(device, spec, &[])
    }

    /// Batches may also follow the `others`, as after [`Network::add_recipe`](super::Network::add_recipe).
    pub fn with_recipes(device: &Device, spec: &Spec, others: &[MelConfig]) -> Result<Self> {
        let mut uploads = 0;
        let mut upload = |values: &[f32]| {
            uploads += 1;
            device.upload(values)
        };
        let mels = MelExtractor::for_recipes(device, &[std::slice::from_ref(&spec.mel), others].concat(), &mut upload)?;
        let encoder = spec.model.lacks("audio").is_none().then(|| Encoder::new(device, spec, upload)).transpose()?;
        Ok(Self { mels, encoder, uploads })
    }

    /// How often the mel bases or the identity have been sent to the device.
    pub fn uploads(&self) -> usize {
        self.uploads
    }

    /// Overwrites `features`, which is on this device, without waiting for the device.
    /// `training` gives the augmentations that are made there.
    pub fn extract(&mut self, batch: &Batch, training: Option<&TrainConfig>, features: &mut Features) -> Result<()> {
        features.items.clone_from(&batch.items);
        let noise = training.map_or(0.0, |config| config.input_noise);
        match &mut self.encoder {
            Some(encoder) => encoder.encode(batch, noise, &mut features.previous, &mut features.targets)?,
            None => {
                features.keys.clone_from(&batch.keys);
                features.wave.assign(&batch.wave)?;
                features.recipe = batch.recipe;
            }
        }
        match &batch.mel {
            MelSource::Stored(columns) => features.mel.assign(columns),
            MelSource::Audio { samples, starts, floors } => {
                self.mels[batch.recipe].columns(samples, starts, floors, &mut features.mel)
            }
        }
    }
}
