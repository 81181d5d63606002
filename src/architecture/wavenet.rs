//! A WaveNet's sizes and tensors.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::autoregressive::{push_conditioner, push_head};
use super::{Dimensions, Layout, WIDTH};
use crate::error::within;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WavenetConfig {
    pub layers: usize,
    pub dilation_cycle: usize,
    pub residual: usize,
    pub skip: usize,
    pub cond: usize,
}

impl WavenetConfig {
    pub fn dilation(&self, layer: usize) -> usize {
        1 << (layer % self.dilation_cycle)
    }

    /// How many inputs, the current one included, one prediction sees.
    pub fn receptive_field(&self) -> usize {
        1 + (0..self.layers).map(|layer| self.dilation(layer)).sum::<usize>()
    }

    pub(super) fn validate(&self) -> Result<()> {
        within("model.cond", self.cond, WIDTH)?;
        within("model.layers", self.layers, 1..=256)?;
        within("model.dilation_cycle", self.dilation_cycle, 1..=16)?;
        within("model.residual", self.residual, 1..=1024)?;
        within("model.skip", self.skip, WIDTH)
    }

    /// Each group of layers has its own rows of `cond.proj` and its own columns of `skip.weight`.
    pub(super) fn push_tensors(&self, layout: &mut Layout, dimensions: Dimensions) {
        let residual = self.residual;
        let first = layout.layers.start;
        let count = layout.layers.len();
        push_conditioner(layout, self.cond, dimensions);
        layout.push_cut("cond.proj.weight", &[count * 2 * residual, self.cond], (0, first * 2 * residual));
        layout.push_cut("cond.proj.bias", &[count * 2 * residual], (0, first * 2 * residual));
        if layout.is_first {
            layout.push("embed.weight", &[dimensions.classes, residual]);
        }
        for layer in layout.layers.clone() {
            layout.push(&format!("layers.{layer}.gate.weight"), &[2 * residual, residual, 2]);
            if layer + 1 < self.layers {
                layout.push_linear(&format!("layers.{layer}.res"), residual, residual);
            }
        }
        layout.push_cut("skip.weight", &[self.skip, count * residual], (1, first * residual));
        if layout.is_last {
            layout.push("skip.bias", &[self.skip]);
        }
        push_head(layout, self.skip, self.skip, dimensions);
    }
}

impl fmt::Display for WavenetConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layers, dilation_cycle: cycle, residual, skip, cond } = self;
        write!(f, "WaveNet: layers {layers}, dilation_cycle {cycle}, residual {residual}, skip {skip}, cond {cond}")
    }
}
