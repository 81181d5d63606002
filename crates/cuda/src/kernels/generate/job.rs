//! What the generation kernels are given: a network, and the arguments of one launch.

use super::matrix::Matrix;
use crate::device::{Argument, GpuBuffer, Module, Ptr};

/// Streams that are generated together as one *batch*: the N of an mma.
pub const STREAMS: usize = 8;
pub const WARPS: usize = 8;
/// Every width in a [`Shape`] is a multiple of this.
pub const WIDTH_UNIT: usize = 32;

/// The layers before the head. The sizes must match what the body's code in `streamed.cu` and its pipeline use.
pub trait Body: Sync {
    /// Its kernels' name in `streamed.cu`, without the precision.
    fn name(&self) -> &'static str;
    fn sizes(&self, shape: Shape) -> Sizes;
    /// The rows and columns of each of a layer's matrices, and whether it has a bias.
    fn matrices(&self, shape: Shape, layer: usize) -> Vec<(usize, usize, bool)>;
    /// The pipeline's kernel, and the most layers that one block's registers hold: 0 if the shape has no pipeline.
    fn pipeline(&self, shape: Shape) -> (&'static Module, String, usize);
    /// The blocks that the layers take, and the 16-byte packs of their mailboxes.
    fn pipeline_grid(&self, shape: Shape, block_layers: usize, offloaded_layers: usize) -> (usize, usize);
    fn pipeline_shared_bytes(&self, shape: Shape, block_layers: usize) -> usize;
}

/// Counts of values for one stream.
pub struct Sizes {
    /// Of a row of [`StepWeights::table`].
    pub table: usize,
    pub edge: usize,
    pub head_inputs: usize,
    pub cells: usize,
    /// What the streamed kernel keeps in shared memory, in the operands' type and in f32.
    pub shared: (usize, usize),
    /// How many consecutive tiles of a layer's matrix one warp of the streamed kernel must get.
    pub tiles_per_warp: usize,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub body: &'static dyn Body,
    pub layers: usize,
    /// 1 for an LSTM, whose every layer looks one sample back.
    pub dilation_cycle: usize,
    /// Residual channels, or hidden units.
    pub width: usize,
    /// 0 for an LSTM.
    pub skip: usize,
    pub head: usize,
    pub classes: usize,
}

impl Shape {
    pub(super) fn sizes(self) -> Sizes {
        self.body.sizes(self)
    }

    /// As [`Body::matrices`], for all of [`StepWeights::matrices`].
    pub(super) fn matrices(self) -> Vec<(usize, usize, bool)> {
        let of_head = [(self.head, self.sizes().head_inputs, true), (self.classes, self.head, true)];
        (0..self.layers).flat_map(|layer| self.body.matrices(self, layer)).chain(of_head).collect()
    }
}

/// A model as the kernels multiply it.
pub struct StepWeights {
    pub shape: Shape,
    /// In the order of use: the layers', then the head's two. The last one's rows are ordered for `Sampler` in `job.cuh`.
    pub matrices: Vec<Matrix>,
    /// The biases of all matrices, concatenated. Gates that the frame edges are added to have none.
    pub biases: Vec<f32>,
    /// A row for each previous class: a WaveNet's embedding, or its contribution to an LSTM's first gates.
    pub table: GpuBuffer<f32>,
}

/// A request and a generator's state, as the kernels take them.
#[repr(C)]
pub struct Job {
    pub edges: Ptr<f32>,
    pub table: Ptr<f32>,
    pub biases: Ptr<f32>,
    pub draws: Ptr<f32>,
    pub forced: Ptr<u32>,
    pub previous: Ptr<u32>,
    pub sampled: Ptr<u32>,
    pub logits: Ptr<f32>,
    pub history: Ptr<u8>,
    pub cells: Ptr<f32>,
    pub streams: i32,
    pub frames: i32,
    pub hop: i32,
    pub edges_per_stream: i32,
    pub clock: u32,
    pub inverse_temperature: f32,
    pub tail_cut: f32,
    /// The numbers of a [`Shape`].
    pub shape: [i32; 6],
}

impl Argument for Job {}
