//! `out = activation(input × weightsᵀ + bias + addend)`, launched from `product.cu`.

use anyhow::Result;

use super::engine::Tiling;
use super::matrix::BLOCK_ROWS;
use super::{Bias, Engine, Input, Matrix};
use crate::device::cuda::{Argument, GpuBuffer, Kernel, Launch, Module, Ptr};

static MODULE: Module = module!("product");
/// Up to here narrow tiles are quicker, because there are more of them to share among the multiprocessors.
const FEW_ROWS: usize = 1024;
/// Up to here storing a tile takes as long as its sums, so a multiprocessor should do both at once.
const SHORT_SUM: usize = 256;

/// Which sums of a product were positive, one bit each.
pub struct Signs(GpuBuffer<u32>);

impl Signs {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self(engine.gpu.zeros(0)?))
    }

    fn words(rows: usize, channels: usize) -> usize {
        rows * channels.next_multiple_of(256) / 32
    }
}

#[derive(Default)]
pub enum Activation<'a> {
    #[default]
    None,
    Relu(&'a mut Signs),
    /// Needs the signs that `Relu` kept for a result of the same shape.
    ReluGradient(&'a Signs),
    Tanh,
    /// Needs the result of `Tanh`.
    TanhGradient(Matrix<'a>),
}

/// What happens to a product's sums before they are stored.
#[derive(Default)]
pub struct Finish<'a> {
    pub bias: Option<Bias<'a>>,
    /// May be the output itself.
    pub addend: Option<Matrix<'a>>,
    pub activation: Activation<'a>,
}

/// `Product` in `product.cuh`.
#[repr(C)]
pub(super) struct Product<'a> {
    input: Input<'a>,
    weights: Matrix<'a>,
    output_planes: u32,
    backwards: u32,
}

/// `Finish` in `product.cu`.
#[repr(C)]
struct RawFinish<'a> {
    bias: Ptr<f32>,
    addend: Matrix<'a>,
    tanh_output: Matrix<'a>,
    out: Matrix<'a>,
    plain_out: Ptr<f32>,
    signs: Ptr<u32>,
    activation: u32,
    plain_width: u32,
}

impl Argument for Product<'_> {}
impl Argument for RawFinish<'_> {}

