//! Where the WaveNet's matrices lie in the flat buffer, once each layer is padded and its gate interleaved.

use crate::config::WavenetConfig;
use crate::model::Layout;
use crate::model::autoregressive::cuda::linear::dense;
use melwave_cuda::kernels::wavenet::gate_row;
use melwave_cuda::kernels::{WeightMap, padded_width};

#[derive(Clone, Copy)]
pub struct WeightMaps<'a> {
    pub shape: WavenetConfig,
    pub layout: &'a Layout,
}

impl<'a> WeightMaps<'a> {
    /// The padded residual width.
    pub fn width(self) -> usize {
        padded_width(self.shape.residual)
    }

    /// The model file's row for a row of one layer's pre-activations.
    fn preact_row(self, row: usize) -> Option<usize> {
        let (half, channel) = gate_row(row);
        (channel < self.shape.residual).then_some(half * self.shape.residual + channel)
    }

    pub fn gate(self, layer: usize) -> WeightMap<'a> {
        let first = self.layout.get(&format!("layers.{layer}.gate.weight")).offset;
        let residual = self.shape.residual;
        let width = self.width();
        WeightMap::new(2 * width, 2 * width, move |row, input| {
            let tap = input / width;
            let channel = input % width;
            self.preact_row(row).filter(|_| channel < residual).map(|row| first + (row * residual + channel) * 2 + tap)
        })
    }

    /// The weights that take both taps of the pre-activations' gradient to the gradient of x.
    pub fn gate_transposed(self, layer: usize) -> WeightMap<'a> {
        let gate = self.gate(layer);
        let width = self.width();
        WeightMap::new(width, 4 * width, move |channel, input| {
            gate.weight(input % (2 * width), input / (2 * width) * width + channel)
        })
    }

    /// All zeros for the model's last layer, which has none.
    pub fn residual(self, layer: usize) -> WeightMap<'a> {
        if layer + 1 == self.shape.layers {
            return WeightMap::new(self.width(), self.width(), |_, _| None);
        }
        dense(self.layout, &format!("layers.{layer}.res"))
    }

    pub fn projection(self) -> WeightMap<'a> {
        let weight = self.layout.get("cond.proj.weight").offset;
        let bias = self.layout.get("cond.proj.bias").offset;
        let preact = 2 * self.width();
        let cond = self.shape.cond;
        let row = move |output: usize| {
            self.preact_row(output % preact).map(|row| output / preact * 2 * self.shape.residual + row)
        };
        WeightMap::new(self.layout.layers.len() * preact, cond, move |output, input| {
            row(output).filter(|_| input < cond).map(|row| weight + row * cond + input)
        })
        .with_biases(move |output| [row(output).map(|row| bias + row), None])
    }

    pub fn skip(self) -> WeightMap<'a> {
        let row_major = dense(self.layout, "skip");
        let residual = self.shape.residual;
        let width = self.width();
        let outputs = self.shape.skip;
        let bias = self.layout.find("skip.bias").map(|bias| bias.offset);
        WeightMap::new(outputs, self.layout.layers.len() * width, move |output, input| {
            row_major.weight(output, input / width * residual + input % width).filter(|_| input % width < residual)
        })
        .with_biases(move |output| [bias.filter(|_| output < outputs).map(|first| first + output), None])
    }
}
