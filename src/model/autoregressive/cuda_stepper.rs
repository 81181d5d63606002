//! Generation on a GPU: the conditioner for a chunk of frames, then one launch for all of its samples.

use anyhow::Result;

pub use super::stepper::Tensors;
use super::{Chunk, Stepper, backbone};
use crate::architecture::{CONTEXT, WINDOW};
use crate::model::{Model, Spec};
use melwave_cuda::device::{Gpu, GpuBuffer};
use melwave_cuda::kernels::generate::{Dense, Generator, Matrix, Request, Shape, StepWeights, WIDTH_UNIT};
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
    add_head(&tensors, &mut network);
    let Some(generator) = Generator::new(gpu, network, precision)? else { return Ok(None) };
    Ok(Some(Box::new(CudaStepper {
        spec: model.spec.clone(),
        convolution: convolution(&tensors, model.spec.mel.mels, gpu)?,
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

// The tensors are padded and reordered as the generation kernels multiply them.

/// A row past the end of every matrix, which reads as zeros.
pub const PADDING: usize = usize::MAX;

/// Appends the head to a model's own layers.
fn add_head(tensors: &Tensors, network: &mut StepWeights) {
    let Shape { head, classes, .. } = network.shape;
    let hidden: Vec<usize> = (0..head).collect();
    let of_lane = (classes / 32).max(4);
    let out: Vec<usize> = (0..classes).map(|row| row / 4 % 32 * of_lane + row / 128 * 4 + row % 4).collect();
    for (name, rows) in [("head.hidden", hidden), ("head.out", out)] {
        let weights = tensors.matrix(&format!("{name}.weight"));
        network.matrices.push(select(&weights, &rows, padded(weights.columns)));
        network.biases.extend(tensors.bias(&format!("{name}.bias"), &rows));
    }
}

/// The conditioner's first layer, over consecutive mel columns.
fn convolution(tensors: &Tensors, mels: usize, gpu: &Gpu) -> Result<Dense> {
    let stored = tensors.matrix("cond.conv.weight");
    let weights =
        Matrix::from_fn(stored.rows, stored.columns, |row, at| stored.get(row, at % mels * WINDOW + at / mels));
    Ok(Dense::new(gpu, &weights, &tensors.matrix("cond.conv.bias").values)?.with_tanh())
}

pub fn padded(width: usize) -> usize {
    width.next_multiple_of(WIDTH_UNIT)
}

pub fn select(matrix: &Matrix, rows: &[usize], columns: usize) -> Matrix {
    Matrix::from_fn(rows.len(), columns, |row, column| matrix.get(rows[row], column))
}

impl Tensors<'_> {
    /// A tensor as `[first axis, the rest]`. One that the model lacks, such as the last layer's residual, is empty.
    pub fn matrix(&self, name: &str) -> Matrix {
        let found = self.layout.find(name);
        let (rows, values) = found.map_or((0, Vec::new()), |it| (it.shape[0], self.weights[it.range()].to_vec()));
        Matrix { rows, columns: values.len() / rows.max(1), values }
    }

    pub fn bias(&self, name: &str, rows: &[usize]) -> Vec<f32> {
        select(&self.matrix(name), rows, 1).values
    }
}
