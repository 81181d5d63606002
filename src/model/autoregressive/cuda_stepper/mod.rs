//! Generation on a GPU: the conditioner for a chunk of frames, then one launch for all of its samples.

pub mod network;

use anyhow::Result;

use self::network::Tensors;
use super::{Chunk, Stepper, backbone};
use crate::architecture::CONTEXT;
use crate::model::{Model, Spec};
use melwave_cuda::device::{Gpu, GpuBuffer};
use melwave_cuda::kernels::generate::{Dense, Generator, Request};
use melwave_kernels::Precision;

struct CudaStepper {
    spec: Spec,
    convolution: Dense,
    projection: Dense,
    generator: Generator,
    mel: GpuBuffer<f32>,
    hidden: GpuBuffer<f32>,
    edges: GpuBuffer<f32>,
}

/// `None` if the model is too wide for the card's shared memory.
pub fn stepper(model: &Model, gpu: &Gpu, precision: Precision) -> Result<Option<Box<dyn Stepper>>> {
    let tensors = Tensors::of(model);
    let (mut network, projection) = backbone(&model.spec).arrange(&tensors, gpu)?;
    network::add_head(&tensors, &mut network);
    let Some(generator) = Generator::new(gpu, network, precision)? else { return Ok(None) };
    Ok(Some(Box::new(CudaStepper {
        spec: model.spec.clone(),
        convolution: network::convolution(&tensors, model.spec.mel.mels, gpu)?,
        projection,
        generator,
        mel: gpu.zeros(0)?,
        hidden: gpu.zeros(0)?,
        edges: gpu.zeros(0)?,
    })))
}

impl Stepper for CudaStepper {
    fn preferred_streams(&self) -> usize {
        self.generator.preferred_streams()
    }

    fn reset(&mut self, streams: usize) -> Result<()> {
        self.generator.reset(streams, self.spec.audio.silence())
    }

    fn generate(&mut self, chunk: Chunk, logits: Option<&mut Vec<f32>>) -> Result<Vec<u32>> {
        let Spec { mel_mean, mel_std, .. } = &self.spec;
        let statistics = mel_mean.iter().zip(mel_std).cycle();
        let normalized: Vec<f32> = chunk.mel.iter().zip(statistics).map(|(x, (mean, std))| (x - mean) / std).collect();
        self.mel.assign(&normalized)?;
        // The convolution runs over all streams' columns as one sequence; the edges that straddle two are never read.
        self.convolution.apply(&self.mel, self.spec.mel.mels, &mut self.hidden)?;
        self.projection.apply(&self.hidden, self.spec.model.cond(), &mut self.edges)?;
        let Chunk { frames, draws, forced, temperature, tail_cut, .. } = chunk;
        let edges = &self.edges;
        let edges_per_stream = frames + 1 + 2 * CONTEXT;
        let hop = self.spec.mel.hop;
        let request = Request { edges, edges_per_stream, frames, hop, draws, forced, temperature, tail_cut };
        self.generator.generate(&request, logits)
    }
}
