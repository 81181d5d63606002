//! Generation one sample at a time, in plain tensor operations.

use std::collections::VecDeque;

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::Reference;
use crate::features::Item;
use crate::model::autoregressive::{Chunk, Stepper, backbone};

pub struct ReferenceStepper {
    model: Reference,
    previous: Vec<u32>,
    /// For each layer: a WaveNet's last inputs, oldest first, or an LSTM's one state.
    memory: Vec<VecDeque<Tensor>>,
}

impl ReferenceStepper {
    /// `model` is a whole one, with its weights loaded.
    pub fn new(model: Reference) -> Self {
        Self { model, previous: Vec::new(), memory: Vec::new() }
    }
}

impl Stepper for ReferenceStepper {
    fn preferred_streams(&self) -> usize {
        64
    }

    fn reset(&mut self, streams: usize) -> Result<()> {
        let spec = &self.model.spec;
        let history = |layer| {
            let (depth, width) = backbone(spec).memory(layer);
            Ok(vec![Tensor::zeros((streams, width), DType::F32, self.model.identity.device())?; depth].into())
        };
        self.memory = (0..spec.model.layers()).map(history).collect::<Result<_>>()?;
        self.previous = vec![spec.audio.silence(); streams];
        Ok(())
    }

    fn generate(&mut self, chunk: Chunk, logits: Option<&mut Vec<f32>>) -> Result<Vec<u32>> {
        let spec = &self.model.spec;
        let streams = self.previous.len();
        let hop = spec.mel.hop;
        let samples = chunk.frames * spec.mel.hop;
        let items: Vec<Item> = (0..streams).map(|slot| Item { slot, frames: chunk.frames }).collect();
        let device = self.model.identity.device();
        let mut graph =
            self.model.graph(&items, Tensor::new(&*self.previous, device)?, Tensor::new(chunk.mel, device)?, None)?;
        let edges = graph.linear("cond.proj", &graph.conditioner()?)?.reshape((streams, chunk.frames + 1, ()))?;
        let mut classes = vec![0; streams * samples];
        let mut kept = Vec::new();
        for t in 0..samples {
            let left = edges.get_on_dim(1, t / hop)?;
            let right = edges.get_on_dim(1, t / hop + 1)?;
            let cond = (((right - &left)? * ((t % hop) as f64 / hop as f64))? + left)?;
            graph.previous = Tensor::new(&*self.previous, device)?;
            let step = backbone(spec).step(&graph, &mut self.memory, &cond)?;
            for (stream, own) in step.to_vec2()?.iter().enumerate() {
                let row = stream * samples + t;
                classes[row] = sample(own, &chunk, chunk.draws[row]);
                self.previous[stream] = chunk.forced.map_or(classes[row], |forced| forced[row]);
            }
            kept.extend(logits.is_some().then_some(step));
        }
        if let Some(logits) = logits {
            *logits = Tensor::stack(&kept, 1)?.flatten_all()?.to_vec1()?;
        }
        Ok(classes)
    }
}

fn sample(logits: &[f32], chunk: &Chunk, draw: f32) -> u32 {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let odds = logits.iter().map(|logit| ((logit - largest) / chunk.temperature).exp());
    let odds: Vec<f64> = odds.map(|odds| if odds < chunk.tail_cut { 0.0 } else { f64::from(odds) }).collect();
    let mut left = f64::from(draw) * odds.iter().sum::<f64>();
    let passed = odds[..odds.len() - 1].iter().take_while(|&odds| {
        left -= odds;
        left >= 0.0
    });
    passed.count() as u32
}
