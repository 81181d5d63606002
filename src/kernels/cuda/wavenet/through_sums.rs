//! A wide layer going back, launched from `backward_128.cu`.

use anyhow::Result;

use super::{Layer, LayerGradients, LayerKernels, PIECE_ROWS};
use crate::device::cuda::{Argument, GpuBuffer, Ptr};
use crate::kernels::cuda::{Engine, Input, Matrix};

/// The gradients around a layer that goes back by way of its sums.
pub struct SumsGradients<'a> {
    /// What z gets from the skip connections.
    pub from_skips: Matrix<'a>,
    /// That of the next layer's x, which this layer's replaces. Without `has_next` it is not read.
    pub x: Matrix<'a>,
    pub has_next: bool,
    /// Only written and read again.
    pub sums: Matrix<'a>,
}

/// `SumsGradients` in `handover.cuh`.
#[repr(C)]
struct RawSumsGradients<'a> {
    from_skips: Matrix<'a>,
    from_next: Matrix<'a>,
    x: Matrix<'a>,
    sums: Input<'a>,
}

/// How the blocks of [`LayerKernels::backward_through_sums`] tell each other which pieces are done.
pub struct Progress {
    marks: GpuBuffer<[u32; 2]>,
    round: u32,
}

/// `Progress` in `handover.cuh`.
#[repr(C)]
struct RawProgress {
    marks: Ptr<[u32; 2]>,
    round: u32,
}

impl Progress {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self { marks: engine.gpu.zeros(0)?, round: 0 })
    }

    /// Each launch has a mark of its own, so none needs clearing.
    fn next_round(&mut self, rows: usize) -> Result<RawProgress> {
        self.marks.set_len(rows / PIECE_ROWS)?;
        self.round = self.round.checked_add(1).unwrap_or(1);
        Ok(RawProgress { marks: self.marks.ptr(), round: self.round })
    }
}

impl Argument for RawSumsGradients<'_> {}
impl Argument for RawProgress {}

impl LayerKernels {
    /// As [`backward`](Self::backward), from the z and the openings that the forward pass kept.
    pub fn backward_through_sums(
        &self,
        engine: &Engine,
        layer: &Layer,
        going_back: Matrix,
        gradients: SumsGradients,
        progress: &mut Progress,
        out: LayerGradients,
    ) -> Result<()> {
        let SumsGradients { from_skips, x, has_next, sums } = gradients;
        let (rows, width) = (layer.x.rows(), layer.x.channels());
        assert!(!self.recomputes_gates() && sums.has_shape(rows, 2 * width) && going_back.has_shape(width, 4 * width));
        assert!([layer.openings, from_skips, x].iter().all(|matrix| matrix.has_shape(rows, width)));
        let (from_next, sums) =
            (if has_next { x } else { x.columns(0..0) }, sums.with_tap(layer.time, layer.dilation as isize));
        let gradients = RawSumsGradients { from_skips, from_next, x, sums };
        let (raw, out, progress) =
            (self.raw_layer(engine, layer), self.raw_gradients(layer, out), progress.next_round(rows)?);
        let arguments: [&dyn Argument; 6] = [&raw, &gradients, &going_back, &out, &progress, &(self.parts as u32)];
        // SAFETY: the shapes were checked above, and there are marks for all rows.
        unsafe { self.backward.0.launch(self.backward.1, &arguments) }
    }
}
