//! A group of layers, or a chain of them, against the whole reference model.

use anyhow::Result;

use super::{GUARD, Table, features, reference, relative_error, stale, tolerance};
use crate::config::Architecture;
use crate::device::{Buffer, Device};
use crate::model::{Features, Layout, Model, Network, Pass, Spec, Training};
use melwave_kernels::Precision;
use melwave_kernels::random::Random;

/// Items of uneven lengths, for a check that needs no others.
pub const PASSES: &[&[usize]] = &[&[3, 1, 6, 2], &[2, 5, 1]];

/// `Check { spec, device, precision, cuts: &[1], passes: PASSES }.run(|spec, layout, device| ...)`.
///
/// Each pass has new weights and items. Its NLL, with and without training, every gradient, and on odd passes an
/// LSTM's carried state are compared with the reference. Then the last two passes run again, both in flight at once
/// and into one gradient buffer: the gradients must add, and a pass must repeat its bits.
pub struct Check<'a> {
    pub spec: Spec,
    pub device: Device,
    pub precision: Precision,
    /// The layers at which a further group begins.
    pub cuts: &'a [usize],
    /// The frames of each item in each pass.
    pub passes: &'a [&'a [usize]],
}

impl Check<'_> {
    /// Prints the error of every tensor, then panics if one is too large.
    pub fn run(self, mut open: impl FnMut(&Spec, &Layout, &Device) -> Result<Box<dyn Network>>) -> Result<()> {
        let mut tested = Chain::new(&self.spec, self.cuts, &self.device, &mut open)?;
        let mut trusted = Chain::new(&self.spec, &[], &Device::cpu(1)?, &mut reference)?;
        let mut table = Table::default();
        let limit = tolerance(self.precision);
        println!("{:?}, {:?}, cut at {:?}", self.spec.model, self.precision, self.cuts);
        for (index, frames) in self.passes.iter().enumerate() {
            println!(" pass {index}: frames {frames:?}, hop {}", self.spec.mel.hop);
            let weights = Model::initial(self.spec.clone(), index as u64).weights;
            let [got, expected] = [&mut tested, &mut trusted].map(|chain| {
                chain.load_weights(&weights)?;
                let work = chain.work(index, frames)?;
                let scored = chain.forward(&work, Pass { features: &work.features, lane: 0, training: None })?;
                anyhow::Ok((scored, chain.train(&[&work])?))
            });
            let ((got_score, got), (expected_score, expected)) = (got?, expected?);
            got_score.compare(&mut table, "scoring", &expected_score, limit);
            got.outputs[0].compare(&mut table, "training", &expected.outputs[0], limit);
            for tensor in self.spec.layout().parameters {
                table.compare(&tensor.name, &got.gradient[tensor.range()], &expected.gradient[tensor.range()], limit);
            }
        }
        table.finish();
        self.check_repeats_and_sums(&mut tested)
    }

    fn check_repeats_and_sums(&self, chain: &mut Chain) -> Result<()> {
        let last = self.passes.len() - 1;
        let one = chain.work(last, self.passes[last])?;
        let other = chain.work(last + 1, self.passes[0])?;
        let first = chain.train(&[&one])?;
        let second = chain.train(&[&other])?;
        assert!(chain.train(&[&one])? == first, "a second run of the same pass gave other bits");
        let both = chain.train(&[&one, &other])?;
        assert!(both.outputs.iter().eq(first.outputs.iter().chain(&second.outputs)), "the lane changes the output");
        let sum: Vec<f32> = first.gradient.iter().zip(&second.gradient).map(|(a, b)| a + b).collect();
        for tensor in self.spec.layout().parameters {
            let error = relative_error(&both.gradient[tensor.range()], &sum[tensor.range()]);
            assert!(error < 1e-5, "{}: two passes in flight do not add up; error {error:e}", tensor.name);
        }
        Ok(())
    }
}

/// One micro-batch, on the chain's device.
struct Work {
    features: Features,
    training: Training,
    /// The first state of each item in each layer, `[layers][items][h then c]`.
    state: Option<Vec<Vec<Vec<f32>>>>,
}

#[derive(PartialEq)]
struct Output {
    nll: Vec<f32>,
    /// `[layers, items, h then c]`, if it is carried.
    state: Vec<f32>,
}

impl Output {
    fn compare(&self, table: &mut Table, mode: &str, expected: &Output, limit: f64) {
        // An untrained model's NLL is near ln(classes) whatever it computes, so only the departure from that counts.
        let mean = expected.nll.iter().sum::<f32>() / expected.nll.len() as f32;
        let spread = expected.nll.iter().map(|nll| (nll - mean).abs()).fold(0.1, f32::max);
        let departure = |output: &Output| output.nll.iter().map(|nll| nll - mean + spread).collect::<Vec<_>>();
        table.compare(&format!("nll, {mode}"), &departure(self), &departure(expected), limit);
        if !expected.state.is_empty() {
            table.compare(&format!("state, {mode}"), &self.state, &expected.state, limit);
        }
    }
}

