//! Computes mel columns on one device, with a mel basis that stays there.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use melwave_kernels::Isa;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::{Analyzer, MelBasis};
use crate::config::MelConfig;
use crate::device::{Buffer, Device};
#[cfg(feature = "cuda")]
use melwave_cuda::kernels::features::GpuMels;

/// What one thread takes at a time.
const TASK_COLUMNS: usize = 16;

pub struct MelExtractor {
    mels: usize,
    backend: Form,
}

enum Form {
    Cpu(Arc<ThreadPool>, Box<Analyzer>),
    #[cfg(feature = "cuda")]
    Gpu(Box<GpuMels>),
}

impl MelExtractor {
    /// `upload` takes the mel basis to the device.
    pub fn uploading(
        device: &Device,
        mel: &MelConfig,
        upload: impl FnOnce(&[f32]) -> Result<Buffer<f32>>,
    ) -> Result<Self> {
        let basis = MelBasis::after_emphasis(mel);
        let weights = upload(&basis.weights)?;
        let backend = match device {
            Device::Cpu(pool) => {
                let resident = MelBasis { weights: weights.host().to_vec(), ..basis };
                Form::Cpu(pool.clone(), Box::new(Analyzer::with_basis(mel, resident, Isa::best())))
            }
            #[cfg(feature = "cuda")]
            Device::Gpu(gpu) => Form::Gpu(Box::new(GpuMels::new(gpu, mel, &basis.bands, weights.into_gpu())?)),
        };
        Ok(Self { mels: mel.mels, backend })
    }

    /// Overwrites `mel` with the columns that [`MelSource::Audio`](super::MelSource::Audio) describes.
    pub fn columns(&mut self, samples: &[f32], starts: &[u32], floors: &[f32], mel: &mut Buffer<f32>) -> Result<()> {
        mel.set_len(starts.len() * self.mels)?;
        match &mut self.backend {
            Form::Cpu(pool, analyzer) => pool.install(|| {
                let frames = starts.par_chunks(TASK_COLUMNS).zip(floors.par_chunks(TASK_COLUMNS));
                let tasks = mel.host_mut().par_chunks_mut(TASK_COLUMNS * self.mels).zip(frames);
                tasks.for_each(|(out, (starts, floors))| analyzer.columns(samples, starts, floors, out));
            }),
            #[cfg(feature = "cuda")]
            Form::Gpu(gpu) => gpu.columns(samples, starts, floors, mel.gpu())?,
        }
        Ok(())
    }
}

/// A device on which several threads compute columns and fetch them.
pub struct SharedExtractor(Mutex<(MelExtractor, Buffer<f32>)>);

impl SharedExtractor {
    pub fn new(device: &Device, mel: &MelConfig) -> Result<Self> {
        let extractor = MelExtractor::uploading(device, mel, |basis| device.upload(basis))?;
        Ok(Self(Mutex::new((extractor, device.zeros(0)?))))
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
