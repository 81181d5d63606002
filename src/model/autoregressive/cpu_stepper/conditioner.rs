//! From mel columns to the vector at each frame edge.

use std::mem::swap;

use anyhow::Result;

use super::tensors::Tensors;
use crate::architecture::WINDOW;
use crate::kernels::generate::{Between, Dense, Gemv, Packer};
use crate::model::Spec;
use melwave_kernels::{Matrix, elementwise};

pub struct Conditioner {
    gemv: Gemv,
    convolution: Dense,
    /// Applied one after another.
    projections: Vec<Dense>,
}

/// The two edges of a group's current frame.
#[derive(Default)]
pub struct Edges {
    earlier: Matrix<f32>,
    later: Matrix<f32>,
    /// The input of each layer.
    inputs: [Matrix<f32>; 3],
}

impl Conditioner {
    pub fn new(spec: &Spec, tensors: &Tensors, mut packer: Packer, projections: Vec<Dense>) -> Result<Self> {
        let [weight, bias] = tensors.linear("cond.conv");
        let mels = spec.mel.mels;
        let by_column = |row, input: usize| weight.at(row, input % mels * WINDOW + input / mels);
        let convolution = packer.push([weight.rows, weight.columns], by_column, |row| bias.values[row]);
        Ok(Self { gemv: Gemv::new(packer)?, convolution, projections })
    }

    /// Moves on to the next frame, whose later edge sees the columns that each of `windows` starts with.
    pub fn advance<'a>(&self, spec: &Spec, windows: impl ExactSizeIterator<Item = &'a [f32]>, edges: &mut Edges) {
        let mut gemv = self.gemv.clone();
        let streams = windows.len();
        let [normalized, hidden, spare] = &mut edges.inputs;
        let mut normalized = normalized.zeroed(streams, self.convolution.inputs);
        for (stream, window) in windows.enumerate() {
            let values = window[..WINDOW * spec.mel.mels].iter().zip(spec.mel_mean.iter().zip(&spec.mel_std).cycle());
            normalized.row(stream).iter_mut().zip(values).for_each(|(out, (x, (mean, std)))| *out = (x - mean) / std);
        }
        gemv.apply(self.convolution, normalized.view(), hidden.reshape(streams, self.convolution.outputs));
        elementwise::tanh(gemv.isa(), hidden.view_mut());
        for &projection in &self.projections {
            gemv.apply(projection, hidden.view(), spare.reshape(streams, projection.outputs));
            swap(hidden, spare);
        }
        swap(&mut edges.earlier, &mut edges.later);
        swap(&mut edges.later, hidden);
    }
}

impl Edges {
    pub fn at(&self, share: f32) -> Between<'_> {
        Between { edges: [self.earlier.view(), self.later.view()], share }
    }
}
