//! The WaveNet's tensors, padded and reordered as the CUDA generation kernels multiply them.

use anyhow::Result;

use crate::config::WavenetConfig;
use crate::model::autoregressive::cuda_stepper::{PADDING, Tensors, padded, select};
use melwave_cuda::device::Gpu;
use melwave_cuda::kernels::generate::{Dense, Matrix, Shape, StepWeights, WavenetBody};

pub fn arrange(tensors: &Tensors, config: &WavenetConfig, gpu: &Gpu) -> Result<(StepWeights, Dense)> {
    let WavenetConfig { layers, dilation_cycle, residual, cond, .. } = *config;
    let width = padded(residual);
    let skip = padded(config.skip);
    let embedding = tensors.matrix("embed.weight");
    let shape = Shape { body: &WavenetBody, layers, dilation_cycle, width, skip, head: skip, classes: embedding.rows };
    let gate_rows = |first: usize| {
        (0..2 * width).map(move |row| if row / 2 < residual { first + row % 2 * residual + row / 2 } else { PADDING })
    };
    let skips = tensors.matrix("skip.weight");
    let skip_bias = tensors.matrix("skip.bias");
    let mut matrices = Vec::new();
    let mut biases = Vec::new();
    for layer in 0..layers {
        let [gate, res, res_bias] =
            ["gate.weight", "res.weight", "res.bias"].map(|name| tensors.matrix(&format!("layers.{layer}.{name}")));
        let rows: Vec<usize> = gate_rows(0).collect();
        matrices
            .push(Matrix::from_fn(2 * width, 2 * width, |row, at| gate.get(rows[row], at % width * 2 + at / width)));
        matrices.push(Matrix::from_fn(width + skip, width, |row, column| match row.checked_sub(width) {
            None => res.get(row, column),
            Some(row) if column < residual => skips.get(row, layer * residual + column),
            Some(_) => 0.0,
        }));
        biases.extend((0..width).map(|row| res_bias.get(row, 0)));
        biases.extend((0..skip).map(|row| if layer == 0 { skip_bias.get(row, 0) } else { 0.0 }));
    }
    let table = gpu.upload(&Matrix::from_fn(shape.classes, width, |class, at| embedding.get(class, at)).values)?;
    let rows: Vec<usize> = (0..layers).flat_map(|layer| gate_rows(layer * 2 * residual)).collect();
    let projection = select(&tensors.matrix("cond.proj.weight"), &rows, cond);
    let projection = Dense::new(gpu, &projection, &tensors.bias("cond.proj.bias", &rows))?;
    Ok((StepWeights { shape, matrices, biases, table }, projection))
}
