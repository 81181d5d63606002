//! A matrix and its bias, in all the forms that a forward and a backward pass need.

use anyhow::Result;

use crate::model::{Features, Layout};
use melwave_cuda::kernels::{
    Activation, BiasSlot, Epilogue, GemmContext, GradientSlot, Matrix, MatrixSlot, WeightMap, WeightPlan, Weights,
};

/// The tensor `name.weight`, and `name.bias` if the layout has it, as they are.
pub fn dense(layout: &Layout, name: &str) -> WeightMap<'static> {
    let weight = layout.get(&format!("{name}.weight"));
    let bias = layout.find(&format!("{name}.bias")).map(|bias| bias.offset);
    let first = weight.offset;
    let outputs = weight.shape[0];
    let inputs = weight.shape[1];
    WeightMap::new(outputs, inputs, move |output, input| {
        (output < outputs && input < inputs).then(|| first + output * inputs + input)
    })
    .with_biases(move |output| [bias.filter(|_| output < outputs).map(|first| first + output), None])
}

/// A group's GEMM context together with its packed weights.
pub struct Gemms {
    pub ctx: GemmContext,
    pub weights: Weights,
}

pub struct Linear {
    pub outputs: usize,
    pub matrix: MatrixSlot,
    pub transposed: MatrixSlot,
    pub bias: BiasSlot,
    pub gradient: GradientSlot,
}

impl Linear {
    pub fn new(plan: &mut WeightPlan, ctx: &GemmContext, source: &WeightMap) -> Self {
        Self::with_splits(plan, source, ctx.weight_grad_splits(source))
    }

    pub fn with_splits(plan: &mut WeightPlan, source: &WeightMap, splits: usize) -> Self {
        Self {
            outputs: source.outputs,
            matrix: plan.matrix(source),
            transposed: plan.matrix(&source.transposed()),
            bias: plan.bias(source),
            gradient: plan.gradient(source, splits),
        }
    }

    /// `out = activation(input × weightsᵀ + bias + addend)`.
    pub fn forward(
        &self,
        gemms: &Gemms,
        input: Matrix,
        addend: Option<Matrix>,
        activation: Activation,
        out: Matrix,
    ) -> Result<()> {
        let epilogue = Epilogue { bias: Some(gemms.weights.bias(self.bias)), addend, activation };
        gemms.ctx.gemm(input, gemms.weights.matrix(self.matrix), epilogue, out)
    }

    /// Writes the weights' gradient, and then the input's to `out`, which may therefore be the input itself.
    pub fn backward(
        &self,
        gemms: &Gemms,
        input: Matrix,
        output_gradient: Matrix,
        epilogue: Epilogue,
        out: Matrix,
    ) -> Result<()> {
        gemms.ctx.weight_grad(output_gradient, input, gemms.weights.partials(self.gradient))?;
        gemms.ctx.gemm(output_gradient, gemms.weights.matrix(self.transposed), epilogue, out)
    }
}

/// `embed.weight`, as a table whose rows are gathered in place of a one-hot GEMM.
pub struct Embedding {
    pub table: MatrixSlot,
    gradient: GradientSlot,
}

impl Embedding {
    pub fn new(plan: &mut WeightPlan, ctx: &GemmContext, layout: &Layout) -> Self {
        let source = dense(layout, "embed");
        // Leaves a tenth of the card to the conditioner's kernels, which run concurrently.
        let splits = (ctx.weight_grad_splits(&source) * 9).div_ceil(10);
        Self { table: plan.matrix(&source), gradient: plan.gradient(&source, splits) }
    }

    /// Writes the table's gradient, concurrently with the previous kernel.
    pub fn backward(&self, gemms: &Gemms, features: &Features, output_gradient: Matrix) -> Result<()> {
        gemms.ctx.embedding_grad(features.previous.gpu(), output_gradient, gemms.weights.partials(self.gradient))
    }
}
