//! The backward of the stack of layers, by whichever kernels the shape has.

use anyhow::Result;

use super::layers::{Activations, Layers};
use crate::model::autoregressive::cuda::linear::Gemms;
use melwave_cuda::kernels::wavenet::{
    ActivationGradients, LayerGradients, LayerKernels, ReadyFlags, SplitGradient, TILE_ROWS,
};
use melwave_cuda::kernels::{Epilogue, GemmContext, Input, Matrix, MatrixBuffer, Moments, RowMajor};

/// Where the backward needs the saved z, the skip GEMM writes z's gradient to scratch, for this many layers at a time.
const LAYERS_AT_ONCE: usize = 8;

/// What a backward reads: the weights, the activations, and the gradients from the rest of the model.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub gemms: &'a Gemms,
    pub saved: &'a Activations<'a>,
    /// Only in a group before the last.
    pub output: Option<RowMajor<'a>>,
    pub skip_sum: Matrix<'a>,
    /// The transposed weights of all skip connections.
    pub skips_transposed: Matrix<'a>,
}

/// Needed only during one backward pass, so all lanes share it.
pub struct BackwardScratch {
    x_gradients: MatrixBuffer,
    preact_grad: MatrixBuffer,
    from_skips: MatrixBuffer,
    ready: ReadyFlags,
    pub moments: Moments,
}

impl BackwardScratch {
    pub fn new(ctx: &GemmContext) -> Result<Self> {
        Ok(Self {
            x_gradients: ctx.matrix_buffer()?,
            preact_grad: ctx.matrix_buffer()?,
            from_skips: ctx.matrix_buffer()?,
            ready: ReadyFlags::new(ctx)?,
            moments: Moments::new(ctx)?,
        })
    }

    /// The gradient of the stack's input, after [`Layers::backward`].
    pub fn input_gradient(&self, layers: &Layers) -> Matrix<'_> {
        self.x_gradients.view().group(0, layers.width)
    }
}

impl Layers {
    pub fn backward(&self, inputs: Inputs, scratch: &mut BackwardScratch) -> Result<()> {
        let Inputs { gemms, saved, output, .. } = inputs;
        let row_index = &saved.conditioning.row_index;
        scratch.moments.reshape(row_index, self.segment_rows(row_index.hop), 2 * self.z_channels())?;
        let x_gradients = if self.recomputes_gates() { 2 } else { 1 };
        let x_gradient = scratch.x_gradients.reshape(saved.xs.rows(), x_gradients * self.width)?.group(0, self.width);
        if let Some(row_major) = output {
            gemms.ctx.import(row_major, x_gradient)?;
        }
        match &self.kernels {
            Some(kernels) if kernels.recomputes_gates() => self.backward_whole_layers(kernels, inputs, scratch),
            Some(kernels) => self.backward_from_saved(kernels, inputs, scratch),
            None => self.backward_by_gemms(inputs, scratch),
        }
    }

    fn segment_rows(&self, hop: usize) -> usize {
        if self.kernels.is_some() { TILE_ROWS } else { hop }
    }

    /// Of the [`BackwardScratch`].
    pub fn scratch_bytes(&self, ctx: &GemmContext, rows: usize, hop: usize) -> usize {
        let from_skips = if self.saves_sigmoids() { self.slots.len().min(LAYERS_AT_ONCE) } else { 0 };
        let widths = if self.recomputes_gates() { 2 } else { 3 + from_skips };
        // The ready flags are as large as one more channel of moments.
        ctx.matrix_bytes(rows, widths * self.width)
            + Moments::bytes(rows, self.segment_rows(hop), 2 * self.z_channels() + 1)
    }

    fn gradients<'a>(&self, gemms: &'a Gemms, moments: &'a Moments, index: usize) -> LayerGradients<'a> {
        let [gate, residual] = [self.slots[index].gate_gradient, self.slots[index].residual_gradient]
            .map(|slot| gemms.weights.partials(slot));
        LayerGradients { gate, residual, moments, first_moment: index * 2 * self.width }
    }

