//! The streams that one thread advances together.

use std::ops::Range;

use super::Parts;
use super::conditioner::Edges;
use super::tensors::Tensors;
use crate::features::Item;
use crate::kernels::generate::{Between, Dense, Gemv, Packer, Sampling};
use crate::model::autoregressive::Chunk;
use melwave_kernels::{Matrix, View, ViewMut, elementwise};

/// A model's layers between the conditioner and the head.
pub trait SteppedLayers: Send + Sync + 'static {
    type State: Send;

    fn start(&self, streams: usize) -> Self::State;

    /// Advances each stream by one sample, and returns the head's input.
    fn step<'a>(&self, gemv: &mut Gemv, state: &'a mut Self::State, previous: &[u32], cond: Between) -> View<'a, f32>;
}

pub struct SteppedHead {
    hidden: Dense,
    out: Dense,
}

pub struct Group<N: SteppedLayers> {
    streams: Range<usize>,
    gemv: Gemv,
    state: N::State,
    previous: Vec<u32>,
    edges: Edges,
    scratch: [Matrix<f32>; 2],
}

impl SteppedHead {
    pub fn new(tensors: &Tensors, packer: &mut Packer) -> Self {
        Self { hidden: tensors.pack_linear("head.hidden", packer), out: tensors.pack_linear("head.out", packer) }
    }

    fn logits<'a>(&self, gemv: &mut Gemv, input: View<f32>, scratch: &'a mut [Matrix<f32>; 2]) -> ViewMut<'a, f32> {
        let [sums, active] = scratch;
        let streams = input.height();
        gemv.apply(self.hidden, input, sums.reshape(streams, self.hidden.outputs));
        elementwise::relu(gemv.isa(), sums.view(), active.reshape(streams, self.hidden.outputs));
        gemv.apply(self.out, active.view(), sums.reshape(streams, self.out.outputs));
        sums.view_mut()
    }
}

impl<N: SteppedLayers> Group<N> {
    pub(super) fn new(parts: &Parts<N>, streams: Range<usize>) -> Self {
        let state = parts.network.start(streams.len());
        let previous = vec![parts.spec.audio.silence(); streams.len()];
        Self { streams, gemv: parts.gemv.clone(), state, previous, edges: Edges::default(), scratch: <_>::default() }
    }

    /// This group's part of the classes, and of the logits if they are to be kept.
    pub(super) fn generate(&mut self, parts: &Parts<N>, chunk: Chunk, keeps_logits: bool) -> (Vec<u32>, Vec<f32>) {
        let Parts { spec, conditioner, network, head, .. } = parts;
        let hop = spec.mel.hop;
        let samples = chunk.frames * spec.mel.hop;
        let width = spec.audio.classes();
        let columns = Item { slot: 0, frames: chunk.frames }.columns();
        let first = self.streams.start * samples;
        let window = |edge: usize| move |stream: usize| &chunk.mel[(stream * columns + edge) * spec.mel.mels..];
        let sampling = Sampling { temperature: chunk.temperature, tail_cut: chunk.tail_cut };
        let mut classes = vec![0; self.streams.len() * samples];
        let mut saved = vec![0.0; if keeps_logits { classes.len() * width } else { 0 }];
        conditioner.advance(spec, self.streams.clone().map(window(0)), &mut self.edges);
        for time in 0..samples {
            if time % hop == 0 {
                conditioner.advance(spec, self.streams.clone().map(window(time / hop + 1)), &mut self.edges);
            }
            let cond = self.edges.at((time % hop) as f32 / hop as f32);
            let output = network.step(&mut self.gemv, &mut self.state, &self.previous, cond);
            let mut logits = head.logits(&mut self.gemv, output, &mut self.scratch);
            for (stream, previous) in self.previous.iter_mut().enumerate() {
                let index = stream * samples + time;
                let logits = logits.row(stream);
                if keeps_logits {
                    saved[index * width..][..width].copy_from_slice(logits);
                }
                classes[index] = sampling.pick(self.gemv.isa(), logits, chunk.draws[first + index]);
                *previous = chunk.forced.map_or(classes[index], |forced| forced[first + index]);
            }
        }
        (classes, saved)
    }
}
