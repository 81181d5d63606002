//! What autoregressive models share on the fused CUDA kernels.

pub mod conditioner;
pub mod head;
pub mod linear;

use anyhow::Result;

use crate::device::Buffer;
use melwave_cuda::kernels::{GemmContext, Matrix, RowMajor};

/// What passes between two groups of layers: row-major matrices of these rows and widths, end to end in one buffer.
#[derive(Clone, Copy)]
pub struct Boundary<const N: usize>(pub [(usize, usize); N]);

impl<const N: usize> Boundary<N> {
    pub fn len(self) -> usize {
        self.0.iter().map(|(rows, width)| rows * width).sum()
    }

    pub fn parts(self, buffer: &Buffer<f32>) -> [RowMajor<'_>; N] {
        let mut first = 0;
        self.0.map(|(rows, width)| {
            let part = RowMajor { buffer: buffer.gpu(), first, rows, width };
            first = part.end();
            part
        })
    }

    pub fn write(self, ctx: &GemmContext, matrices: [Matrix; N], buffer: &mut Buffer<f32>) -> Result<()> {
        buffer.set_len(self.len())?;
        matrices.into_iter().zip(self.parts(buffer)).try_for_each(|(matrix, part)| ctx.export(matrix, part))
    }
}
