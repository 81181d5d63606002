//! Launchers of the fused layer kernels in `forward.cu` and `backward_*.cu`. `backward_128.rs` has the widest backward.

use anyhow::Result;

use crate::device::{Argument, Kernel, Launch, Module, Ptr};
use crate::kernels::context::grid;
use crate::kernels::row_index::RowIndexView;
use crate::kernels::weights::RawPartials;
use crate::kernels::{Bias, Edges, GemmContext, Input, Matrix, Moments, Partials};
use melwave_kernels::Precision;

static FORWARD: Module = module!("wavenet/forward");
static BACKWARD_32: Module = module!("wavenet/backward_32");
static BACKWARD_TMA: Module = module!("wavenet/backward_tma");
static BACKWARD_128: Module = module!("wavenet/backward_128");

/// The rows that one warpgroup takes at a time. They must lie in one frame.
pub const TILE_ROWS: usize = 64;

/// One layer's operands.
pub struct LayerOperands<'a> {
    pub x: Matrix<'a>,
    /// In a backward without `sigmoids`, it holds the gradient that z gets from the skip connections.
    pub z: Matrix<'a>,
    /// The saved sigmoids, laid out as in `saved_sigmoids.cuh`. Absent where the backward recomputes the gates.
    pub sigmoids: Matrix<'a>,
    /// Rows in the order of [`gate_row`](super::gate_row); columns for the delayed tap, then the current one.
    pub gate_weights: Matrix<'a>,
    pub residual_weights: Matrix<'a>,
    pub residual_bias: Bias<'a>,
    pub row_index: RowIndexView<'a>,
    pub edges: Edges<'a>,
    pub dilation: usize,
}

/// `LayerOperands` in `layer.cuh`.
#[repr(C)]
pub(super) struct RawLayer<'a> {
    matrices: [Matrix<'a>; 5],
    residual_bias: Ptr<f32>,
    row_index: RowIndexView<'a>,
    edges: Edges<'a>,
    dilation: u32,
    reversed: u32,
}

impl<'a> LayerOperands<'a> {
    pub fn taps(&self) -> Input<'a> {
        Input::with_tap(self.x, self.row_index, -(self.dilation as isize))
    }

    /// The residual width, after checking that all operands agree on it.
    pub(super) fn checked_width(&self) -> usize {
        let rows = self.x.rows();
        let width = self.x.channels();
        assert!(
            self.z.has_shape(rows, width) && self.row_index.covers(rows) && self.edges.channels as usize == 2 * width
        );
        assert!(self.sigmoids.is_absent() || self.sigmoids.has_shape(rows, width));
        assert!(self.gate_weights.channels() == 2 * width && self.gate_weights.rows() >= 2 * width);
        assert!(self.residual_weights.channels() == width && self.residual_weights.rows() >= width);
        width
    }
}

/// The gradient of x at row `t` is `now[t] + delayed[(t + rotation) % rows]`. A matrix without columns counts as zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SplitGradient<'a> {
    pub now: Matrix<'a>,
    pub delayed: Matrix<'a>,
    pub rotation: u32,
}

/// Where a layer's backward kernel leaves the gradients of its weights and its conditioning.
pub struct LayerGradients<'a> {
    pub gate: Partials<'a>,
    pub residual: Partials<'a>,
    pub moments: &'a Moments,
    pub first_moment: usize,
}

/// `LayerGradients` in `backward.cuh`.
#[repr(C)]
pub(super) struct RawGradients {
    gate: RawPartials,
    residual: RawPartials,
    moments: Ptr<[f32; 2]>,
    moments_pitch: u32,
}

impl Argument for RawLayer<'_> {}
impl Argument for SplitGradient<'_> {}
impl Argument for RawGradients {}

/// The whole-layer kernels for one width on one card.
pub struct LayerKernels {
    width: usize,
    forward: (Kernel, Launch),
    pub(super) backward: (Kernel, Launch),
    /// The split-K count of the weight gradients that the backward kernel writes.
    pub splits: usize,
}

