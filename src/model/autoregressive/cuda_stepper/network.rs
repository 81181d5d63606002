//! A model's tensors, padded and reordered as the generation kernels multiply them.

use anyhow::Result;

use crate::architecture::WINDOW;
pub use crate::model::autoregressive::stepper::Tensors;
use melwave_cuda::device::Gpu;
use melwave_cuda::kernels::generate::{Dense, Matrix, Shape, StepWeights, WIDTH_UNIT};

/// A row past the end of every matrix, which reads as zeros.
pub const PADDING: usize = usize::MAX;

/// Appends the head to a model's own layers.
pub fn add_head(tensors: &Tensors, network: &mut StepWeights) {
    let Shape { head, classes, .. } = network.shape;
    let hidden: Vec<usize> = (0..head).collect();
    let of_lane = (classes / 32).max(4);
    let out: Vec<usize> = (0..classes).map(|row| row / 4 % 32 * of_lane + row / 128 * 4 + row % 4).collect();
    for (name, rows) in [("head.hidden", hidden), ("head.out", out)] {
        let weights = tensors.matrix(&format!("{name}.weight"));
        network.matrices.push(select(&weights, &rows, padded(weights.columns)));
        network.biases.extend(tensors.bias(&format!("{name}.bias"), &rows));
    }
}

/// The conditioner's first layer, over consecutive mel columns.
pub fn convolution(tensors: &Tensors, mels: usize, gpu: &Gpu) -> Result<Dense> {
    let stored = tensors.matrix("cond.conv.weight");
    let weights =
        Matrix::from_fn(stored.rows, stored.columns, |row, at| stored.get(row, at % mels * WINDOW + at / mels));
    Ok(Dense::new(gpu, &weights, &tensors.matrix("cond.conv.bias").values)?.with_tanh())
}

pub fn padded(width: usize) -> usize {
    width.next_multiple_of(WIDTH_UNIT)
}

pub fn select(matrix: &Matrix, rows: &[usize], columns: usize) -> Matrix {
    Matrix::from_fn(rows.len(), columns, |row, column| matrix.get(rows[row], column))
}

impl Tensors<'_> {
    /// A tensor as `[first axis, the rest]`. One that the model lacks, such as the last layer's residual, is empty.
    pub fn matrix(&self, name: &str) -> Matrix {
        let found = self.layout.find(name);
        let (rows, values) = found.map_or((0, Vec::new()), |it| (it.shape[0], self.weights[it.range()].to_vec()));
        Matrix { rows, columns: values.len() / rows.max(1), values }
    }

    pub fn bias(&self, name: &str, rows: &[usize]) -> Vec<f32> {
        select(&self.matrix(name), rows, 1).values
    }
}
