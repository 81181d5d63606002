//! The sizes of `wavenet.cu`, and of the WaveNet in `streamed.cu`.

use super::job::{Body, STREAMS, Shape, Sizes};
use crate::device::Module;

static MODULE: Module = module!("generate/wavenet");
/// The layers that fit a block's registers, for each residual width.
const MAX_LAYERS: [(usize, usize); 4] = [(32, 5), (64, 4), (96, 1), (128, 1)];

/// A layer's first matrix is its gate over the delayed and the current tap, each tanh row followed by its sigmoid row.
/// The second has its residual rows above its skip rows.
pub struct WavenetBody;

impl Body for WavenetBody {
    fn name(&self) -> &'static str {
        "wavenet"
    }

    fn sizes(&self, Shape { layers, width, skip, .. }: Shape) -> Sizes {
        let shared = (3 * width + skip, width + skip);
        Sizes { table: width, edge: layers * 2 * width, head_inputs: skip, cells: 0, shared, tiles_per_warp: 1 }
    }

    fn matrices(&self, Shape { width, skip, .. }: Shape, _: usize) -> Vec<(usize, usize, bool)> {
        vec![(2 * width, 2 * width, false), (width + skip, width, true)]
    }

    fn pipeline(&self, shape: Shape) -> (&'static Module, String, usize) {
        let known = MAX_LAYERS.iter().find(|(width, _)| *width == shape.width);
        (&MODULE, format!("wavenet_{}", shape.width), known.map_or(0, |&(_, most)| most))
    }

    fn pipeline_grid(&self, shape: Shape, block_layers: usize, offloaded_layers: usize) -> (usize, usize) {
        let blocks = (shape.layers + offloaded_layers).div_ceil(block_layers);
        (blocks, shape.skip + 2 * blocks * (shape.width + shape.skip))
    }

    fn pipeline_shared_bytes(&self, Shape { width, skip, .. }: Shape, block_layers: usize) -> usize {
        64 + 4 * STREAMS * width + block_layers * 2 * width * (2 * width + skip + 2 * STREAMS)
    }
}
