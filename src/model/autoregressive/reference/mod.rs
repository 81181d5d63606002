//! Autoregressive models in candle's tensor operations and autograd, in f32: slow, short, and what every kernel is held to.

mod graph;
mod stepper;

use std::collections::HashMap;

use anyhow::{Context, Result};
use candle_core::{Tensor, Var};

use self::graph::row_nll;
pub use self::graph::{Graph, Layers, RowValues};
pub use self::stepper::ReferenceStepper;
use crate::architecture::WINDOW;
use crate::device::{Buffer, Device};
use crate::features::Item;
use crate::kernels::flat;
use crate::model::autograd::Tape;
use crate::model::autoregressive::Extent;
use crate::model::autoregressive::backbone;
use crate::model::autoregressive::encoder::identity;
use crate::model::{CarriedState, Given, Layout, Model, Network, Pass, Spec, Training, Wanted};

pub struct Reference {
    spec: Spec,
    layout: Layout,
    device: Device,
    identity: Tensor,
    /// In the order of the layout.
    weights: Vec<Var>,
    lanes: HashMap<usize, Recording>,
}

/// What a forward pass leaves for its backward pass.
struct Recording {
    tape: Tape,
    input: Option<Tensor>,
    output: Tensor,
}

impl Reference {
    /// `identity` is the device's resident `[classes, classes]` identity matrix.
    pub fn new(spec: &Spec, layout: &Layout, device: &Device, identity: &Buffer<f32>) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            layout: layout.clone(),
            device: device.clone(),
            identity: identity.to_tensor()?.reshape((spec.audio.classes(), ()))?,
            weights: Vec::new(),
            lanes: HashMap::new(),
        })
    }

    /// The whole of `model` with its weights loaded, for a device that has no extractor.
    pub fn whole(Model { spec, weights }: &Model, device: &Device) -> Result<Self> {
        let identity = device.upload(&identity(spec.audio.classes()))?;
        let mut reference = Self::new(spec, &spec.layout(), device, &identity)?;
        reference.load_weights(&device.upload(weights)?)?;
        Ok(reference)
    }

    fn graph<'a>(
        &'a self,
        items: &'a [Item],
        previous: Tensor,
        mel: Tensor,
        training: Option<Training>,
    ) -> Result<Graph<'a>> {
        let names = self.layout.parameters.iter().map(|parameter| parameter.name.as_str());
        let weight = |var: &Var| if training.is_some() { var.as_tensor().clone() } else { var.detach() };
        Ok(Graph {
            spec: &self.spec,
            layout: &self.layout,
            device: self.identity.device(),
            identity: &self.identity,
            weights: names.zip(self.weights.iter().map(weight)).collect(),
            items,
            previous,
            mel: mel.reshape(((), self.spec.mel.mels))?,
            training,
            tape: Tape::new(training.is_some()),
        })
    }

    /// Runs the layers; the last group's output is its logits.
    fn record(&self, pass: Pass, input: Given, state: CarriedState) -> Result<Recording> {
        let previous = pass.features.previous.to_tensor()?;
        let mel = pass.features.mel.to_tensor()?;
        let mut graph = self.graph(&pass.features.items, previous, mel, pass.training)?;
        let input = input.map(|input| anyhow::Ok(graph.tape.leaf(&input.to_tensor()?)?)).transpose()?;
        let mut carried = state.as_deref().map(Buffer::to_tensor).transpose()?;
        let output = backbone(&self.spec).forward(&mut graph, input.as_ref(), &mut carried)?;
        if let Some((state, last)) = state.zip(carried) {
            *state = Buffer::from_tensor(&self.device, &last)?;
        }
        Ok(Recording { tape: graph.tape, input, output })
    }
}

impl Network for Reference {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        let flat = weights.to_tensor()?;
        let tensors = self.layout.parameters.iter().map(|parameter| {
            Var::from_tensor(&flat.narrow(0, parameter.offset, parameter.len())?.reshape(parameter.shape.as_slice())?)
        });
        self.weights = tensors.collect::<candle_core::Result<_>>()?;
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let mut recording = self.record(pass, input, state)?;
        if self.layout.is_last {
            recording.output = row_nll(&recording.output, &pass.features.targets.to_tensor()?)?;
        }
        *output = Buffer::from_tensor(&self.device, &recording.output)?;
        if pass.training.is_some() {
            self.lanes.insert(pass.lane, recording);
        }
        Ok(())
    }

    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let recorded = self.lanes.remove(&pass.lane).zip(pass.training);
        let (Recording { tape, input, output }, training) = recorded.context("a backward pass without its forward")?;
        let grad = match later {
            Some(grad) => grad.to_tensor()?.reshape(output.shape())?,
            None => Tensor::full(training.loss_scale, output.shape(), output.device())?,
        };
        let mut gradients = tape.backward(&output, &grad)?;
        if let Some((input, earlier)) = input.zip(earlier) {
            *earlier = Buffer::from_tensor(&self.device, &gradients.take(&input)?)?;
        }
        let parts = self.weights.iter().map(|weight| gradients.take(weight)?.flatten_all());
        let joined = Tensor::cat(&parts.collect::<candle_core::Result<Vec<_>>>()?, 0)?;
        flat::add(gradient, &Buffer::from_tensor(&self.device, &joined)?)
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let Self { layout, spec, .. } = self;
        let extent = Extent::new(items, frames, self.spec.mel.hop, lanes);
        let RowValues { saved, transient, boundary } = backbone(spec).values_per_row(layout, spec.audio.classes());
        // For each edge: the conditioner's windows and outputs, with their gradients.
        let widest = layout.parameters.iter().map(|parameter| parameter.shape[0]).max().unwrap_or(0);
        let edges = extent.lanes * extent.edges * 8 * (widest + WINDOW * spec.mel.mels);
        let values = extent.rows * if extent.training { lanes * saved + transient } else { transient / 2 }
            + edges
            + (8 + lanes) * layout.len();
        size_of::<f32>() * values + extent.host_boundary_bytes(extent.rows * boundary, layout.is_first, layout.is_last)
    }
}

#[cfg(test)]
impl Reference {
    /// The whole model's `[rows, classes]` logits.
    pub fn logits(&self, features: &crate::model::Features) -> Result<Vec<f32>> {
        let recording = self.record(Pass { features, lane: 0, training: None }, None, None)?;
        Ok(recording.output.flatten_all()?.to_vec1()?)
    }
}
