//! Where each named tensor lies in the flat buffers of weights, gradients and optimizer state.
#![allow(clippy::len_without_is_empty, reason = "no tensor or model is empty")]

use std::ops::Range;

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
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub layers: Range<usize>,
    pub is_first: bool,
    pub is_last: bool,
    pub parameters: Vec<Parameter>,
}

impl Layout {
    /// For `layers` out of so many in `all`.
    pub fn empty(layers: Range<usize>, all: usize) -> Self {
        Self { is_first: layers.start == 0, is_last: layers.end == all, layers, parameters: Vec::new() }
    }

    pub fn push_linear(&mut self, name: &str, outputs: usize, inputs: usize) {
        self.push(&format!("{name}.weight"), &[outputs, inputs]);
        self.push(&format!("{name}.bias"), &[outputs]);
    }

    pub fn push(&mut self, name: &str, shape: &[usize]) {
        self.push_cut(name, shape, (0, 0));
    }

    pub fn push_cut(&mut self, name: &str, shape: &[usize], cut: (usize, usize)) {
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
