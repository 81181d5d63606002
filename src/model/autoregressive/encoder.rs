//! From a batch's samples to mu-law classes, on the device that reads them.

use std::sync::Arc;

use anyhow::Result;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::noise::Noise;
use crate::device::{Buffer, Device};
use crate::features::{Batch, Quantizer};
use crate::model::Spec;
#[cfg(feature = "cuda")]
use melwave_cuda::kernels::features::GpuClasses;

/// What one thread takes at a time.
const TASK_SAMPLES: usize = 8192;

pub struct Encoder {
    /// `[classes, classes]`: row `c` is the one-hot form of class `c`.
    pub identity: Buffer<f32>,
    classes: usize,
    hop: usize,
    backend: Form,
}

enum Form {
    Cpu(Arc<ThreadPool>, Quantizer),
    #[cfg(feature = "cuda")]
    Gpu(Box<GpuClasses>),
}

pub fn identity(classes: usize) -> Vec<f32> {
    (0..classes * classes).map(|index| f32::from(index % (classes + 1) == 0)).collect()
}

impl Encoder {
    /// `upload` takes the identity to the device.
    pub fn new(device: &Device, spec: &Spec, upload: impl FnOnce(&[f32]) -> Result<Buffer<f32>>) -> Result<Self> {
        let backend = match device {
            Device::Cpu(pool) => Form::Cpu(pool.clone(), Quantizer::new(&spec.audio)),
            #[cfg(feature = "cuda")]
            Device::Gpu(gpu) => {
                Form::Gpu(Box::new(GpuClasses::new(gpu, spec.audio.classes(), spec.audio.preemphasis)?))
            }
        };
        let classes = spec.audio.classes();
        Ok(Self { identity: upload(&identity(classes))?, classes, hop: spec.mel.hop, backend })
    }

    /// `noise` is the standard deviation, in classes, of what is added to `previous`.
    pub fn encode(
        &mut self,
        batch: &Batch,
        noise: f64,
        previous: &mut Buffer<u32>,
        targets: &mut Buffer<u32>,
    ) -> Result<()> {
        let lengths: Vec<usize> = batch.items.iter().map(|item| item.frames * self.hop).collect();
        let noise: Vec<Noise> = batch.keys.iter().filter(|_| noise > 0.0).map(|&key| Noise::new(key, noise)).collect();
        let rows: usize = lengths.iter().sum();
        assert_eq!(batch.wave.len(), rows + 2 * lengths.len());
        previous.set_len(rows)?;
        targets.set_len(rows)?;
        match &mut self.backend {
            Form::Cpu(pool, quantizer) => pool.install(|| {
                classify(quantizer, &batch.wave, &lengths, previous.host_mut(), targets.host_mut());
                let mut rest = previous.host_mut();
                for (noise, &length) in noise.iter().zip(&lengths) {
                    noise.add_to(rest.split_off_mut(..length).unwrap_or_default(), self.classes);
                }
            }),
            #[cfg(feature = "cuda")]
            Form::Gpu(gpu) => {
                gpu.classes(&batch.wave, &lengths, bytemuck::cast_slice(&noise), previous.gpu(), targets.gpu())?
            }
        }
        Ok(())
    }
}

fn classify(
    quantizer: &Quantizer,
    mut wave: &[f32],
    lengths: &[usize],
    mut previous: &mut [u32],
    mut targets: &mut [u32],
) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{AudioConfig, TrainConfig};
    use crate::device::test_devices;
    use crate::features::MuLaw;
    use crate::features::{Item, MelSource};
    use crate::model::{Extractor, Features, testing};
    use melwave_kernels::random::Random;

    #[test]
    fn every_device_gives_the_same_classes_and_uploads_its_buffers_once() {
        let mut random = Random::new("classes", &[]);
        for (bits, preemphasis, hop, frames) in
            [(8, 0.85, 200, &[50, 1, 3][..]), (10, 0.0, 1, &[1, 9]), (6, 0.97, 7, &[2])]
        {
            let audio = AudioConfig { bits, preemphasis };
            let spec = Spec { audio, ..testing::wavenet(1, 1, 1, 1, 1).with_hop(hop).with_mels(1) };
            let mut wave = Vec::new();
            let mut previous = Vec::new();
            let mut targets = Vec::new();
            let training = TrainConfig { input_noise: if bits == 10 { 0.0 } else { 9.0 }, ..TrainConfig::default() };
            for (item, frames) in frames.iter().enumerate() {
                let mut own: Vec<f32> = (0..frames * hop + 2).map(|_| random.within(1.1).powi(5)).collect();
                own[..2 * (frames % 2)].fill(0.0);
                let mut codes = vec![0; own.len() - 1];
                MuLaw::new(&audio).encode(own[0], &own[1..], &mut codes);
                targets.extend_from_slice(&codes[1..]);
                Noise::new(item as u32, training.input_noise).add_to(&mut codes, audio.classes());
                previous.extend_from_slice(&codes[..codes.len() - 1]);
                wave.extend(own);
            }
            let items: Vec<Item> = frames.iter().enumerate().map(|(slot, &frames)| Item { slot, frames }).collect();
            let stored = vec![0.5; items.iter().map(Item::columns).sum()];
            let batch = Batch {
                items,
                keys: (0..frames.len() as u32).collect(),
                wave,
                mel: MelSource::Stored(stored.clone()),
                recipe: 0,
            };
            for device in test_devices() {
                let mut extractor = Extractor::new(&device, &spec).unwrap();
                let mut features = Features::empty(&device).unwrap();
                for _ in 0..2 {
                    extractor.extract(&batch, Some(&training), &mut features).unwrap();
                    assert!(features.previous.to_vec().unwrap() == previous);
                    assert!(features.targets.to_vec().unwrap() == targets);
                    assert_eq!((features.mel.to_vec().unwrap(), extractor.uploads()), (stored.clone(), 2));
                }
                let identity = extractor.encoder.as_ref().unwrap().identity.to_vec().unwrap();
                assert_eq!(identity.iter().sum::<f32>(), audio.classes() as f32);
                assert!(identity.iter().step_by(audio.classes() + 1).all(|&one| one == 1.0));
            }
        }
    }
}
