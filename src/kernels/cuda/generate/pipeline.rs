//! Launcher for `pipeline.cu`.

use anyhow::Result;

use super::matrix::TILE;
use super::{Job, Kind, Network, STREAMS, Shape, WARPS};
use crate::device::cuda::{Argument, Gpu, GpuBuffer, Kernel, Launch, Module, Ptr};
use crate::kernels::Precision;

static MODULE: Module = module!("generate/pipeline");
/// The layers that fit a block's registers, for each residual width.
const MOST_LAYERS: [(usize, usize); 4] = [(32, 5), (64, 4), (96, 1), (128, 1)];
const MOST_SKIP: usize = 512;

#[repr(C)]
struct Parameters {
    weights: Ptr<u32>,
    boxes: Ptr<[u32; 4]>,
    team_pieces: u32,
    layer_blocks: u32,
}

impl Argument for Parameters {}

pub struct Pipeline {
    kernel: Kernel,
    weights: GpuBuffer<u32>,
    boxes: GpuBuffer<[u32; 4]>,
    /// What `Post` in `post.cuh` hands out.
    team_pieces: usize,
    layer_blocks: usize,
    blocks: usize,
    shared_bytes: usize,
}

impl Pipeline {
    /// `None` unless the network is a WaveNet in bf16 whose weights fit the card's registers and shared memory.
    pub fn new(gpu: &Gpu, network: &Network, precision: Precision) -> Result<Option<Self>> {
        let shape @ Shape { kind, layers, width, skip, classes, .. } = network.shape;
        let most = MOST_LAYERS.iter().find(|(known, _)| *known == width).map_or(0, |&(_, most)| most);
        let fitting = (1..=most).rev().find(|&layers| shared_bytes(shape, layers) <= gpu.shared_memory_limit());
        let is_supported = kind == Kind::Wavenet && precision == Precision::Bf16 && skip <= MOST_SKIP;
        let Some(per_block) = fitting.filter(|_| is_supported) else { return Ok(None) };
        let layer_blocks = layers.div_ceil(per_block);
        let blocks = layer_blocks + skip.div_ceil(WARPS * TILE) + classes.div_ceil(WARPS * TILE);
        if blocks > gpu.multiprocessors() {
            return Ok(None);
        }
        let mut packed = Vec::new();
        for matrix in &network.matrices {
            (0..matrix.rows / TILE).for_each(|tile| matrix.pack_tile(tile, precision, &mut packed));
        }
        Ok(Some(Self {
            kernel: gpu.kernel(&MODULE, &format!("pipeline_{width}"))?,
            weights: gpu.upload(&packed)?,
            boxes: gpu.zeros(0)?,
            team_pieces: 2 * (skip + classes + layer_blocks * (width + skip)),
            layer_blocks,
            blocks,
            shared_bytes: shared_bytes(shape, per_block).max(16 * MOST_SKIP),
        }))
    }

    /// # Safety
    /// The job's buffers must be as large as its counts say, and its shape the network's.
    pub unsafe fn launch(&mut self, job: &Job) -> Result<()> {
        let teams = if job.frames > 0 { (job.streams as usize).div_ceil(STREAMS) } else { 0 };
        self.boxes.set_len(teams * self.team_pieces)?;
        self.boxes.fill_zero()?;
        let pipelines = teams.min(self.boxes.device().multiprocessors() / self.blocks);
        let launch = Launch {
            blocks: [self.blocks, pipelines, 1],
            shared_bytes: self.shared_bytes,
            cooperative: true,
            ..Launch::new(0, 32 * WARPS)
        };
        let parameters = Parameters {
            weights: self.weights.ptr(),
            boxes: self.boxes.ptr(),
            team_pieces: self.team_pieces as u32,
            layer_blocks: self.layer_blocks as u32,
        };
        // SAFETY: the weights were packed and the boxes sized for this shape; the caller vouches for the job.
        unsafe { self.kernel.launch(launch, &[job, &parameters]) }
    }
}

/// What the `Arena` hands out in a block of so many layers.
fn shared_bytes(Shape { width, skip, classes, .. }: Shape, layers: usize) -> usize {
    let of_layer = 2 * width * (2 * width + skip + 2 * STREAMS);
    4 * STREAMS * (1 + classes + 4) + 64 + layers * of_layer
}
