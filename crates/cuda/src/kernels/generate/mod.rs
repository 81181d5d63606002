//! Persistent kernels that generate many samples in one launch, sampling included. `model::tests` holds their tests.

mod dense;
mod job;
mod lstm;
mod matrix;
mod pipeline;
mod streamed;
mod wavenet;

use anyhow::Result;

pub use self::dense::Dense;
use self::job::{Job, STREAMS};
pub use self::job::{Shape, StepWeights, WIDTH_UNIT};
pub use self::lstm::LstmBody;
pub use self::matrix::Matrix;
use self::pipeline::Pipeline;
use self::streamed::Streamed;
pub use self::wavenet::WavenetBody;
use crate::device::{Gpu, GpuBuffer};
use melwave_kernels::Precision;

/// The next frames of every stream.
pub struct Request<'a> {
    /// `[streams, edges_per_stream, width]`, added to the gates. Each stream uses its first `frames + 1`.
    pub edges: &'a GpuBuffer<f32>,
    pub edges_per_stream: usize,
    pub frames: usize,
    pub hop: usize,
    /// `[streams, frames × hop]`, like `forced`.
    pub draws: &'a [f32],
    pub forced: Option<&'a [u32]>,
    pub temperature: f32,
    pub tail_cut: f32,
}

/// The weights, packed for one of the two kernels.
enum Packed {
    Pipeline(Pipeline),
    Streamed(Streamed),
}

/// A network on its GPU, with the state of its streams.
pub struct Generator {
    shape: Shape,
    precision: Precision,
    packed: Packed,
    table: GpuBuffer<f32>,
    biases: GpuBuffer<f32>,
    streams: usize,
    /// Samples since the reset. It may wrap, since dilations are powers of two.
    clock: u32,
    previous: GpuBuffer<u32>,
    /// For each batch and layer, a WaveNet's past inputs or an LSTM's last output.
    history: GpuBuffer<u8>,
    cells: GpuBuffer<f32>,
    draws: GpuBuffer<f32>,
    sampled: GpuBuffer<u32>,
}

impl Generator {
    /// `None` if the network is too wide for the card.
    pub fn new(gpu: &Gpu, network: StepWeights, precision: Precision) -> Result<Option<Self>> {
        let shape = network.shape;
        let expected = network.shape.matrices();
        let sizes = network.matrices.iter().map(|matrix| (matrix.rows, matrix.columns));
        assert!(sizes.eq(expected.iter().map(|&(rows, columns, _)| (rows, columns))));
        assert!(expected.iter().all(|(rows, columns, _)| rows % WIDTH_UNIT == 0 && columns % WIDTH_UNIT == 0));
        assert_eq!(
            network.biases.len(),
            expected.iter().map(|&(rows, _, bias)| rows * usize::from(bias)).sum::<usize>()
        );
        assert_eq!(network.table.len(), shape.classes * shape.sizes().table);
        let packed = match Pipeline::new(gpu, &network, precision)? {
            Some(pipeline) => Some(Packed::Pipeline(pipeline)),
            None => Streamed::new(gpu, &network, precision)?.map(Packed::Streamed),
        };
        let Some(packed) = packed else { return Ok(None) };
        Ok(Some(Self {
            shape,
            precision,
            packed,
            biases: gpu.upload(&network.biases)?,
            table: network.table,
            streams: 0,
            clock: 0,
            previous: gpu.zeros(0)?,
            history: gpu.zeros(0)?,
            cells: gpu.zeros(0)?,
            draws: gpu.zeros(0)?,
            sampled: gpu.zeros(0)?,
        }))
    }

    pub fn preferred_streams(&self) -> usize {
        let batches = match &self.packed {
            Packed::Pipeline(pipeline) => pipeline.preferred_batches(),
            // With more blocks than this, L2 bandwidth is the limit.
            Packed::Streamed(_) => self.table.device().multiprocessors().div_ceil(2),
        };
        STREAMS * batches
    }

    /// Starts `streams` streams with no history, after a sample of class `previous`.
    pub fn reset(&mut self, streams: usize, previous: u32) -> Result<()> {
        assert!((previous as usize) < self.shape.classes);
        let Shape { layers, dilation_cycle, width, .. } = self.shape;
        let padded_streams = streams.next_multiple_of(STREAMS);
        let entries = (0..layers).map(|layer| 1 << (layer % dilation_cycle));
        self.streams = 0;
        self.previous.assign(&vec![previous; padded_streams])?;
        self.history.set_len(padded_streams * entries.sum::<usize>() * width * self.precision.bytes())?;
        self.history.fill_zero()?;
        self.cells.set_len(padded_streams * self.shape.sizes().cells)?;
        self.cells.fill_zero()?;
        (self.streams, self.clock) = (streams, 0);
        Ok(())
    }

    /// Returns the sampled classes, and overwrites `logits` with each one's.
    pub fn generate(&mut self, request: &Request, logits: Option<&mut Vec<f32>>) -> Result<Vec<u32>> {
        let gpu = self.table.device();
        let shape = self.shape;
        let streams = self.streams;
        let samples = streams * request.frames * request.hop;
        let last_edge = streams.saturating_sub(1) * request.edges_per_stream + request.frames;
        assert!(samples == 0 || request.edges.len() >= (last_edge + 1) * shape.sizes().edge);
        assert!(request.draws.len() == samples && request.forced.is_none_or(|forced| forced.len() == samples));
        assert!(request.forced.into_iter().flatten().all(|&class| (class as usize) < shape.classes));
        self.draws.assign(request.draws)?;
        self.sampled.set_len(samples)?;
        // An empty buffer's address is null, which tells the kernel that it is not wanted.
        let forced = gpu.upload(request.forced.unwrap_or_default())?;
        let all_logits = gpu.zeros(if logits.is_some() { samples * shape.classes } else { 0 })?;
        let job = Job {
            edges: request.edges.ptr(),
            table: self.table.ptr(),
            biases: self.biases.ptr(),
            draws: self.draws.ptr(),
            forced: forced.ptr(),
            previous: self.previous.ptr(),
            sampled: self.sampled.ptr(),
            logits: all_logits.ptr(),
            history: self.history.ptr(),
            cells: self.cells.ptr(),
            streams: streams as i32,
            frames: request.frames as i32,
            hop: request.hop as i32,
            edges_per_stream: request.edges_per_stream as i32,
            clock: self.clock,
            inverse_temperature: request.temperature.recip().min(f32::MAX),
            tail_cut: request.tail_cut,
            shape: [shape.layers, shape.dilation_cycle, shape.width, shape.skip, shape.head, shape.classes]
                .map(|size| size as i32),
        };
        // SAFETY: `reset` sized the state for these streams, and the other lengths are set or checked above.
        unsafe {
            match &mut self.packed {
                Packed::Pipeline(pipeline) => pipeline.launch(&job, &self.biases),
                Packed::Streamed(streamed) => streamed.launch(&job, shape, self.precision),
            }
        }?;
        self.clock = self.clock.wrapping_add((request.frames * request.hop) as u32);
        if let Some(logits) = logits {
            *logits = all_logits.download(0..all_logits.len())?.wait()?;
        }
        self.sampled.download(0..samples)?.wait()
    }
}
