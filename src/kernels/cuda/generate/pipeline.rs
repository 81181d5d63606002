//! Launcher for `wavenet.cu` and `lstm.cu`, the two forms of `pipeline.cuh`.

use anyhow::Result;

use super::matrix::TILE;
use super::{Job, Kind, Network, STREAMS, Shape, WARPS};
use crate::device::cuda::{Argument, Gpu, GpuBuffer, Kernel, Launch, Module, Ptr};
use crate::kernels::Precision;

static WAVENET: Module = module!("generate/wavenet");
static LSTM: Module = module!("generate/lstm");
/// The WaveNet layers that fit a block's registers, for each residual width.
const MOST_LAYERS: [(usize, usize); 4] = [(32, 5), (64, 4), (96, 1), (128, 1)];
/// The columns of a tile that fit a warp's registers.
const MOST_INPUTS: usize = 640;
const THREADS: usize = 32 * WARPS;
const INBOX_BYTES: usize = 16 * MOST_INPUTS.next_multiple_of(THREADS);

#[repr(C)]
struct Parameters {
    weights: Ptr<u32>,
    head_weights: Ptr<u32>,
    head_biases: Ptr<f32>,
    boxes: Ptr<[u32; 4]>,
    post_pieces: u32,
    layer_blocks: u32,
    head_inputs: u32,
}

impl Argument for Parameters {}

/// The blocks before the head's.
struct Layers {
    module: &'static Module,
    kernel: String,
    blocks: usize,
    /// What their `Arena` and their `Post` hand out, the latter beyond the head's own boxes.
    shared_bytes: usize,
    post_pieces: usize,
}

impl Layers {
    fn wavenet(Shape { layers, width, skip, .. }: Shape, room: usize) -> Option<Self> {
        let &(_, most) = MOST_LAYERS.iter().find(|(known, _)| *known == width)?;
        let shared_bytes =
            |layers| 4 * STREAMS * (1 + width) + 64 + layers * 2 * width * (2 * width + skip + 2 * STREAMS);
        let per_block = (1..=most).rev().find(|&layers| shared_bytes(layers) <= room)?;
        let (blocks, kernel) = (layers.div_ceil(per_block), format!("wavenet_{width}"));
        let post_pieces = skip + 2 * blocks * (width + skip);
        Some(Self { module: &WAVENET, kernel, blocks, shared_bytes: shared_bytes(per_block), post_pieces })
    }

    fn lstm(Shape { layers, width, .. }: Shape) -> Self {
        let (blocks, shared_bytes) =
            ((2 * layers - 1) * 4 * width / (WARPS * TILE), 2 * INBOX_BYTES + 4 * STREAMS + 16 * THREADS);
        Self { module: &LSTM, kernel: "lstm".into(), blocks, shared_bytes, post_pieces: layers * width }
    }
}

pub struct Pipeline {
    kernel: Kernel,
    weights: GpuBuffer<u32>,
    boxes: GpuBuffer<[u32; 4]>,
    post_pieces: usize,
    layer_blocks: usize,
    blocks: usize,
    shared_bytes: usize,
}

impl Pipeline {
    /// `None` unless the network is in bf16 and its weights fit the card's registers and shared memory.
    pub fn new(gpu: &Gpu, network: &Network, precision: Precision) -> Result<Option<Self>> {
        let shape @ Shape { head, classes, .. } = network.shape;
        let layers = match shape.kind {
            Kind::Wavenet => Layers::wavenet(shape, gpu.shared_memory_limit()),
            Kind::Lstm => Some(Layers::lstm(shape)),
        };
        let is_supported = precision == Precision::Bf16 && shape.head_inputs().max(head) <= MOST_INPUTS;
        let Some(layers) = layers.filter(|_| is_supported) else { return Ok(None) };
        let blocks = layers.blocks + head.div_ceil(WARPS * TILE) + classes.div_ceil(WARPS * TILE);
        if blocks > gpu.multiprocessors() || std::env::var_os("STREAMED").is_some() {
            return Ok(None);
        }
        let mut packed = Vec::new();
        for matrix in &network.matrices {
            (0..matrix.rows / TILE).for_each(|tile| matrix.pack_tile(tile, precision, &mut packed));
        }
        Ok(Some(Self {
            kernel: gpu.kernel(layers.module, &layers.kernel)?,
            weights: gpu.upload(&packed)?,
            boxes: gpu.zeros(0)?,
            post_pieces: 2 * classes + head + layers.post_pieces,
            layer_blocks: layers.blocks,
            blocks,
            shared_bytes: layers.shared_bytes.max(INBOX_BYTES),
        }))
    }

    /// # Safety
    /// The job's buffers must be as large as its counts say, and its shape the network's.
    pub unsafe fn launch(&mut self, job: &Job, shape: Shape, biases: &GpuBuffer<f32>) -> Result<()> {
        let teams = if job.frames > 0 { (job.streams as usize).div_ceil(STREAMS) } else { 0 };
        self.boxes.set_len(2 * teams * self.post_pieces)?;
        self.boxes.fill_zero()?;
        let pipelines = teams.min(self.boxes.device().multiprocessors() / self.blocks);
        let launch = Launch {
            blocks: [self.blocks, pipelines, 1],
            shared_bytes: self.shared_bytes,
            cooperative: true,
            ..Launch::new(0, THREADS)
        };
        let head_words = shape.head * (shape.head_inputs() + shape.classes) / 2;
        let parameters = Parameters {
            weights: self.weights.ptr(),
            head_weights: self.weights.ptr().add(self.weights.len() - head_words),
            head_biases: biases.ptr().add(biases.len() - shape.head - shape.classes),
            boxes: self.boxes.ptr(),
            post_pieces: self.post_pieces as u32,
            layer_blocks: self.layer_blocks as u32,
            head_inputs: shape.head_inputs() as u32,
        };
        // SAFETY: the weights were packed and the boxes sized for this shape; the caller vouches for the job.
        unsafe { self.kernel.launch(launch, &[job, &parameters]) }
    }
}
