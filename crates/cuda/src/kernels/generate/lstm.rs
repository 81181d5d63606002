//! The sizes of `lstm.cu`, and of the LSTM in `streamed.cu`.

use super::job::{Body, Shape, Sizes, WARPS};
use super::matrix::TILE;
use super::pipeline::{INBOX_BYTES, THREADS};
use crate::device::Module;

static MODULE: Module = module!("generate/lstm");

/// A layer is one matrix over its own last output and, except in the first layer, the output below. Each 8 units have
/// a tile of alternating input and forget gates, then one of cell and output gates; one lane must get all four.
pub struct LstmBody;

impl Body for LstmBody {
    fn name(&self) -> &'static str {
        "lstm"
    }

    fn sizes(&self, Shape { layers, width, .. }: Shape) -> Sizes {
        let gates = 4 * width;
        let cells = layers * width;
        Sizes { table: gates, edge: gates, head_inputs: width, cells, shared: (3 * width, 0), tiles_per_warp: 2 }
    }

    fn matrices(&self, Shape { width, .. }: Shape, layer: usize) -> Vec<(usize, usize, bool)> {
        vec![(4 * width, if layer == 0 { width } else { 2 * width }, layer > 0)]
    }

    fn pipeline(&self, _: Shape) -> (&'static Module, String, usize) {
        (&MODULE, "lstm".into(), 1)
    }

    fn pipeline_grid(&self, Shape { layers, width, .. }: Shape, _: usize, _: usize) -> (usize, usize) {
        ((2 * layers - 1) * 4 * width / (WARPS * TILE), layers * width)
    }

    fn pipeline_shared_bytes(&self, _: Shape, _: usize) -> usize {
        2 * INBOX_BYTES + 16 * THREADS
    }
}
