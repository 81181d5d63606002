//! From mel columns to one vector for each frame edge.

use anyhow::Result;

use super::linear::{Gemms, Linear};
use crate::architecture::WINDOW;
use crate::model::autoregressive::Extent;
use crate::model::{Features, Layout, Spec};
use melwave_cuda::device::GpuBuffer;
use melwave_cuda::kernels::{
    Activation, BiasSlot, Epilogue, GemmContext, GradientSlot, Matrix, MatrixBuffer, MatrixSlot, Moments, RowIndex,
    RowMajor, WeightMap, WeightPlan, padded_rows,
};

/// A batch has few edges, so further splits would mostly be empty.
const MAX_SPLITS: usize = 10;

/// `cond.conv`, as a GEMM over each edge's window of columns.
struct Convolution {
    statistics: GpuBuffer<f32>,
    inputs: usize,
    matrix: MatrixSlot,
    bias: BiasSlot,
    gradient: GradientSlot,
}

impl Convolution {
    fn new(plan: &mut WeightPlan, ctx: &GemmContext, spec: &Spec, layout: &Layout) -> Result<Self> {
        let weight = layout.get("cond.conv.weight").offset;
        let bias = layout.get("cond.conv.bias").offset;
        let width = spec.model.cond();
        let mels = spec.mel.mels;
        let source = WeightMap::new(width, WINDOW * mels, |output, input| {
            (output < width && input < WINDOW * mels)
                .then(|| weight + (output * mels + input % mels) * WINDOW + input / mels)
        })
        .with_biases(|output| [(output < width).then_some(bias + output), None]);
        Ok(Self {
            statistics: ctx.gpu.upload(&[spec.mel_mean.as_slice(), &spec.mel_std].concat())?,
            inputs: source.inputs,
            matrix: plan.matrix(&source),
            bias: plan.bias(&source),
            gradient: plan.gradient(&source, ctx.weight_grad_splits(&source).min(MAX_SPLITS)),
        })
    }
}

pub struct Conditioner {
    width: usize,
    /// Only in the first group; the others are handed its output.
    convolution: Option<Convolution>,
    projection: Linear,
}

pub struct ConditionerWork {
    pub row_index: RowIndex,
    windows: MatrixBuffer,
    pub hidden: MatrixBuffer,
    /// Row-major `[padded edges, outputs]`.
    pub edges: GpuBuffer<f32>,
    edges_gradient: MatrixBuffer,
    hidden_gradient: MatrixBuffer,
}

impl ConditionerWork {
    pub fn new(ctx: &GemmContext, hop: usize) -> Result<Self> {
        Ok(Self {
            row_index: RowIndex::new(&ctx.gpu, hop, WINDOW)?,
            windows: ctx.matrix_buffer()?,
            hidden: ctx.matrix_buffer()?,
            edges: ctx.gpu.zeros(0)?,
            edges_gradient: ctx.matrix_buffer()?,
            hidden_gradient: ctx.matrix_buffer()?,
        })
    }
}

impl Conditioner {
    /// `projection` is `cond.proj`, with its outputs in the order that the model's kernels want.
    pub fn new(
        plan: &mut WeightPlan,
        ctx: &GemmContext,
        spec: &Spec,
        layout: &Layout,
        projection: &WeightMap,
    ) -> Result<Self> {
        Ok(Self {
            width: spec.model.cond(),
            convolution: layout.is_first.then(|| Convolution::new(plan, ctx, spec, layout)).transpose()?,
            projection: Linear::with_splits(plan, projection, ctx.weight_grad_splits(projection).min(MAX_SPLITS)),
        })
    }

    /// Fills the row index, the hidden layer and the edges. A group after the first is `given` the hidden layer.
    pub fn forward(
        &self,
        gemms: &Gemms,
        work: &mut ConditionerWork,
        features: &Features,
        given: Option<RowMajor>,
    ) -> Result<()> {
        let Gemms { ctx, weights } = gemms;
        work.row_index.update(features.items.iter().map(|item| item.frames).collect())?;
        let hidden = work.hidden.reshape(features.edges(), self.width)?;
        if let Some(convolution) = &self.convolution {
            let windows = work.windows.reshape(features.edges(), convolution.inputs)?;
            ctx.mel_windows(&work.row_index, features.mel.gpu(), &convolution.statistics, windows)?;
            let epilogue =
                Epilogue { bias: Some(weights.bias(convolution.bias)), addend: None, activation: Activation::Tanh };
            ctx.gemm(windows, weights.matrix(convolution.matrix), epilogue, hidden)?;
        } else if let Some(given) = given {
            ctx.import(given, hidden)?;
        }
        let Linear { outputs, matrix, bias, .. } = self.projection;
        let epilogue = Epilogue { bias: Some(weights.bias(bias)), ..Epilogue::default() };
        ctx.gemm_row_major(hidden, weights.matrix(matrix), epilogue, outputs, &mut work.edges)
    }

    /// Returns the hidden layer's gradient: this group's plus `from_later`, that of the later groups. The conditioner's
    /// kernels leave most of the card idle, so `concurrently` may launch others that overlap them.
    pub fn backward<'a>(
        &self,
        gemms: &Gemms,
        work: &'a mut ConditionerWork,
        moments: &Moments,
        from_later: Option<RowMajor>,
        concurrently: impl FnOnce() -> Result<()>,
    ) -> Result<Matrix<'a>> {
        let edges = work.row_index.edges();
        let hidden = work.hidden.view();
        let edges_gradient = work.edges_gradient.reshape(edges, self.projection.outputs)?;
        gemms.ctx.edge_gradient(&work.row_index, moments, edges_gradient)?;
        let gradient = work.hidden_gradient.reshape(edges, self.width)?;
        let addend =
            from_later.map(|row_major| gemms.ctx.import(row_major, gradient).map(|()| gradient)).transpose()?;
        let activation = if self.convolution.is_some() { Activation::TanhGradient(hidden) } else { Activation::None };
        let epilogue = Epilogue { bias: None, addend, activation };
        gemms.ctx.gemm(edges_gradient, gemms.weights.matrix(self.projection.transposed), epilogue, gradient)?;
        concurrently()?;
        gemms.ctx.weight_grad_concurrent(edges_gradient, hidden, gemms.weights.partials(self.projection.gradient))?;
        if let Some(convolution) = &self.convolution {
            gemms.ctx.weight_grad(gradient, work.windows.view(), gemms.weights.partials(convolution.gradient))?;
        }
        Ok(gradient)
    }

    /// Of one [`ConditionerWork`].
    pub fn bytes(&self, ctx: &GemmContext, extent: Extent) -> usize {
        let windows = self.convolution.as_ref().map_or(0, |it| it.inputs);
        let outputs = self.projection.outputs;
        let matrices = [windows, self.width, extent.if_training(self.width), extent.if_training(outputs)];
        // The row index has five words for each edge.
        let words = padded_rows(extent.edges) * (outputs + 5) + 2 * padded_rows(1);
        4 * words + matrices.map(|channels| ctx.matrix_bytes(extent.edges, channels)).iter().sum::<usize>()
    }
}
