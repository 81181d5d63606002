//! Launcher for `wavenet.cu` and `lstm.cu`, the two kernels built on `pipeline.cuh`.

use anyhow::Result;

use super::job::{Job, STREAMS, Shape, StepWeights, WARPS};
use super::matrix::TILE;
use crate::device::{Argument, Gpu, GpuBuffer, Kernel, Launch, Ptr};
use melwave_kernels::Precision;

/// The columns of a tile that fit a warp's registers.
const MAX_INPUTS: usize = 640;
pub const THREADS: usize = 32 * WARPS;
pub const INBOX_BYTES: usize = 16 * MAX_INPUTS.next_multiple_of(THREADS);

#[repr(C)]
struct Parameters {
    weights: Ptr<u32>,
    head_weights: Ptr<u32>,
    head_biases: Ptr<f32>,
    mailboxes: Ptr<[u32; 4]>,
    endpoint_packs: u32,
    layer_blocks: u32,
    head_inputs: u32,
    offloaded_layers: u32,
}

impl Argument for Parameters {}

pub struct Pipeline {
    shape: Shape,
    /// The most layers in one block of a WaveNet.
    block_layers: usize,
    kernel: Kernel,
    weights: GpuBuffer<u32>,
    mailboxes: GpuBuffer<[u32; 4]>,
}

impl Pipeline {
    /// `None` unless the network is in bf16 and its weights fit the card's registers and shared memory.
    pub fn new(gpu: &Gpu, network: &StepWeights, precision: Precision) -> Result<Option<Self>> {
        let shape = network.shape;
        let (module, name, most) = shape.body.pipeline(shape);
        let is_supported = precision == Precision::Bf16 && shape.sizes().head_inputs.max(shape.head) <= MAX_INPUTS;
        let fitting = (1..=most).rev().find(|&layers| shared_bytes(shape, layers) <= gpu.shared_memory_limit());
        let has_room = |&layers: &usize| Grid::new(shape, layers, 0).copies_on(gpu) > 0;
        let Some(block_layers) = fitting.filter(has_room).filter(|_| is_supported) else { return Ok(None) };
        let mut packed = Vec::new();
        for matrix in &network.matrices {
            (0..matrix.rows / TILE).for_each(|tile| matrix.pack_tile(tile, precision, &mut packed));
        }
        let kernel = gpu.kernel(module, &name)?;
        let weights = gpu.upload(&packed)?;
        let mailboxes = gpu.zeros(0)?;
        Ok(Some(Self { shape, block_layers, kernel, weights, mailboxes }))
    }

    /// The batches that can be in flight without stalling each other. One batch occupies a block for about two stages.
    pub fn preferred_batches(&self) -> usize {
        let grid = Grid::new(self.shape, self.block_layers, 0);
        let head_stages = 2;
        let stages = self.shape.layers.div_ceil(self.block_layers) + head_stages;
        grid.copies_on(self.mailboxes.device()) * stages.div_ceil(2)
    }

    /// The fewest blocks give one batch the lowest latency. With many batches the first block, which also samples,
    /// would be the bottleneck, so it gets fewer layers.
    fn grid_for(&self, batches: usize) -> Grid {
        let [shortest, even] =
            [0, self.block_layers.div_ceil(2)].map(|offloaded| Grid::new(self.shape, self.block_layers, offloaded));
        let is_crowded = 2 * batches > self.preferred_batches();
        if is_crowded && even.copies_on(self.mailboxes.device()) > 0 { even } else { shortest }
    }

    /// # Safety
    /// The job's buffers must be as large as its counts say, and its shape and `biases` the network's.
    pub unsafe fn launch(&mut self, job: &Job, biases: &GpuBuffer<f32>) -> Result<()> {
        let batches = if job.frames > 0 { (job.streams as usize).div_ceil(STREAMS) } else { 0 };
        let shape = self.shape;
        let grid = self.grid_for(batches);
        self.mailboxes.set_len(2 * batches * grid.endpoint_packs)?;
        self.mailboxes.fill_zero()?;
        let launch = Launch {
            blocks: [grid.blocks, batches.min(grid.copies_on(self.mailboxes.device())), 1],
            shared_bytes: shared_bytes(shape, self.block_layers),
            cooperative: true,
            ..Launch::new(0, THREADS)
        };
        let head_words = shape.head * (shape.sizes().head_inputs + shape.classes) / 2;
        let parameters = Parameters {
            weights: self.weights.ptr(),
            head_weights: self.weights.ptr().add(self.weights.len() - head_words),
            head_biases: biases.ptr().add(biases.len() - shape.head - shape.classes),
            mailboxes: self.mailboxes.ptr(),
            endpoint_packs: grid.endpoint_packs as u32,
            layer_blocks: grid.layer_blocks as u32,
            head_inputs: shape.sizes().head_inputs as u32,
            offloaded_layers: grid.offloaded_layers as u32,
        };
        // SAFETY: the weights were packed and the mailboxes sized for this shape; the caller vouches for the job.
        unsafe { self.kernel.launch(launch, &[job, &parameters]) }
    }
}

/// The blocks of one pipeline.
struct Grid {
    blocks: usize,
    layer_blocks: usize,
    offloaded_layers: usize,
    /// The 16-byte packs of one `Endpoint` in `endpoint.cuh`.
    endpoint_packs: usize,
}

impl Grid {
    fn new(shape: Shape, block_layers: usize, offloaded_layers: usize) -> Self {
        let (Shape { head, classes, .. }, block_rows) = (shape, WARPS * TILE);
        let (layer_blocks, packs) = shape.body.pipeline_grid(shape, block_layers, offloaded_layers);
        let blocks = layer_blocks + head.div_ceil(block_rows) + classes.div_ceil(block_rows);
        Self { blocks, layer_blocks, offloaded_layers, endpoint_packs: 2 * classes + head + packs }
    }

    fn copies_on(&self, gpu: &Gpu) -> usize {
        gpu.multiprocessors() / self.blocks
    }
}

/// The most that any block takes from its `SharedMemory`.
fn shared_bytes(shape: Shape, block_layers: usize) -> usize {
    (4 * STREAMS + shape.body.pipeline_shared_bytes(shape, block_layers)).max(INBOX_BYTES)
}
