//! What a step tells every replica alike: its loss, its gradient's norm, and what any of them was asked to do.

use anyhow::Result;

use super::requests::{Requests, VOTES};
use crate::device::Pending;
use crate::device::group::Collective;

/// Offsets in the small buffer that is all-reduced along with the gradient.
pub const SQUARED_NORM: usize = 0;
pub const LOSS: usize = 1;
pub const REQUESTS: usize = 2;
pub const TOTALS: usize = REQUESTS + VOTES;

/// A step that its device may still be working on.
pub struct InFlight {
    pub step: u64,
    pub samples: usize,
    pub totals: Pending<f32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub step: u64,
    pub samples: usize,
    pub loss: f32,
    pub grad_norm: f32,
    pub requests: Requests,
}

impl InFlight {
    pub fn wait(self, collective: &Collective) -> Result<Outcome> {
        let totals = collective.wait(self.totals)?;
        Ok(Outcome {
            step: self.step,
            samples: self.samples,
            loss: (f64::from(totals[LOSS]) / self.samples as f64) as f32,
            grad_norm: totals[SQUARED_NORM].sqrt(),
            requests: Requests::from_votes(&totals[REQUESTS..]),
        })
    }
}

impl Outcome {
    pub fn is_finite(&self) -> bool {
        self.loss.is_finite() && self.grad_norm.is_finite()
    }
}
