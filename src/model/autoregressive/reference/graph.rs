//! One forward pass in the making, and the layers that every autoregressive model has.

use std::collections::{HashMap, VecDeque};

use candle_core::{D, Device, Result, Tensor};

use crate::architecture::CONTEXT;
use crate::features::Item;
use crate::model::autograd::{Tape, add_bias, project, relu, tap_matrix};
use crate::model::{Layout, Spec, Training};

pub struct Graph<'a> {
    pub spec: &'a Spec,
    pub layout: &'a Layout,
    pub device: &'a Device,
    pub identity: &'a Tensor,
    pub weights: HashMap<&'a str, Tensor>,
    pub items: &'a [Item],
    /// `[rows]` classes.
    pub previous: Tensor,
    /// `[columns, mels]`.
    pub mel: Tensor,
    pub training: Option<Training>,
    pub tape: Tape,
}

/// Autograd holds every intermediate tensor, so these counts are measured rather than derived.
pub struct RowValues {
    /// From a training forward until its backward.
    pub saved: usize,
    /// Beside those during a backward, of which half covers a pass that only scores.
    pub transient: usize,
    /// What passes between two groups.
    pub boundary: usize,
}

/// A model's layers between the conditioner and the head.
pub trait Layers {
    /// The logits in the last group, and in any other the flat input of the next. A model with a state reads the
    /// items' first from `state`, if that has one, and leaves their last.
    fn forward(&self, graph: &mut Graph, input: Option<&Tensor>, state: &mut Option<Tensor>) -> Result<Tensor>;

    /// Bounds the f32 values that a pass over these layers and the head holds for each row.
    fn values_per_row(&self, layout: &Layout, classes: usize) -> RowValues;

    /// How many tensors a layer remembers between samples, and their width.
    fn memory(&self, layer: usize) -> (usize, usize);

    /// The logits of each stream's next sample.
    fn step(&self, graph: &Graph, memory: &mut [VecDeque<Tensor>], cond: &Tensor) -> Result<Tensor>;
}

/// The negative log-likelihood of each row's target.
pub fn row_nll(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    candle_nn::ops::log_softmax(logits, D::Minus1)?.gather(&targets.unsqueeze(1)?, 1)?.squeeze(1)?.neg()
}

impl Graph<'_> {
    pub fn weight(&self, name: &str) -> &Tensor {
        &self.weights[name]
    }

    pub fn linear(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        add_bias(&project(x, self.weight(&format!("{name}.weight")))?, self.weight(&format!("{name}.bias")))
    }

    /// The count of rows in each item.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.items.iter().map(|item| item.frames * self.spec.mel.hop)
    }

    pub fn select_rows(&self, x: &Tensor, rows: impl IntoIterator<Item = usize>) -> Result<Tensor> {
        let rows = Tensor::from_iter(rows.into_iter().map(|row| row as u32), self.device)?;
        x.contiguous()?.index_select(&rows, 0)
    }

    /// With `stored` rows for each item, end to end: the first `used` of each.
    fn leading_rows(&self, stored: fn(&Item) -> usize, used: fn(&Item) -> usize) -> Vec<usize> {
        let mut rows = Vec::new();
        let mut start = 0;
        for item in self.items {
            rows.extend(start..start + used(item));
            start += stored(item);
        }
        rows
    }

    /// The conditioner's hidden layer, `[edges, cond]`.
    pub fn conditioner(&self) -> Result<Tensor> {
        let band_values = |values: &[f32]| Tensor::new(values, self.device);
        let mel = self.mel.broadcast_sub(&band_values(&self.spec.mel_mean)?)?;
        let mel = mel.broadcast_div(&band_values(&self.spec.mel_std)?)?;
        let firsts = self.leading_rows(Item::columns, Item::edges);
        let windows = self.select_rows(&mel, firsts.iter().flat_map(|&first| first..=first + 2 * CONTEXT))?;
        let hidden = project(&windows.reshape((firsts.len(), ()))?, &tap_matrix(self.weight("cond.conv.weight"))?)?;
        add_bias(&hidden, self.weight("cond.conv.bias"))?.tanh()
    }

    /// Straight lines between frame edges: `[edges, width]` to `[rows, width]`.
    pub fn upsample(&self, edges: &Tensor) -> Result<Tensor> {
        let hop = self.spec.mel.hop;
        let starts = self.leading_rows(Item::edges, |item| item.frames);
        let left = self.select_rows(edges, starts.iter().copied())?.unsqueeze(1)?;
        let right = self.select_rows(edges, starts.iter().map(|start| start + 1))?.unsqueeze(1)?;
        let part = Tensor::from_iter((0..hop).map(|t| t as f32 / hop as f32), self.device)?.reshape((1, hop, 1))?;
        (right - &left)?.broadcast_mul(&part)?.broadcast_add(&left)?.flatten_to(1)
    }

    /// The one-hot row of each previous class, times the embedding.
    pub fn embed(&self) -> Result<Tensor> {
        self.identity.index_select(&self.previous, 0)?.matmul(self.weight("embed.weight"))
    }

    /// The logits, `[rows, classes]`.
    pub fn head(&self, x: &Tensor) -> Result<Tensor> {
        self.linear("head.out", &relu(&self.linear("head.hidden", x)?)?)
    }
}
