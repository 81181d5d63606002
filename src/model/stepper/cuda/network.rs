//! A model's tensors, padded and reordered as the generation kernels multiply them.

use anyhow::Result;

use crate::config::{LstmConfig, ModelConfig, WavenetConfig};
use crate::device::cuda::Gpu;
use crate::features::WINDOW;
use crate::kernels::cuda::generate::{Dense, Kind, Matrix, Network, Shape, WIDTH_UNIT};
use crate::model::{Layout, Model};

/// A row past the end of every matrix, which reads as zeros.
const PADDING: usize = usize::MAX;

/// The network, and the layer that makes its frame edges from the conditioner's hidden layer.
pub fn arrange(model: &Model, gpu: &Gpu) -> Result<(Network, Dense)> {
    let tensors = Tensors::of(model);
    let (mut network, projection) = match &model.spec.model {
        ModelConfig::Wavenet(config) => wavenet(&tensors, config, gpu)?,
        ModelConfig::Lstm(config) => lstm(&tensors, config, gpu)?,
    };
    let Shape { head, classes, .. } = network.shape;
    let hidden: Vec<usize> = (0..head).collect();
    let of_lane = (classes / 32).max(4);
    let out: Vec<usize> = (0..classes).map(|row| row / 4 % 32 * of_lane + row / 128 * 4 + row % 4).collect();
    for (name, rows) in [("head.hidden", hidden), ("head.out", out)] {
        let weights = tensors.matrix(&format!("{name}.weight"));
        network.matrices.push(select(&weights, &rows, padded(weights.columns)));
        network.biases.extend(tensors.bias(&format!("{name}.bias"), &rows));
    }
    Ok((network, projection))
}

/// The conditioner's first layer, over consecutive mel columns.
pub fn convolution(model: &Model, gpu: &Gpu) -> Result<Dense> {
    let (tensors, mels) = (Tensors::of(model), model.spec.mel.mels);
    let stored = tensors.matrix("cond.conv.weight");
    let weights =
        Matrix::from_fn(stored.rows, stored.columns, |row, at| stored.get(row, at % mels * WINDOW + at / mels));
    Ok(Dense::new(gpu, &weights, &tensors.matrix("cond.conv.bias").values)?.with_tanh())
}

fn wavenet(tensors: &Tensors, config: &WavenetConfig, gpu: &Gpu) -> Result<(Network, Dense)> {
    let WavenetConfig { layers, dilation_cycle, residual, cond, .. } = *config;
    let (width, skip, embedding) = (padded(residual), padded(config.skip), tensors.matrix("embed.weight"));
    let shape = Shape { kind: Kind::Wavenet, layers, dilation_cycle, width, skip, head: skip, classes: embedding.rows };
    let gate_rows = |first: usize| {
        (0..2 * width).map(move |row| if row / 2 < residual { first + row % 2 * residual + row / 2 } else { PADDING })
    };
    let (skips, skip_bias) = (tensors.matrix("skip.weight"), tensors.matrix("skip.bias"));
    let (mut matrices, mut biases) = (Vec::new(), Vec::new());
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
    Ok((Network { shape, matrices, biases, table }, projection))
}

/// The first layer's input is a class's embedding plus a blend of two edges, so its product is taken of those instead.
fn lstm(tensors: &Tensors, config: &LstmConfig, gpu: &Gpu) -> Result<(Network, Dense)> {
    let LstmConfig { layers, hidden, embed, cond, .. } = *config;
    let (width, head, embedding) = (padded(hidden), padded(config.head), tensors.matrix("embed.weight"));
    let shape = Shape { kind: Kind::Lstm, layers, dilation_cycle: 1, width, skip: 0, head, classes: embedding.rows };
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
    let (proj, proj_bias) = (tensors.matrix("cond.proj.weight"), tensors.matrix("cond.proj.bias"));
    let inputs = Matrix::from_fn(shape.classes, embed, |class, at| embedding.get(class, at) + proj_bias.get(at, 0));
    let table = multiply(&inputs.values, &bias(0))?;
    let no_bias = vec![0.0; 4 * width];
    let folded = multiply(&Matrix::from_fn(cond, embed, |row, at| proj.get(at, row)).values, &no_bias)?;
    let folded = folded.download(0..folded.len())?.wait()?;
    let projection = Matrix::from_fn(4 * width, cond, |row, at| folded[at * 4 * width + row]);
    Ok((Network { shape, matrices, biases, table }, Dense::new(gpu, &projection, &no_bias)?))
}

fn padded(width: usize) -> usize {
    width.next_multiple_of(WIDTH_UNIT)
}

fn select(matrix: &Matrix, rows: &[usize], columns: usize) -> Matrix {
    Matrix::from_fn(rows.len(), columns, |row, column| matrix.get(rows[row], column))
}

struct Tensors<'a> {
    layout: Layout,
    weights: &'a [f32],
}

impl<'a> Tensors<'a> {
    fn of(model: &'a Model) -> Self {
        Self { layout: Layout::whole(&model.spec), weights: &model.weights }
    }

    /// A tensor's first axis against the others. One that the model lacks, as the last layer's residual, is empty.
    fn matrix(&self, name: &str) -> Matrix {
        let found = self.layout.find(name);
        let (rows, values) = found.map_or((0, Vec::new()), |it| (it.shape[0], self.weights[it.range()].to_vec()));
        Matrix { rows, columns: values.len() / rows.max(1), values }
    }

    fn bias(&self, name: &str, rows: &[usize]) -> Vec<f32> {
        select(&self.matrix(name), rows, 1).values
    }
}