    fn backward_whole_layers(&self, kernels: &LayerKernels, inputs: Inputs, scratch: &BackwardScratch) -> Result<()> {
        let Inputs { gemms, saved, output, skip_sum, skips_transposed } = inputs;
        gemms.ctx.gemm(skip_sum, skips_transposed, Epilogue::default(), saved.zs)?;
        let both = scratch.x_gradients.view();
        let [now, delayed] = [0, 1].map(|part| both.group(part, self.width));
        let zeros = both.columns(0..0);
        let mut gradient =
            SplitGradient { now: if output.is_some() { now } else { zeros }, delayed: zeros, rotation: 0 };
        for (index, slots) in self.slots.iter().enumerate().rev() {
            let rotation = ((gradient.rotation as usize + slots.dilation) % both.rows()) as u32;
            let layer = self.layer(gemms, saved, index);
            let to_previous = SplitGradient { now, delayed, rotation };
            let out = self.gradients(gemms, &scratch.moments, index);
            kernels.backward(&gemms.ctx, &layer, gradient, to_previous, out)?;
            gradient = to_previous;
        }
        gemms.ctx.add_rotated(now, delayed, gradient.rotation)
    }

    fn backward_from_saved(&self, kernels: &LayerKernels, inputs: Inputs, scratch: &mut BackwardScratch) -> Result<()> {
        let Inputs { gemms, saved, skip_sum, skips_transposed, .. } = inputs;
        let rows = saved.xs.rows();
        let layers = self.slots.len();
        let x = scratch.x_gradients.view();
        let preact = scratch.preact_grad.reshape(rows, 2 * self.width)?;
        let room = scratch.from_skips.reshape(rows, layers.min(LAYERS_AT_ONCE) * self.width)?;
        for first in (0..layers).step_by(LAYERS_AT_ONCE).rev() {
            let group = first..layers.min(first + LAYERS_AT_ONCE);
            let skips = skips_transposed.row_blocks(group.start * self.width..group.end * self.width);
            gemms.ctx.gemm(skip_sum, skips, Epilogue::default(), room.columns(0..skips.rows()))?;
            for index in group.rev() {
                let from_skips = room.group(index - first, self.width);
                let has_next = self.slots[index].has_residual;
                kernels.backward_from_saved(
                    &gemms.ctx,
                    &self.layer(gemms, saved, index),
                    self.gate_transposed(gemms, index),
                    ActivationGradients { from_skips, x, has_next, preact },
                    &mut scratch.ready,
                    self.gradients(gemms, &scratch.moments, index),
                )?;
            }
        }
        Ok(())
    }

    fn backward_by_gemms(&self, inputs: Inputs, scratch: &mut BackwardScratch) -> Result<()> {
        let Inputs { gemms, saved, skip_sum, skips_transposed, .. } = inputs;
        let Gemms { ctx, weights } = gemms;
        ctx.gemm(skip_sum, skips_transposed, Epilogue::default(), saved.zs)?;
        let x_gradient = scratch.x_gradients.view();
        let preact_grad = scratch.preact_grad.reshape(saved.xs.rows(), 2 * self.width)?;
        for (index, slots) in self.slots.iter().enumerate().rev() {
            let layer = self.layer(gemms, saved, index);
            let out = self.gradients(gemms, &scratch.moments, index);
            let from_next = slots.has_residual.then_some(x_gradient);
            let adding = |addend| Epilogue { addend, ..Epilogue::default() };
            if let Some((from_next, matrix)) = from_next.zip(slots.residual_transposed) {
                ctx.gemm(from_next, weights.matrix(matrix), adding(Some(layer.z)), layer.z)?;
            }
            ctx.gate(&layer, Some(preact_grad))?;
            if let Some(from_next) = from_next {
                ctx.weight_grad(from_next, layer.z, out.residual)?;
            }
            ctx.weight_grad(preact_grad, layer.taps(), out.gate)?;
            ctx.frame_moments(&saved.conditioning.row_index, preact_grad, out.moments, out.first_moment)?;
            let taps = Input::with_tap(preact_grad, layer.row_index, slots.dilation as isize);
            ctx.gemm(taps, self.gate_transposed(gemms, index), adding(from_next), x_gradient)?;
        }
        Ok(())
    }

    fn gate_transposed<'a>(&self, gemms: &'a Gemms, index: usize) -> Matrix<'a> {
        gemms.weights.matrix(self.slots[index].gate_transposed.expect("planned for this path"))
    }
}
