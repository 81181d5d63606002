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

/// From a recipe, its basis, and where that begins among the weights on the device.
type OpenForm<'a> = dyn Fn(&MelConfig, MelBasis, usize) -> Result<Form> + 'a;

impl MelExtractor {
    /// One for each of `recipes`. `upload` takes all their mel bases to the device at once.
    pub fn for_recipes(
        device: &Device,
        recipes: &[MelConfig],
        upload: impl FnOnce(&[f32]) -> Result<Buffer<f32>>,
    ) -> Result<Vec<Self>> {
        let bases: Vec<MelBasis> = recipes.iter().map(MelBasis::after_emphasis).collect();
        let all = upload(&Vec::from_iter(bases.iter().flat_map(|basis| &basis.weights).copied()))?;
        let form: Box<OpenForm> = match device {
            Device::Cpu(pool) => Box::new(move |mel, basis, first| {
                let resident = MelBasis { weights: all.host()[first..][..basis.weights.len()].to_vec(), ..basis };
                Ok(Form::Cpu(pool.clone(), Box::new(Analyzer::with_basis(mel, resident, Isa::best()))))
            }),
            #[cfg(feature = "cuda")]
            Device::Gpu(gpu) => {
                let all = Arc::new(all.into_gpu());
                Box::new(move |mel, basis, first| {
                    Ok(Form::Gpu(Box::new(GpuMels::new(gpu, mel, &basis.bands, all.clone(), first)?)))
                })
            }
        };
        let mut end = 0;
        let open = |(mel, basis): (&MelConfig, MelBasis)| {
            let first = end;
            end += basis.weights.len();
            Ok(Self { mels: mel.mels, backend: form(mel, basis, first)? })
        };
        recipes.iter().zip(bases).map(open).collect()
    }

    pub fn new(device: &Device, recipe: &MelConfig) -> Result<Self> {
        Ok(Self::for_recipes(device, std::slice::from_ref(recipe), |basis| device.upload(basis))?.remove(0))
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
        let extractor = MelExtractor::new(device, mel)?;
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