#[derive(PartialEq)]
struct Trained {
    outputs: Vec<Output>,
    gradient: Vec<f32>,
}

type Open<'a> = &'a mut dyn FnMut(&Spec, &Layout, &Device) -> Result<Box<dyn Network>>;

struct Chain {
    spec: Spec,
    device: Device,
    groups: Vec<(Layout, Box<dyn Network>)>,
}

impl Chain {
    fn new(spec: &Spec, cuts: &[usize], device: &Device, open: Open) -> Result<Self> {
        let bounds = [&[0], cuts, &[spec.model.layers()]].concat();
        let layouts = bounds.windows(2).map(|pair| spec.layout_of(pair[0]..pair[1]));
        let groups = layouts.map(|layout| Ok((layout.clone(), open(spec, &layout, device)?))).collect::<Result<_>>()?;
        Ok(Self { spec: spec.clone(), device: device.clone(), groups })
    }

    fn work(&self, index: usize, frames: &[usize]) -> Result<Work> {
        let features = features(&self.spec, frames, index as u64, &self.device)?;
        let training = Training { loss_scale: 0.7 / features.rows() as f32, seed: 5, step: 1 + index as u64 };
        let mut random = Random::new("state", &[index as u64]);
        let state = match self.spec.model {
            Architecture::Lstm(shape) if index % 2 == 1 => {
                let mut item = || (0..2 * shape.hidden).map(|_| random.within(0.8)).collect();
                Some((0..shape.layers).map(|_| frames.iter().map(|_| item()).collect()).collect())
            }
            _ => None,
        };
        Ok(Work { features, training, state })
    }

    fn load_weights(&mut self, weights: &[f32]) -> Result<()> {
        let whole = self.spec.layout();
        for (layout, group) in &mut self.groups {
            group.load_weights(&self.device.upload(&layout.take(&whole, weights))?)?;
        }
        Ok(())
    }

    /// All forward passes, each in its own lane, and then all backward passes.
    fn train(&mut self, works: &[&Work]) -> Result<Trained> {
        let pass = |lane: usize| Pass { features: &works[lane].features, lane, training: Some(works[lane].training) };
        let outputs = (0..works.len()).map(|lane| self.forward(works[lane], pass(lane))).collect::<Result<_>>()?;
        let zeros = |layout: &Layout| self.device.upload(&[&vec![0.0; layout.len()][..], &GUARD].concat());
        let mut parts = self.groups.iter().map(|(layout, _)| zeros(layout)).collect::<Result<Vec<_>>>()?;
        for lane in 0..works.len() {
            let mut grad: Option<Buffer<f32>> = None;
            for ((layout, group), part) in self.groups.iter_mut().zip(&mut parts).rev() {
                let mut earlier = (!layout.is_first).then(|| stale(&self.device)).transpose()?;
                group.backward(pass(lane), grad.as_ref(), earlier.as_mut(), part)?;
                grad = earlier;
            }
        }
        let whole = self.spec.layout();
        let mut gradient = vec![0.0; whole.len()];
        for ((layout, _), part) in self.groups.iter().zip(parts) {
            let part = part.to_vec()?;
            assert_eq!(part[layout.len()..], GUARD, "the group wrote past its gradient");
            layout.put(&whole, &part, &mut gradient);
        }
        Ok(Trained { outputs, gradient })
    }

    fn forward(&mut self, work: &Work, pass: Pass) -> Result<Output> {
        let mut input = None;
        let mut last_state = Vec::new();
        let items = work.features.items.len();
        for (layout, group) in &mut self.groups {
            let first_state = work.state.as_ref().map(|state| {
                let layers = &state[layout.layers.clone()];
                let values = (0..items).flat_map(|item| layers.iter().flat_map(move |layer| &layer[item]));
                self.device.upload(&values.copied().collect::<Vec<_>>())
            });
            let mut state = first_state.transpose()?;
            let mut output = stale(&self.device)?;
            group.forward(pass, input.as_ref(), state.as_mut(), &mut output)?;
            input = Some(output);
            if let Some(state) = state {
                let values = state.to_vec()?;
                let layers = layout.layers.len();
                for layer in 0..layers {
                    last_state
                        .extend(values.chunks(values.len() / (items * layers)).skip(layer).step_by(layers).flatten());
                }
            }
        }
        Ok(Output { nll: input.map_or(Ok(Vec::new()), |nll| nll.to_vec())?, state: last_state })
    }
}
