//! Launcher for `dense.cu`.

use anyhow::Result;

use super::Matrix;
use crate::device::{Gpu, GpuBuffer, Launch, Module};

static MODULE: Module = module!("generate/dense");
/// As in `dense.cu`.
const ROWS: usize = 16;
const THREADS: usize = 128;

/// A linear layer in f32.
pub struct Dense {
    transposed: GpuBuffer<f32>,
    bias: GpuBuffer<f32>,
    with_tanh: bool,
}

impl Dense {
    pub fn new(gpu: &Gpu, weights: &Matrix, bias: &[f32]) -> Result<Self> {
        assert_eq!(weights.rows, bias.len());
        let transposed = Matrix::from_fn(weights.columns, weights.rows, |row, column| weights.get(column, row));
        Ok(Self { transposed: gpu.upload(&transposed.values)?, bias: gpu.upload(bias)?, with_tanh: false })
    }

    pub fn with_tanh(self) -> Self {
        Self { with_tanh: true, ..self }
    }

    /// Applies the layer to the inputs that start at every `stride`th value, which may overlap.
    pub fn apply(&self, input: &GpuBuffer<f32>, stride: usize, output: &mut GpuBuffer<f32>) -> Result<()> {
        let outputs = self.bias.len();
        let inputs = self.transposed.len() / self.bias.len();
        let rows = (input.len() + stride).saturating_sub(inputs) / stride;
        output.set_len(rows * outputs)?;
        let launch = Launch { blocks: [rows.div_ceil(ROWS), outputs.div_ceil(THREADS), 1], ..Launch::new(1, THREADS) };
        let [rows, stride, inputs, outputs, with_tanh] =
            [rows, stride, inputs, outputs, self.with_tanh.into()].map(|value| value as i32);
        let [output, input, weights, bias] = [&*output, input, &self.transposed, &self.bias].map(GpuBuffer::ptr);
        let kernel = self.bias.device().kernel(&MODULE, "dense")?;
        // SAFETY: `rows` counts the whole inputs that the buffer holds, and the output was sized for them.
        unsafe {
            kernel.launch(launch, &[&output, &input, &weights, &bias, &rows, &stride, &inputs, &outputs, &with_tanh])
        }
    }
}
