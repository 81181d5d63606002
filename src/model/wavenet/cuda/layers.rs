//! The stack of gated layers: one fused kernel per layer where the shape has one, and general GEMMs otherwise.

use anyhow::Result;

use super::weight_maps::WeightMaps;
use crate::model::autoregressive::cuda::conditioner::ConditionerWork;
use crate::model::autoregressive::cuda::linear::Gemms;
use melwave_cuda::kernels::wavenet::{LayerKernels, LayerOperands};
use melwave_cuda::kernels::{BiasSlot, Edges, Epilogue, GemmContext, GradientSlot, Matrix, MatrixSlot, WeightPlan};

pub struct LayerSlots {
    pub dilation: usize,
    pub has_residual: bool,
    gate: MatrixSlot,
    residual: MatrixSlot,
    residual_bias: BiasSlot,
    pub gate_gradient: GradientSlot,
    pub residual_gradient: GradientSlot,
    /// The transposed weights, only where the backward reads them.
    pub gate_transposed: Option<MatrixSlot>,
    pub residual_transposed: Option<MatrixSlot>,
}

pub struct Layers {
    pub width: usize,
    pub slots: Vec<LayerSlots>,
    pub kernels: Option<LayerKernels>,
}

/// What a forward pass leaves for the backward pass.
pub struct Activations<'a> {
    /// Each layer's input side by side, and then the stack's output. When only scoring, layers alternate between two.
    pub xs: Matrix<'a>,
    /// A backward without `sigmoids` overwrites them with their gradients.
    pub zs: Matrix<'a>,
    /// Only for kernels that do not recompute the gates.
    pub sigmoids: Matrix<'a>,
    pub conditioning: &'a ConditionerWork,
}

impl Layers {
    pub fn new(plan: &mut WeightPlan, ctx: &GemmContext, maps: WeightMaps, hop: usize) -> Result<Self> {
        let kernels = LayerKernels::find(ctx, maps.width(), hop)?;
        let slots = maps.layout.layers.clone().map(|layer| {
            let gate = maps.gate(layer);
            let residual = maps.residual(layer);
            let splits =
                |source| kernels.as_ref().map_or_else(|| ctx.weight_grad_splits(source), |kernels| kernels.splits);
            let recomputes_gates = kernels.as_ref().is_some_and(LayerKernels::recomputes_gates);
            LayerSlots {
                dilation: maps.shape.dilation(layer),
                has_residual: layer + 1 < maps.shape.layers,
                gate: plan.matrix(&gate),
                residual: plan.matrix(&residual),
                residual_bias: plan.bias(&residual),
                gate_gradient: plan.gradient(&gate, splits(&gate)),
                residual_gradient: plan.gradient(&residual, splits(&residual)),
                gate_transposed: (!recomputes_gates).then(|| plan.matrix(&maps.gate_transposed(layer))),
                residual_transposed: kernels.is_none().then(|| plan.matrix(&residual.transposed())),
            }
        });
        Ok(Self { width: maps.width(), slots: slots.collect(), kernels })
    }

    /// Whether one kernel does a layer's backward from x alone.
    pub fn recomputes_gates(&self) -> bool {
        self.kernels.as_ref().is_some_and(LayerKernels::recomputes_gates)
    }

    pub fn saves_sigmoids(&self) -> bool {
        self.kernels.is_some() && !self.recomputes_gates()
    }

    /// The columns that [`Activations::xs`] needs.
    pub fn x_channels(&self, training: bool) -> usize {
        let saved = self.slots.iter().filter(|slots| slots.has_residual).count() + 1;
        self.width * if training { saved } else { 2 }
    }

    pub fn z_channels(&self) -> usize {
        self.width * self.slots.len()
    }

    /// The columns that [`Activations::sigmoids`] needs.
    pub fn sigmoid_channels(&self, training: bool) -> usize {
        if training && self.saves_sigmoids() { self.z_channels() } else { 0 }
    }

    /// The input of the group's layer `index`.
    pub fn x<'a>(&self, xs: Matrix<'a>, index: usize) -> Matrix<'a> {
        xs.group(index % (xs.channels() / self.width), self.width)
    }

    pub fn output<'a>(&self, xs: Matrix<'a>) -> Matrix<'a> {
        self.x(xs, self.slots.len())
    }

    pub fn layer<'a>(&self, gemms: &'a Gemms, saved: &Activations<'a>, index: usize) -> LayerOperands<'a> {
        let slots = &self.slots[index];
        let preact = 2 * self.width;
        let row_index = &saved.conditioning.row_index;
        LayerOperands {
            x: self.x(saved.xs, index),
            z: saved.zs.group(index, self.width),
            sigmoids: if saved.sigmoids.is_absent() { Matrix::ABSENT } else { saved.sigmoids.group(index, self.width) },
            gate_weights: gemms.weights.matrix(slots.gate),
            residual_weights: gemms.weights.matrix(slots.residual),
            residual_bias: gemms.weights.bias(slots.residual_bias),
            row_index: row_index.view(),
            edges: Edges::new(&saved.conditioning.edges, row_index, index * preact..(index + 1) * preact),
            dilation: slots.dilation,
        }
    }

    pub fn forward(&self, gemms: &Gemms, saved: &Activations) -> Result<()> {
        for (index, slots) in self.slots.iter().enumerate() {
            let layer = self.layer(gemms, saved, index);
            let next_x = slots.has_residual.then(|| self.x(saved.xs, index + 1));
            if let Some(kernels) = &self.kernels {
                kernels.forward(&gemms.ctx, &layer, next_x)?;
                continue;
            }
            gemms.ctx.gate(&layer, None)?;
            if let Some(next_x) = next_x {
                let epilogue =
                    Epilogue { bias: Some(layer.residual_bias), addend: Some(layer.x), ..Epilogue::default() };
                gemms.ctx.gemm(layer.z, layer.residual_weights, epilogue, next_x)?;
            }
        }
        Ok(())
    }
}
