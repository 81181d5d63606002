//! Where each named tensor lies in the flat buffers of weights, gradients and optimizer state.

use std::ops::Range;

use super::Spec;
use crate::config::{LstmConfig, ModelConfig, WavenetConfig};
use crate::features::WINDOW;

/// One tensor, row-major, with the name and shape that the model file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
    pub offset: usize,
    /// When this is a slice of the file's tensor: the axis that was cut, and where the slice starts on it.
    cut: (usize, usize),
}

impl Parameter {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len()
    }
}

/// The parameters of a contiguous group of layers.
///
/// The first group also has `cond.conv` and `embed`, and the last the head and `skip.bias`. A WaveNet group has its
/// own rows of `cond.proj` and its own columns of `skip.weight`; an LSTM's `cond.proj` is in the first group.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub layers: Range<usize>,
    pub is_first: bool,
    pub is_last: bool,
    pub parameters: Vec<Parameter>,
}

impl Layout {
    pub fn whole(spec: &Spec) -> Self {
        Self::part(spec, 0..spec.model.layers())
    }

    pub fn part(spec: &Spec, layers: Range<usize>) -> Self {
        let (is_first, is_last) = (layers.start == 0, layers.end == spec.model.layers());
        let mut layout = Self { layers, is_first, is_last, parameters: Vec::new() };
        if is_first {
            layout.push("cond.conv.weight", &[spec.model.cond(), spec.mel.mels, WINDOW]);
            layout.push("cond.conv.bias", &[spec.model.cond()]);
        }
        let classes = spec.audio.classes();
        let (head_inputs, head_width) = match &spec.model {
            ModelConfig::Wavenet(shape) => {
                layout.push_wavenet(shape, classes);
                (shape.skip, shape.skip)
            }
            ModelConfig::Lstm(shape) => {
                layout.push_lstm(shape, classes);
                (shape.hidden, shape.head)
            }
        };
        if is_last {
            layout.push_linear("head.hidden", head_width, head_inputs);
            layout.push_linear("head.out", classes, head_width);
        }
        layout
    }

    fn push_wavenet(&mut self, shape: &WavenetConfig, classes: usize) {
        let (residual, first, count) = (shape.residual, self.layers.start, self.layers.len());
        self.push_cut("cond.proj.weight", &[count * 2 * residual, shape.cond], (0, first * 2 * residual));
        self.push_cut("cond.proj.bias", &[count * 2 * residual], (0, first * 2 * residual));
        if self.is_first {
            self.push("embed.weight", &[classes, residual]);
        }
        for layer in self.layers.clone() {
            self.push(&format!("layers.{layer}.gate.weight"), &[2 * residual, residual, 2]);
            if layer + 1 < shape.layers {
                self.push_linear(&format!("layers.{layer}.res"), residual, residual);
            }
        }
        self.push_cut("skip.weight", &[shape.skip, count * residual], (1, first * residual));
        if self.is_last {
            self.push("skip.bias", &[shape.skip]);
        }
    }

    fn push_lstm(&mut self, shape: &LstmConfig, classes: usize) {
        if self.is_first {
            self.push_linear("cond.proj", shape.embed, shape.cond);
            self.push("embed.weight", &[classes, shape.embed]);
        }
        for layer in self.layers.clone() {
            let (gates, inputs) = (4 * shape.hidden, if layer == 0 { shape.embed } else { shape.hidden });
            self.push(&format!("lstm.weight_ih_l{layer}"), &[gates, inputs]);
            self.push(&format!("lstm.weight_hh_l{layer}"), &[gates, shape.hidden]);
            self.push(&format!("lstm.bias_ih_l{layer}"), &[gates]);
            self.push(&format!("lstm.bias_hh_l{layer}"), &[gates]);
        }
    }

    fn push_linear(&mut self, name: &str, outputs: usize, inputs: usize) {
        self.push(&format!("{name}.weight"), &[outputs, inputs]);
        self.push(&format!("{name}.bias"), &[outputs]);
    }

    fn push(&mut self, name: &str, shape: &[usize]) {
        self.push_cut(name, shape, (0, 0));
    }

    fn push_cut(&mut self, name: &str, shape: &[usize], cut: (usize, usize)) {
        self.parameters.push(Parameter { name: name.into(), shape: shape.to_vec(), offset: self.len(), cut });
    }

    /// The count of values in all tensors.
    pub fn len(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.range().end)
    }

    pub fn find(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }

    /// A tensor that this group is known to have.
    pub fn get(&self, name: &str) -> &Parameter {
        self.find(name).unwrap_or_else(|| unreachable!("layers {:?} have no tensor {name}", self.layers))
    }

    /// The ranges of the whole model's flat buffer that, end to end, make up this group's.
    pub fn ranges_in<'a>(&'a self, whole: &'a Layout) -> impl Iterator<Item = Range<usize>> + 'a {
        self.parameters.iter().flat_map(|part| {
            let (full, (axis, start)) = (whole.get(&part.name), part.cut);
            let inner: usize = part.shape[axis + 1..].iter().product();
            (0..part.shape[..axis].iter().product()).map(move |outer: usize| {
                let first = full.offset + (outer * full.shape[axis] + start) * inner;
                first..first + part.shape[axis] * inner
            })
        })
    }

    /// This group's values out of the whole model's.
    pub fn take(&self, whole: &Layout, values: &[f32]) -> Vec<f32> {
        self.ranges_in(whole).flat_map(|range| &values[range]).copied().collect()
    }

    /// Writes this group's values to their places among the whole model's.
    pub fn put(&self, whole: &Layout, mut own: &[f32], values: &mut [f32]) {
        for range in self.ranges_in(whole) {
            let (run, rest) = own.split_at(range.len());
            values[range].copy_from_slice(run);
            own = rest;
        }
    }
}
