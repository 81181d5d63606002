//! Whole layers in one kernel, launched from `forward.cu` and `backward.cu`.

use anyhow::Result;

use crate::device::cuda::{Argument, Kernel, Launch, Module, Ptr};
use crate::kernels::Precision;
use crate::kernels::cuda::engine::BLOCK_THREADS;
use crate::kernels::cuda::timetable::Timeline;
use crate::kernels::cuda::weights::RawPartials;
use crate::kernels::cuda::{Bias, Edges, Engine, Input, Matrix, Moments, Partials};

static FORWARD: Module = module!("wavenet/forward");
static BACKWARD: Module = module!("wavenet/backward");

/// The rows that one warpgroup takes at a time. They must lie in one frame.
pub const PIECE_ROWS: usize = 64;

/// One layer's operands.
pub struct Layer<'a> {
    pub x: Matrix<'a>,
    /// Going back, it holds the gradient that z gets from the skip connections.
    pub z: Matrix<'a>,
    /// Rows in the order of [`gate_row`](super::gate_row); columns for the earlier tap, then the current one.
    pub gate_weights: Matrix<'a>,
    pub residual_weights: Matrix<'a>,
    pub residual_bias: Bias<'a>,
    pub time: Timeline<'a>,
    pub edges: Edges<'a>,
    pub dilation: usize,
}

/// `Layer` in `layer.cuh`.
#[repr(C)]
struct RawLayer<'a> {
    matrices: [Matrix<'a>; 4],
    residual_bias: Ptr<f32>,
    time: Timeline<'a>,
    edges: Edges<'a>,
    dilation: u32,
    backwards: u32,
}

impl<'a> Layer<'a> {
    pub fn taps(&self) -> Input<'a> {
        self.x.with_tap(self.time, -(self.dilation as isize))
    }

    /// The residual width, once all operands are seen to agree on it.
    pub(super) fn checked_width(&self) -> usize {
        let (rows, width) = (self.x.rows(), self.x.channels());
        assert!(self.z.has_shape(rows, width) && self.time.covers(rows) && self.edges.channels as usize == 2 * width);
        assert!(self.gate_weights.channels() == 2 * width && self.gate_weights.rows() >= 2 * width);
        assert!(self.residual_weights.channels() == width && self.residual_weights.rows() >= width);
        width
    }
}

/// The gradient of x at row `t` is `now[t] + earlier[t + shift]`. A matrix without columns counts as zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SplitGradient<'a> {
    pub now: Matrix<'a>,
    pub earlier: Matrix<'a>,
    pub shift: u32,
}

/// Where a layer's backward kernel leaves the gradients of its weights and its conditioning.
pub struct LayerGradients<'a> {
    pub gate: Partials<'a>,
    pub residual: Partials<'a>,
    pub moments: &'a Moments,
    pub first_moment: usize,
}

/// `LayerGradients` in `backward.cu`.
#[repr(C)]
struct RawGradients {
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
    backward: (Kernel, Launch),
    /// In how many parts the backward kernel writes each weight gradient.
    pub parts: usize,
}

impl LayerKernels {
    /// `None` if there are none for this precision, width and hop, or the card's shared memory is too small for them.
    pub fn find(engine: &Engine, width: usize, hop: usize) -> Result<Option<Self>> {
        let (gpu, processors) = (&engine.gpu, engine.gpu.multiprocessors());
        // The byte counts follow what the kernels take from `SharedMemory`.
        let weight_bytes = 10 * width * width;
        let narrow_bytes = weight_bytes + 2048 + 2 * (1280 + 32) * width + 256 * width;
        let (groups, backward_name, backward_bytes, blocks, parts) = match width {
            32 => (6, "layer_backward_32", narrow_bytes, 2 * processors, 2 * processors),
            64 => (4, "layer_backward_64", narrow_bytes, processors, processors),
            128 => (2, "gate_backward_128", 216_064, processors / 2 * 2, processors / 2),
            _ => return Ok(None),
        };
        let forward_bytes = weight_bytes + groups * 256 * width;
        let fits = forward_bytes.max(backward_bytes) <= gpu.shared_memory_limit() && parts > 0;
        if engine.precision != Precision::Bf16 || !hop.is_multiple_of(PIECE_ROWS) || !fits {
            return Ok(None);
        }
        let launch =
            |blocks, threads, shared_bytes| Launch { shared_bytes, early: true, ..Launch::new(blocks, threads) };
        Ok(Some(Self {
            width,
            forward: (
                gpu.kernel(&FORWARD, &format!("layer_forward_{width}"))?,
                launch(processors, groups * 128, forward_bytes),
            ),
            backward: (gpu.kernel(&BACKWARD, backward_name)?, launch(blocks, BLOCK_THREADS, backward_bytes)),
            parts,
        }))
    }

