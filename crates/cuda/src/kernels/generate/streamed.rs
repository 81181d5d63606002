//! Launcher for `streamed.cu`.

use anyhow::Result;

use super::job::{Job, STREAMS, Shape, StepWeights, WARPS};
use super::matrix::{PACKED_CHUNK, TILE};
use crate::device::{Argument, Gpu, GpuBuffer, Kernel, Launch, Module, Ptr};
use melwave_kernels::Precision;

static MODULE: Module = module!("generate/streamed");
/// `DEEP` and `SHALLOW` in `streamed.cu`.
const DEPTHS: [usize; 2] = [12, 3];

#[repr(C)]
struct Parameters {
    weights: Ptr<u32>,
    starts: [i32; WARPS + 1],
    depth: i32,
}

impl Argument for Parameters {}

pub struct Streamed {
    kernel: Kernel,
    weights: GpuBuffer<u32>,
    starts: [i32; WARPS + 1],
    depth: usize,
}

impl Streamed {
    /// `None` if one sample's activations do not fit in shared memory.
    pub fn new(gpu: &Gpu, network: &StepWeights, precision: Precision) -> Result<Option<Self>> {
        let fits = |&depth: &usize| shared_bytes(network.shape, precision, depth) <= gpu.shared_memory_limit();
        let Some(depth) = DEPTHS.into_iter().find(fits) else { return Ok(None) };
        let mut packed = Vec::new();
        let mut starts = [0; WARPS + 1];
        for warp in 0..WARPS {
            for (index, matrix) in network.matrices.iter().enumerate() {
                let is_head = index + 2 >= network.matrices.len();
                let together = if is_head { 1 } else { network.shape.sizes().tiles_per_warp };
                for tile in (0..matrix.rows / TILE).filter(|tile| tile / together % WARPS == warp) {
                    matrix.pack_tile(tile, precision, &mut packed);
                }
            }
            starts[warp + 1] = (packed.len() / PACKED_CHUNK) as i32;
        }
        let name = format!("{}_{}", network.shape.body.name(), precision.name());
        Ok(Some(Self { kernel: gpu.kernel(&MODULE, &name)?, weights: gpu.upload(&packed)?, starts, depth }))
    }

    /// # Safety
    /// The job's buffers must be as large as its counts say, and its shape the network's.
    pub unsafe fn launch(&self, job: &Job, shape: Shape, precision: Precision) -> Result<()> {
        let shared_bytes = shared_bytes(shape, precision, self.depth);
        let launch = Launch { shared_bytes, ..Launch::new((job.streams as usize).div_ceil(STREAMS), 32 * WARPS) };
        let parameters = Parameters { weights: self.weights.ptr(), starts: self.starts, depth: self.depth as i32 };
        // SAFETY: the weights were packed for this shape; the caller vouches for the job.
        unsafe { self.kernel.launch(launch, &[job, &parameters]) }
    }
}

/// What the kernel takes from its `SharedMemory`.
fn shared_bytes(shape: Shape, precision: Precision, depth: usize) -> usize {
    let (operands, floats) = shape.sizes().shared;
    let of_stream = (operands + shape.head) * precision.bytes() + 4 * (floats + shape.classes + 4 + 1);
    WARPS * depth * 4 * PACKED_CHUNK + STREAMS * of_stream
}
