//! The gradient of a layer's weights and bias, launched from `outer.cu`.

use anyhow::Result;

use super::engine::BLOCK_THREADS;
use super::matrix::padded_rows;
use super::{Engine, Input, Matrix, Partials, Source};
use crate::device::cuda::{Argument, GpuBuffer, Launch, Module, Ptr};

static MODULE: Module = module!("outer");

/// `Outer` in `outer.cu`.
#[repr(C)]
struct Outer<'a> {
    output_gradient: Matrix<'a>,
    input: Input<'a>,
    partials: super::weights::RawPartials,
    classes: Ptr<u32>,
    class_count: u32,
    backwards: u32,
    is_beside: u32,
}

impl Argument for Outer<'_> {}

impl Engine {
    /// How many parts of this gradient keep every multiprocessor busy.
    pub fn outer_parts(&self, source: &Source) -> usize {
        let tiling = self.tiling(source.inputs);
        let (tiles, resident) =
            (source.outputs.div_ceil(128) * source.inputs.div_ceil(tiling.0), tiling.resident_blocks(&self.gpu));
        // Two waves of blocks, where one would leave more than a twentieth of the card idle.
        let waves = if 20 * (resident % tiles) > resident && 2 * (resident % tiles) >= tiles { 2 } else { 1 };
        (waves * resident / tiles).max(1)
    }

    /// Overwrites `partials` with the parts of `output_gradientᵀ × input`, and of the sum of `output_gradient`'s rows.
    pub fn outer<'a>(&self, output_gradient: Matrix, input: impl Into<Input<'a>>, partials: Partials) -> Result<()> {
        self.launch_outer(output_gradient, (Ptr::NULL, 0), input.into(), partials, false)
    }

    /// The same while the previous kernel still runs, and any that this runs beside in turn. None of those may write
    /// its operands or use its result. It pays behind a kernel that leaves most of the card idle.
    pub fn outer_beside(&self, output_gradient: Matrix, input: Matrix, partials: Partials) -> Result<()> {
        self.launch_outer(output_gradient, (Ptr::NULL, 0), input.into(), partials, true)
    }

    /// [`Self::outer_beside`] with the one-hot rows of `classes` on the left: an embedding's gradient.
    pub fn one_hot_outer(&self, classes: &GpuBuffer<u32>, input: Matrix, partials: Partials) -> Result<()> {
        assert_eq!(padded_rows(classes.len()), input.rows());
        self.launch_outer(Matrix::ABSENT, (classes.ptr(), classes.len() as u32), input.into(), partials, true)
    }

    fn launch_outer(
        &self,
        output_gradient: Matrix,
        (classes, class_count): (Ptr<u32>, u32),
        input: Input,
        partials: Partials,
        is_beside: bool,
    ) -> Result<()> {
        assert!(class_count > 0 || output_gradient.has_shape(input.rows(), partials.outputs()));
        assert_eq!(input.channels(), partials.inputs());
        let tiling = self.tiling(input.channels());
        let is_supplied = tiling.0 == 256 && !is_beside && !input.has_tap() && self.is_hopper()?;
        let (kernel, threads) = if is_supplied {
            (self.gpu.kernel(&MODULE, "supplied_outer")?, BLOCK_THREADS + 128)
        } else {
            (self.kernel(&MODULE, &format!("outer_{}", tiling.0))?, BLOCK_THREADS)
        };
        let blocks = [input.channels().div_ceil(tiling.0), partials.outputs().div_ceil(128), partials.parts];
        let outer = Outer {
            output_gradient,
            input,
            partials: partials.raw,
            classes,
            class_count,
            backwards: self.next_direction(),
            is_beside: is_beside.into(),
        };
        // SAFETY: both sides have the same rows and the partials' widths, and there is a layer of blocks for each part.
        unsafe { kernel.launch(Launch { threads, ..tiling.launch(&kernel, blocks) }, &[&outer]) }
    }
}
