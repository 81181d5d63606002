//! A step's micro-batches, forward and backward through one group of layers, which may be the whole model.

use anyhow::Result;

use super::carried::Carried;
use super::outcome::{LOSS, SQUARED_NORM, TOTALS};
use crate::device::group::Collective;
use crate::device::{Buffer, Device};
use crate::kernels::flat::{Reducer, Terms};
use crate::model::{Features, Layout, Network, Pass, Training};

pub struct Pipeline {
    pub network: Box<dyn Network>,
    pub carried: Carried,
    pub gradient: Buffer<f32>,
    pub totals: Buffer<f32>,
    /// The ranks of the groups on either side.
    previous: Option<usize>,
    next: Option<usize>,
    lanes: Vec<Lane>,
    output_gradient: Buffer<f32>,
    input_gradient: Buffer<f32>,
    reducer: Reducer,
}

struct Lane {
    input: Buffer<f32>,
    output: Buffer<f32>,
}

impl Pipeline {
    pub fn new(
        network: Box<dyn Network>,
        carried: Carried,
        layout: &Layout,
        rank: usize,
        lanes: usize,
        device: &Device,
    ) -> Result<Self> {
        let lane = |_| Ok(Lane { input: device.zeros(0)?, output: device.zeros(0)? });
        Ok(Self {
            network,
            carried,
            gradient: device.zeros(layout.len())?,
            totals: device.zeros(TOTALS)?,
            previous: (!layout.is_first).then(|| rank - 1),
            next: (!layout.is_last).then_some(rank + 1),
            lanes: (0..lanes).map(lane).collect::<Result<_>>()?,
            output_gradient: device.zeros(0)?,
            input_gradient: device.zeros(0)?,
            reducer: Reducer::default(),
        })
    }

    /// Adds to `gradient`, and the items' losses to `totals[LOSS]`.
    /// All lanes go forward before any goes backward, so two groups never send to each other at once.
    pub fn run(&mut self, micro_batches: &[Features], training: Training, collective: &Collective) -> Result<()> {
        let lanes = self.lanes.len();
        for (round, features) in micro_batches.chunks(lanes).enumerate() {
            let passes =
                features.iter().enumerate().map(|(lane, features)| Pass { features, lane, training: Some(training) });
            for pass in passes.clone() {
                self.forward(pass, round * lanes + pass.lane, collective)?;
            }
            for pass in passes {
                self.backward(pass, collective)?;
            }
        }
        Ok(())
    }

    pub fn add_squared_norm(&mut self) -> Result<()> {
        let gradient = (&self.gradient, 0..self.gradient.len());
        self.reducer.accumulate(Terms::Squares, gradient, (&mut self.totals, SQUARED_NORM))
    }

    fn forward(&mut self, pass: Pass, micro_batch: usize, collective: &Collective) -> Result<()> {
        let Lane { input, output } = &mut self.lanes[pass.lane];
        if let Some(previous) = self.previous {
            collective.receive(previous, input)?;
        }
        self.network.forward(pass, self.previous.map(|_| &*input), self.carried.state(micro_batch), output)?;
        match self.next {
            Some(next) => collective.send(next, output),
            None => self.reducer.accumulate(Terms::Values, (output, 0..output.len()), (&mut self.totals, LOSS)),
        }
    }

    fn backward(&mut self, pass: Pass, collective: &Collective) -> Result<()> {
        if let Some(next) = self.next {
            collective.receive(next, &mut self.output_gradient)?;
        }
        let output_gradient = self.next.map(|_| &self.output_gradient);
        let input_gradient = self.previous.map(|_| &mut self.input_gradient);
        self.network.backward(pass, output_gradient, input_gradient, &mut self.gradient)?;
        self.previous.map_or(Ok(()), |previous| collective.send(previous, &self.input_gradient))
    }
}