    /// Whether [`backward`](Self::backward) applies, rather than [`backward_to_sums`](Self::backward_to_sums).
    pub fn reaches_x(&self) -> bool {
        self.width <= 64
    }

    /// Writes `layer.z` and `next_x`. At least one other kernel must have run since the weights were loaded.
    pub fn forward(&self, engine: &Engine, layer: &Layer, next_x: Option<Matrix>) -> Result<()> {
        let (raw, next_x) = (self.raw_layer(engine, layer), next_x.unwrap_or(Matrix::ABSENT));
        assert!(next_x.is_absent() || next_x.has_shape(layer.x.rows(), self.width));
        // SAFETY: the shapes were checked above.
        unsafe { self.forward.0.launch(self.forward.1, &[&raw, &next_x]) }
    }

    /// From the gradient of the next layer's x to that of this layer's, whose shift is the dilation.
    pub fn backward(
        &self,
        engine: &Engine,
        layer: &Layer,
        from_next: SplitGradient,
        to_previous: SplitGradient,
        out: LayerGradients,
    ) -> Result<()> {
        let fits = |matrix: Matrix| matrix.has_shape(layer.x.rows(), self.width);
        assert!(self.reaches_x() && fits(to_previous.now) && fits(to_previous.earlier));
        assert!([from_next.now, from_next.earlier].into_iter().all(|matrix| matrix.is_absent() || fits(matrix)));
        let (raw, out) = (self.raw_layer(engine, layer), self.raw_gradients(layer, out));
        // SAFETY: the shapes were checked above.
        unsafe { self.backward.0.launch(self.backward.1, &[&raw, &from_next, &to_previous, &out]) }
    }

    /// From the gradient of the next layer's x to that of this layer's sums.
    pub fn backward_to_sums(
        &self,
        engine: &Engine,
        layer: &Layer,
        from_next: Matrix,
        sums_gradient: Matrix,
        out: LayerGradients,
    ) -> Result<()> {
        assert!(!self.reaches_x() && sums_gradient.has_shape(layer.x.rows(), 2 * self.width));
        assert!(from_next.is_absent() || from_next.has_shape(layer.x.rows(), self.width));
        let (raw, out) = (self.raw_layer(engine, layer), self.raw_gradients(layer, out));
        // SAFETY: the shapes were checked above.
        unsafe { self.backward.0.launch(self.backward.1, &[&raw, &from_next, &sums_gradient, &out]) }
    }

    fn raw_layer<'a>(&self, engine: &Engine, layer: &Layer<'a>) -> RawLayer<'a> {
        assert_eq!(layer.checked_width(), self.width);
        RawLayer {
            matrices: [layer.x, layer.z, layer.gate_weights, layer.residual_weights],
            residual_bias: layer.residual_bias.covering(self.width),
            time: layer.time,
            edges: layer.edges,
            dilation: layer.dilation as u32,
            backwards: engine.next_direction(),
        }
    }

    fn raw_gradients(&self, layer: &Layer, out: LayerGradients) -> RawGradients {
        let fits = |partials: Partials, width| {
            (partials.outputs(), partials.inputs(), partials.parts) == (width, width, self.parts)
        };
        assert!(
            fits(out.gate, 2 * self.width) && fits(out.residual, self.width) && out.moments.piece_rows == PIECE_ROWS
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
