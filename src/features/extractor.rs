//! Turns batches into features on one device, with buffers that stay there.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::analyzer::Analyzer;
use super::{Batch, Features, MelBasis, MelSource, Noise, Quantizer};
use crate::config::{AudioConfig, MelConfig};
use crate::device::{Buffer, Device};
#[cfg(feature = "cuda")]
use crate::kernels::cuda::features::GpuFeatures;

/// What one thread takes at a time.
const TASK_COLUMNS: usize = 16;
const TASK_SAMPLES: usize = 8192;

pub struct Extractor {
    mel: MelConfig,
    classes: usize,
    engine: Engine,
    identity: Buffer<f32>,
    uploads: usize,
}

enum Engine {
    Cpu(Arc<ThreadPool>, Box<Analyzer>, Quantizer),
    #[cfg(feature = "cuda")]
    Gpu(Box<GpuFeatures>),
}

impl Features {
    pub fn empty(device: &Device) -> Result<Self> {
        Ok(Self { items: Vec::new(), previous: device.zeros(0)?, targets: device.zeros(0)?, mel: device.zeros(0)? })
    }
}

impl Extractor {
    pub fn new(device: &Device, mel: &MelConfig, audio: &AudioConfig) -> Result<Self> {
        let mut uploads = 0;
        let mut upload = |values: &[f32]| {
            uploads += 1;
            device.upload(values)
        };
        let ((bands, weights), classes) = (MelBasis::new(mel).resident(), audio.classes());
        let weights = upload(&weights)?;
        let ones: Vec<f32> = (0..classes * classes).map(|index| f32::from(index % (classes + 1) == 0)).collect();
        let identity = upload(&ones)?;
        let engine = match device {
            Device::Cpu(pool) => {
                Engine::Cpu(pool.clone(), Box::new(Analyzer::with_basis(mel, bands, weights)), Quantizer::new(audio))
            }
            #[cfg(feature = "cuda")]
            Device::Gpu(gpu) => Engine::Gpu(Box::new(GpuFeatures::new(gpu, mel, audio, &bands, weights)?)),
        };
        Ok(Self { mel: mel.clone(), classes, engine, identity, uploads })
    }

    /// `[classes, classes]`: row `c` is the one-hot form of class `c`.
    pub fn identity(&self) -> &Buffer<f32> {
        &self.identity
    }

    /// How often the mel basis or the identity has been sent to the device.
    pub fn uploads(&self) -> usize {
        self.uploads
    }

    /// Overwrites `features`, which is on this device, without waiting for the device.
    pub fn extract(&mut self, batch: &Batch, features: &mut Features) -> Result<()> {
        let lengths: Vec<usize> = batch.items.iter().map(|item| item.frames * self.mel.hop).collect();
        let rows: usize = lengths.iter().sum();
        assert_eq!(batch.wave.len(), rows + 2 * lengths.len());
        features.items.clone_from(&batch.items);
        features.previous.set_len(rows)?;
        features.targets.set_len(rows)?;
        match &mut self.engine {
            Engine::Cpu(pool, _, quantizer) => pool.install(|| {
                classify(quantizer, &batch.wave, &lengths, features);
                disturb(&batch.noise, self.classes, &lengths, features.previous.host_mut());
            }),
            #[cfg(feature = "cuda")]
            Engine::Gpu(gpu) => {
                let noise = bytemuck::cast_slice(&batch.noise);
                gpu.classes(&batch.wave, &lengths, noise, features.previous.gpu(), features.targets.gpu())?
            }
        }
        match &batch.mel {
            MelSource::Stored(columns) => features.mel.assign(columns),
            MelSource::Audio { samples, starts, floors } => self.columns(samples, starts, floors, &mut features.mel),
        }
    }

    /// Overwrites `mel` with the columns that [`MelSource::Audio`] describes.
    pub fn columns(&mut self, samples: &[f32], starts: &[u32], floors: &[f32], mel: &mut Buffer<f32>) -> Result<()> {
        mel.set_len(starts.len() * self.mel.mels)?;
        match &mut self.engine {
            Engine::Cpu(pool, analyzer, _) => pool.install(|| {
                let frames = starts.par_chunks(TASK_COLUMNS).zip(floors.par_chunks(TASK_COLUMNS));
                let tasks = mel.host_mut().par_chunks_mut(TASK_COLUMNS * self.mel.mels).zip(frames);
                tasks.for_each(|(out, (starts, floors))| analyzer.columns(samples, starts, floors, out));
            }),
            #[cfg(feature = "cuda")]
            Engine::Gpu(gpu) => gpu.columns(samples, starts, floors, mel.gpu())?,
        }
        Ok(())
    }
}

/// A device on which several threads compute columns and fetch them.
pub struct SharedExtractor(Mutex<(Extractor, Buffer<f32>)>);

impl SharedExtractor {
    pub fn new(device: &Device, mel: &MelConfig, audio: &AudioConfig) -> Result<Self> {
        Ok(Self(Mutex::new((Extractor::new(device, mel, audio)?, device.zeros(0)?))))
    }

    pub fn columns(&self, samples: &[f32], starts: &[u32], floors: &[f32]) -> Result<Vec<f32>> {
        let pending = {
            let (extractor, mel) = &mut *self.0.lock().unwrap();
            extractor.columns(samples, starts, floors, mel)?;
            mel.read_later(0..mel.len())?
        };
        pending.wait()
    }
}

fn classify(quantizer: &Quantizer, mut wave: &[f32], lengths: &[usize], features: &mut Features) {
    let (mut previous, mut targets) = (features.previous.host_mut(), features.targets.host_mut());
    let mut tasks = Vec::new();
    for &length in lengths {
        for first in (0..length).step_by(TASK_SAMPLES) {
            let count = (length - first).min(TASK_SAMPLES);
            tasks.push((&wave[first..][..count + 2], previous.split_off_mut(..count), targets.split_off_mut(..count)));
        }
        wave = &wave[length + 2..];
    }
    tasks.into_par_iter().for_each(|(wave, previous, targets)| {
        let (Some(previous), Some(targets)) = (previous, targets) else { unreachable!("rows were counted") };
        quantizer.classify(&wave[..2], &mut previous[..1]);
        quantizer.classify(&wave[1..], targets);
        previous[1..].copy_from_slice(&targets[..targets.len() - 1]);
    });
}

fn disturb(noise: &[Noise], classes: usize, lengths: &[usize], mut previous: &mut [u32]) {
    for (noise, &length) in noise.iter().zip(lengths) {
        let own;
        (own, previous) = previous.split_at_mut(length);
        noise.add_to(own, classes);
    }
}
