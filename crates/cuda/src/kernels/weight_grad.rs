//! The gradient of a layer's weights and bias, launched from `weight_grad.cu`.

use anyhow::Result;

use super::context::BLOCK_THREADS;
use super::matrix::padded_rows;
use super::{GemmContext, Input, Matrix, Partials, WeightMap};
use crate::device::{Argument, GpuBuffer, Launch, Module, Ptr};

static MODULE: Module = module!("weight_grad");

/// `WeightGrad` in `weight_grad.cu`.
#[repr(C)]
struct WeightGrad<'a> {
    output_gradient: Matrix<'a>,
    input: Input<'a>,
    partials: super::weights::RawPartials,
    classes: Ptr<u32>,
    class_count: u32,
    reversed: u32,
    is_concurrent: u32,
}

impl Argument for WeightGrad<'_> {}

impl GemmContext {
    /// The split-K count that keeps every multiprocessor busy on this gradient.
    pub fn weight_grad_splits(&self, source: &WeightMap) -> usize {
        let tiling = self.tiling(source.inputs);
        let tiles = source.outputs.div_ceil(128) * source.inputs.div_ceil(tiling.0);
        let resident = tiling.resident_blocks(&self.gpu);
        // Two waves of blocks, where one would leave more than a twentieth of the card idle.
        let waves = if 20 * (resident % tiles) > resident && 2 * (resident % tiles) >= tiles { 2 } else { 1 };
        (waves * resident / tiles).max(1)
    }

    /// Overwrites `partials` with the splits of `output_gradientᵀ × input`, and of the sum of `output_gradient`'s rows.
    pub fn weight_grad<'a>(
        &self,
        output_gradient: Matrix,
        input: impl Into<Input<'a>>,
        partials: Partials,
    ) -> Result<()> {
        self.launch_weight_grad(output_gradient, (Ptr::NULL, 0), input.into(), partials, false)
    }

    /// The same, concurrently with the previous kernel and with any that that one overlaps. None of them may write the
    /// operands or read the result. It pays after a kernel that leaves most of the card idle.
    pub fn weight_grad_concurrent(&self, output_gradient: Matrix, input: Matrix, partials: Partials) -> Result<()> {
        self.launch_weight_grad(output_gradient, (Ptr::NULL, 0), input.into(), partials, true)
    }

    /// An embedding's gradient: [`Self::weight_grad_concurrent`] with the one-hot rows of `classes` as output gradient.
    pub fn embedding_grad(&self, classes: &GpuBuffer<u32>, input: Matrix, partials: Partials) -> Result<()> {
        assert_eq!(padded_rows(classes.len()), input.rows());
        self.launch_weight_grad(Matrix::ABSENT, (classes.ptr(), classes.len() as u32), input.into(), partials, true)
    }

    fn launch_weight_grad(
        &self,
        output_gradient: Matrix,
        (classes, class_count): (Ptr<u32>, u32),
        input: Input,
        partials: Partials,
        is_concurrent: bool,
    ) -> Result<()> {
        assert!(class_count > 0 || output_gradient.has_shape(input.rows(), partials.outputs()));
        assert_eq!(input.channels(), partials.inputs());
        let tiling = self.tiling(input.channels());
        let uses_tma = tiling.0 == 256 && !is_concurrent && !input.has_tap() && self.is_hopper()?;
        let (kernel, threads) = if uses_tma {
            (self.gpu.kernel(&MODULE, "weight_grad_tma")?, BLOCK_THREADS + 128)
        } else {
            (self.kernel(&MODULE, &format!("weight_grad_{}", tiling.0))?, BLOCK_THREADS)
        };
        let blocks = [input.channels().div_ceil(tiling.0), partials.outputs().div_ceil(128), partials.splits];
        let weight_grad = WeightGrad {
            output_gradient,
            input,
            partials: partials.raw,
            classes,
            class_count,
            reversed: self.next_direction(),
            is_concurrent: is_concurrent.into(),
        };
        // SAFETY: both operands have the same rows and the partials' widths, and the grid's z is the count of splits.
        unsafe { kernel.launch(Launch { threads, ..tiling.launch(&kernel, blocks) }, &[&weight_grad]) }
    }
}
