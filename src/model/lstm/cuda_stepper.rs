//! The LSTM's tensors, padded and reordered as the CUDA generation kernels multiply them.

use anyhow::Result;

use crate::config::LstmConfig;
use crate::model::autoregressive::cuda_stepper::{PADDING, Tensors, padded, select};
use melwave_cuda::device::Gpu;
use melwave_cuda::kernels::generate::{Dense, LstmBody, Matrix, Shape, StepWeights};

/// The first layer's input is an embedding plus interpolated edges, so its input weights are folded into both.
pub fn arrange(tensors: &Tensors, config: &LstmConfig, gpu: &Gpu) -> Result<(StepWeights, Dense)> {
    let LstmConfig { layers, hidden, embed, cond, .. } = *config;
    let width = padded(hidden);
    let head = padded(config.head);
    let embedding = tensors.matrix("embed.weight");
    let shape = Shape { body: &LstmBody, layers, dilation_cycle: 1, width, skip: 0, head, classes: embedding.rows };
    let gate_and_unit = (0..4 * width).map(|row| (row / 16 % 2 * 2 + row % 2, row / 32 * 8 + row / 2 % 8));
    let rows: Vec<usize> =
        gate_and_unit.map(|(gate, unit)| if unit < hidden { gate * hidden + unit } else { PADDING }).collect();
    let weights = |layer: usize, of: &str| tensors.matrix(&format!("lstm.weight_{of}_l{layer}"));
    let bias = |layer: usize| {
        let [input, own] = ["ih", "hh"].map(|of| tensors.bias(&format!("lstm.bias_{of}_l{layer}"), &rows));
        input.iter().zip(own).map(|(input, own)| input + own).collect::<Vec<f32>>()
    };
    let mut matrices = vec![select(&weights(0, "hh"), &rows, width)];
    for layer in 1..layers {
        let both = [weights(layer, "hh"), weights(layer, "ih")];
        matrices.push(Matrix::from_fn(4 * width, 2 * width, |row, at| both[at / width].get(rows[row], at % width)));
    }
    let biases = (1..layers).flat_map(bias).collect();

    let input_weights = select(&weights(0, "ih"), &rows, embed);
    let multiply = |inputs: &[f32], bias: &[f32]| {
        let mut products = gpu.zeros(0)?;
        Dense::new(gpu, &input_weights, bias)?.apply(&gpu.upload(inputs)?, embed, &mut products)?;
        anyhow::Ok(products)
    };
    let proj = tensors.matrix("cond.proj.weight");
    let proj_bias = tensors.matrix("cond.proj.bias");
    let inputs = Matrix::from_fn(shape.classes, embed, |class, at| embedding.get(class, at) + proj_bias.get(at, 0));
    let table = multiply(&inputs.values, &bias(0))?;
    let no_bias = vec![0.0; 4 * width];
    let folded = multiply(&Matrix::from_fn(cond, embed, |row, at| proj.get(at, row)).values, &no_bias)?;
    let folded = folded.download(0..folded.len())?.wait()?;
    let projection = Matrix::from_fn(4 * width, cond, |row, at| folded[at * 4 * width + row]);
    Ok((StepWeights { shape, matrices, biases, table }, Dense::new(gpu, &projection, &no_bias)?))
}
