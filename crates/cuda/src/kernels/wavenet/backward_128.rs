//! Launcher for `backward_128.cu`, the backward of a 128-channel layer.

use anyhow::Result;

use super::{LayerGradients, LayerKernels, LayerOperands, TILE_ROWS};
use crate::device::{Argument, GpuBuffer, Ptr};
use crate::kernels::{GemmContext, Input, Matrix};

/// The activation gradients that the kernel reads and writes.
pub struct ActivationGradients<'a> {
    /// What z gets from the skip connections.
    pub from_skips: Matrix<'a>,
    /// Holds the next layer's input gradient, if `has_next`, and is overwritten with this layer's.
    pub x: Matrix<'a>,
    pub has_next: bool,
    /// Scratch for the pre-activations' gradient.
    pub preact: Matrix<'a>,
}

/// `ActivationGradients` in `ready_flags.cuh`.
#[repr(C)]
struct RawActivationGradients<'a> {
    from_skips: Matrix<'a>,
    from_next: Matrix<'a>,
    x: Matrix<'a>,
    preact: Input<'a>,
}

/// How the blocks of [`LayerKernels::backward_from_saved`] get their roles and tell each other which tiles are done.
pub struct ReadyFlags {
    flags: GpuBuffer<[u32; 2]>,
    tickets: GpuBuffer<u32>,
    epoch: u32,
}

/// `ReadyFlags` in `ready_flags.cuh`.
#[repr(C)]
struct RawReadyFlags {
    flags: Ptr<[u32; 2]>,
    tickets: Ptr<u32>,
    epoch: u32,
}

impl ReadyFlags {
    pub fn new(ctx: &GemmContext) -> Result<Self> {
        Ok(Self { flags: ctx.gpu.zeros(0)?, tickets: ctx.gpu.zeros(1)?, epoch: 0 })
    }

    /// Each launch writes a new value to the flags, so they never need clearing.
    fn next_epoch(&mut self, rows: usize) -> Result<RawReadyFlags> {
        self.flags.set_len(rows / TILE_ROWS)?;
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        Ok(RawReadyFlags { flags: self.flags.ptr(), tickets: self.tickets.ptr(), epoch: self.epoch })
    }
}

impl Argument for RawActivationGradients<'_> {}
impl Argument for RawReadyFlags {}

impl LayerKernels {
    /// As [`backward`](Self::backward), from the saved z and sigmoids. `transposed` is the gate's transposed weights.
    pub fn backward_from_saved(
        &self,
        ctx: &GemmContext,
        layer: &LayerOperands,
        transposed: Matrix,
        gradients: ActivationGradients,
        ready: &mut ReadyFlags,
        out: LayerGradients,
    ) -> Result<()> {
        let ActivationGradients { from_skips, x, has_next, preact } = gradients;
        let rows = layer.x.rows();
        let width = layer.x.channels();
        assert!(
            !self.recomputes_gates() && preact.has_shape(rows, 2 * width) && transposed.has_shape(width, 4 * width)
        );
        assert!([layer.sigmoids, from_skips, x].iter().all(|matrix| matrix.has_shape(rows, width)));
        let from_next = if has_next { x } else { x.columns(0..0) };
        let preact = Input::with_tap(preact, layer.row_index, layer.dilation as isize);
        let gradients = RawActivationGradients { from_skips, from_next, x, preact };
        let raw = self.raw_layer(ctx, layer);
        let out = self.raw_gradients(layer, out);
        let ready = ready.next_epoch(rows)?;
        let arguments: [&dyn Argument; 6] = [&raw, &gradients, &transposed, &out, &ready, &(self.splits as u32)];
        // SAFETY: the shapes were checked above, and there are flags for all rows.
        unsafe { self.backward.0.launch(self.backward.1, &arguments) }
    }
}
