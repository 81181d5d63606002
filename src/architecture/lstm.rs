//! An LSTM's sizes and tensors.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::autoregressive::{push_conditioner, push_head};
use super::{Dimensions, Layout, WIDTH};
use crate::error::within;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LstmConfig {
    pub embed: usize,
    pub hidden: usize,
    pub layers: usize,
    pub dropout: f64,
    pub head: usize,
    pub cond: usize,
}

impl LstmConfig {
    pub(super) fn validate(&self) -> Result<()> {
        within("model.cond", self.cond, WIDTH)?;
        within("model.layers", self.layers, 1..=16)?;
        within("model.embed", self.embed, WIDTH)?;
        within("model.hidden", self.hidden, WIDTH)?;
        within("model.head", self.head, WIDTH)?;
        within("model.dropout", self.dropout, 0.0..=0.99)
    }

    pub(super) fn push_tensors(&self, layout: &mut Layout, dimensions: Dimensions) {
        push_conditioner(layout, self.cond, dimensions);
        if layout.is_first {
            layout.push_linear("cond.proj", self.embed, self.cond);
            layout.push("embed.weight", &[dimensions.classes, self.embed]);
        }
        for layer in layout.layers.clone() {
            let gates = 4 * self.hidden;
            let inputs = if layer == 0 { self.embed } else { self.hidden };
            layout.push(&format!("lstm.weight_ih_l{layer}"), &[gates, inputs]);
            layout.push(&format!("lstm.weight_hh_l{layer}"), &[gates, self.hidden]);
            layout.push(&format!("lstm.bias_ih_l{layer}"), &[gates]);
            layout.push(&format!("lstm.bias_hh_l{layer}"), &[gates]);
        }
        push_head(layout, self.hidden, self.head, dimensions);
    }
}

impl fmt::Display for LstmConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { embed, hidden, layers, dropout, head, cond } = self;
        write!(f, "LSTM: layers {layers}, embed {embed}, hidden {hidden}, head {head}, cond {cond}, dropout {dropout}")
    }
}