impl Engine {
    /// `out` must not be the input.
    pub fn product<'a>(&self, input: impl Into<Input<'a>>, weights: Matrix, finish: Finish, out: Matrix) -> Result<()> {
        let input = input.into();
        assert_eq!(out.rows(), input.rows());
        self.finish_product(input, weights, finish, out.channels(), (out, Ptr::NULL))
    }

    /// The same with a row-major f32 result, `[padded rows, outputs]`.
    pub fn plain_product(
        &self,
        input: Matrix,
        weights: Matrix,
        finish: Finish,
        outputs: usize,
        out: &mut GpuBuffer<f32>,
    ) -> Result<()> {
        out.set_len(input.rows() * outputs)?;
        self.finish_product(input.into(), weights, finish, outputs, (Matrix::ABSENT, out.ptr()))
    }

    fn finish_product(
        &self,
        input: Input,
        weights: Matrix,
        finish: Finish,
        outputs: usize,
        (out, plain_out): (Matrix, Ptr<f32>),
    ) -> Result<()> {
        let rows = input.rows();
        let has_tanh = matches!(finish.activation, Activation::Tanh | Activation::TanhGradient(_));
        let (activation, signs, tanh_output) = match finish.activation {
            Activation::None => (0, Ptr::NULL, Matrix::ABSENT),
            Activation::Relu(signs) => {
                signs.0.set_len(Signs::words(rows, outputs))?;
                (1, signs.0.ptr(), Matrix::ABSENT)
            }
            Activation::ReluGradient(signs) => {
                assert_eq!(signs.0.len(), Signs::words(rows, outputs));
                (2, signs.0.ptr(), Matrix::ABSENT)
            }
            Activation::Tanh => (3, Ptr::NULL, Matrix::ABSENT),
            Activation::TanhGradient(output) => (4, Ptr::NULL, output),
        };
        let addend = finish.addend.unwrap_or(Matrix::ABSENT);
        assert!([addend, tanh_output].iter().all(|matrix| matrix.is_absent() || matrix.has_shape(rows, outputs)));
        let bias = finish.bias.map_or(Ptr::NULL, |bias| bias.covering(outputs));
        let finish =
            RawFinish { bias, addend, tanh_output, out, plain_out, signs, activation, plain_width: outputs as u32 };
        let tiling = match self.tiling(outputs) {
            _ if has_tanh || rows <= FEW_ROWS => Tiling::NARROW,
            Tiling(256) if addend.is_absent() && !out.is_absent() && self.suits_short_product(input, outputs)? => {
                let (launch, product) = self.plan_short_product(input, weights, outputs);
                // SAFETY: as below.
                return unsafe { self.gpu.kernel(&MODULE, "short_product")?.launch(launch, &[&product, &finish]) };
            }
            Tiling(256) if input.channels() <= SHORT_SUM => Tiling(128),
            tiling => tiling,
        };
        let kernel = self.kernel(&MODULE, &format!("product_{}", tiling.0))?;
        let (launch, product) = self.plan_product(&kernel, tiling, input, weights, outputs);
        // SAFETY: every operand's shape was checked against `rows` and `outputs`.
        unsafe { kernel.launch(launch, &[&product, &finish]) }
    }

    /// The grid and first argument of any kernel built on `run_product`.
    pub(super) fn plan_product<'a>(
        &self,
        kernel: &Kernel,
        tiling: Tiling,
        input: Input<'a>,
        weights: Matrix<'a>,
        outputs: usize,
    ) -> (Launch, Product<'a>) {
        let (across, resident) = (outputs.div_ceil(tiling.0), tiling.resident_blocks(&self.gpu));
        // In a grid of whole rows of tiles each block keeps to one slice of the weights.
        let blocks = if resident >= 8 * across { resident / across * across } else { resident };
        let launch = tiling.launch(kernel, [blocks.min(across * input.rows() / BLOCK_ROWS), 1, 1]);
        (launch, self.operands(input, weights, outputs))
    }

    /// Whether `run_short_product` can take this input, in a grid that leaves little of the card idle.
    pub(super) fn suits_short_product(&self, input: Input, outputs: usize) -> Result<bool> {
        let is_short = !input.has_tap() && input.channels() <= SHORT_SUM && input.channels().is_multiple_of(64);
        Ok(is_short && 8 * outputs.div_ceil(256) <= self.gpu.multiprocessors() && self.is_hopper()?)
    }

    /// The grid and first argument of any kernel built on `run_short_product`.
    pub(super) fn plan_short_product<'a>(
        &self,
        input: Input<'a>,
        weights: Matrix<'a>,
        outputs: usize,
    ) -> (Launch, Product<'a>) {
        let across = outputs.div_ceil(256);
        let blocks = (self.gpu.multiprocessors() / across).min(input.rows() / 64) * across;
        let shared_bytes = (256 + 3 * 64) * SHORT_SUM * 2;
        (Launch { shared_bytes, early: true, ..Launch::new(blocks, 3 * 128) }, self.operands(input, weights, outputs))
    }

    fn operands<'a>(&self, input: Input<'a>, weights: Matrix<'a>, outputs: usize) -> Product<'a> {
        assert!(weights.channels() == input.channels() && weights.rows() >= outputs && outputs.is_multiple_of(32));
        Product { input, weights, output_planes: (outputs / 8) as u32, backwards: self.next_direction() }
    }

    /// Whether the driver chose the sm_90a code, which has kernels that the sm_80 code lacks.
    pub fn is_hopper(&self) -> Result<bool> {
        Ok(self.kernel(&MODULE, "product_64")?.is_hopper())
    }
}