impl LayerKernels {
    /// `None` if there are none for this precision, width and hop on this card.
    pub fn find(ctx: &GemmContext, width: usize, hop: usize) -> Result<Option<Self>> {
        let gpu = &ctx.gpu;
        let processors = ctx.gpu.multiprocessors();
        if ctx.precision != Precision::Bf16 || !hop.is_multiple_of(TILE_ROWS) {
            return Ok(None);
        }
        let is_hopper = ctx.is_hopper()?;
        // The byte counts follow what the kernels take from `SharedMemory`.
        let launch = |blocks, groups: usize, shared_bytes| Launch { shared_bytes, ..grid(blocks, 1, groups * 128) };
        let forward = |groups| launch(processors, groups, (10 * width + 4 + groups * (128 + 16)) * width);
        let (forward, (module, name), backward, splits) = match width {
            32 if is_hopper => {
                (forward(6), (&BACKWARD_TMA, "layer_backward_tma_32"), launch(processors, 6, 219_136), processors)
            }
            32 => (forward(6), (&BACKWARD_32, "layer_backward_32"), launch(2 * processors, 2, 96_256), 2 * processors),
            64 if is_hopper => {
                (forward(4), (&BACKWARD_TMA, "layer_backward_tma_64"), launch(processors, 4, 229_376), processors)
            }
            // Two blocks compute each split, and the remaining blocks compute x's gradient.
            128 if is_hopper => {
                (forward(3), (&BACKWARD_128, "layer_backward_128"), launch(processors, 4, 229_376), processors / 3)
            }
            _ => return Ok(None),
        };
        let forward = (gpu.kernel(&FORWARD, &format!("layer_forward_{width}"))?, forward);
        Ok(Some(Self { width, forward, backward: (gpu.kernel(module, name)?, backward), splits }))
    }

    /// Whether [`backward`](Self::backward) applies. If not, the forward saves the sigmoids for `backward_from_saved`.
    pub fn recomputes_gates(&self) -> bool {
        self.width <= 64
    }

    /// Writes `layer.z`, `layer.sigmoids` and `next_x`. Another kernel must have run since the weights were loaded.
    pub fn forward(&self, ctx: &GemmContext, layer: &LayerOperands, next_x: Option<Matrix>) -> Result<()> {
        let raw = self.raw_layer(ctx, layer);
        let next_x = next_x.unwrap_or(Matrix::ABSENT);
        assert!(next_x.is_absent() || next_x.has_shape(layer.x.rows(), self.width));
        // SAFETY: the shapes were checked above.
        unsafe { self.forward.0.launch(self.forward.1, &[&raw, &next_x]) }
    }

    /// From the gradient of the next layer's x to that of this layer's, in the same memory and rotated by the dilation.
    pub fn backward(
        &self,
        ctx: &GemmContext,
        layer: &LayerOperands,
        from_next: SplitGradient,
        to_previous: SplitGradient,
        out: LayerGradients,
    ) -> Result<()> {
        let fits = |matrix: Matrix| matrix.has_shape(layer.x.rows(), self.width);
        assert!(self.recomputes_gates() && fits(to_previous.now) && fits(to_previous.delayed));
        assert!((from_next.rotation as usize) < layer.x.rows());
        assert!([from_next.now, from_next.delayed].into_iter().all(|matrix| matrix.is_absent() || fits(matrix)));
        let raw = self.raw_layer(ctx, layer);
        let out = self.raw_gradients(layer, out);
        // SAFETY: the shapes were checked above.
        unsafe { self.backward.0.launch(self.backward.1, &[&raw, &from_next, &to_previous, &out]) }
    }

    pub(super) fn raw_layer<'a>(&self, ctx: &GemmContext, layer: &LayerOperands<'a>) -> RawLayer<'a> {
        assert_eq!(layer.checked_width(), self.width);
        RawLayer {
            matrices: [layer.x, layer.z, layer.sigmoids, layer.gate_weights, layer.residual_weights],
            residual_bias: layer.residual_bias.covering(self.width),
            row_index: layer.row_index,
            edges: layer.edges,
            dilation: layer.dilation as u32,
            reversed: ctx.next_direction(),
        }
    }

    pub(super) fn raw_gradients(&self, layer: &LayerOperands, out: LayerGradients) -> RawGradients {
        let fits = |partials: Partials, width| {
            (partials.outputs(), partials.inputs(), partials.splits) == (width, width, self.splits)
        };
        assert!(
            fits(out.gate, 2 * self.width) && fits(out.residual, self.width) && out.moments.segment_rows == TILE_ROWS
        );
        let moments = out.moments.target(layer.x.rows(), out.first_moment..out.first_moment + 2 * self.width);
        RawGradients {
            gate: out.gate.raw,
            residual: out.residual.raw,
            moments,
            moments_pitch: out.moments.channels as u32,
        }
    }
}
