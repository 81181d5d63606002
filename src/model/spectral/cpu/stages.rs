//! A group of stages, forward and backward: the order of the passes, and what they keep.

use super::boundary;
use super::gradient::{Gradient, Tensor};
use super::griffin_lim::{Conditioning, griffin_lim};
use super::signal::Signal;
use super::spectrum::{Ends, Spectra};
use super::stage::{self, Stage};
use super::tiling::{Tables, Threads, Tiling};
use crate::model::Given;
use crate::model::spectral::network::Pieces;
use crate::model::spectral::plan::{BANDS, Plan};
use melwave_kernels::Floats;

pub struct Stages {
    rounds: usize,
    /// In the first group: where the bands' tokens lie in the weights, and a tile of them.
    band: Option<(usize, Floats)>,
    stages: Vec<Stage>,
}

/// What a forward pass saves for its backward pass. With none to come, the first few buffers take turns.
#[derive(Default)]
pub struct Tape {
    conditioning: Conditioning,
    spectra: Vec<Spectra>,
    /// The tokens as they came, and after each `read` and each block.
    hidden: Vec<Floats>,
    /// Of the group's output signal, and then of each earlier one.
    pub signal_grad: Signal,
}

/// What lives no longer than one pass.
#[derive(Default)]
pub struct Workspace {
    pub signal: Signal,
    spare_signal: Signal,
    /// Griffin-Lim's last samples, a stage's corrected spectrum, or the gradient of that.
    spectrum: Floats,
    pub hidden_grads: Floats,
    filtered_grads: Floats,
    through_taps: Floats,
    feature_grads: Floats,
    parts: Floats,
}

impl Stages {
    pub fn new(plan: &Plan, tables: &Tables) -> Self {
        let stages = plan.stages.iter().map(|at| Stage::new(plan, tables, at)).collect();
        Self { rounds: plan.rounds, band: plan.band.map(|offset| (offset, Floats::default())), stages }
    }

    pub fn load(&mut self, threads: &mut Threads, tables: &Tables, flat: &[f32]) {
        if let Some((offset, tile)) = &mut self.band {
            boundary::repeat_bands(tables, &flat[*offset..][..BANDS * tables.width], tile);
        }
        let blocks = self.stages.iter_mut().flat_map(|stage| &mut stage.blocks);
        threads.each(blocks, |_, block| block.load(tables.operands, flat));
        let ends = self.stages.iter_mut().flat_map(|stage| [&mut stage.read, &mut stage.write]);
        threads.each(ends, |_, layers| layers.iter_mut().for_each(|layer| layer.load(tables.operands, flat)));
    }

    pub fn len(&self) -> usize {
        self.stages.len()
    }

    pub fn is_first(&self) -> bool {
        self.band.is_some()
    }

    /// How often the tokens change: after each `read` and each block.
    pub fn steps(&self) -> usize {
        self.stages.iter().map(|stage| 1 + stage.blocks.len()).sum()
    }

    /// The most floats that one part of a weight gradient has.
    pub fn part_len(&self) -> usize {
        let Stage { read, blocks, write } = &self.stages[0];
        let sets = blocks.iter().map(|block| block.tensors()).chain([read, write].map(stage::tensors));
        sets.map(|tensors| tensors.iter().map(Tensor::sums_len).sum()).max().unwrap_or(0)
    }

    /// Leaves the signal in the `workspace`, and returns the tokens.
    pub fn forward<'a>(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        (pieces, given): (Pieces, Given),
        (tape, trains): (&'a mut Tape, bool),
        workspace: &mut Workspace,
    ) -> &'a [f32] {
        let (Tape { conditioning, spectra, hidden, .. }, Workspace { signal, spare_signal, spectrum, .. }) =
            (tape, workspace);
        spectra.resize_with(self.len(), Spectra::default);
        hidden.resize_with(self.steps() + 1, Floats::default);
        let slot = |step: usize| if trains { step } else { step % 2 };
        conditioning.load(threads, tiling, pieces.mel.host());
        if let Some(given) = given {
            boundary::import(threads, tiling, given.host(), &mut hidden[0], signal);
        } else {
            griffin_lim(threads, tiling, conditioning, (pieces.keys, self.rounds), [signal, spare_signal], spectrum);
        }
        let (ends, mut step) = (Ends { tiling, conditioning }, 0);
        for (index, stage) in self.stages.iter().enumerate() {
            let spectra = &mut spectra[if trains { index } else { 0 }];
            ends.analyse(threads, signal, spectra, trains && self.passes_signal_back(index));
            let spectra = [&spectra.relative[..], &conditioning.envelope];
            for layer in 0..=stage.blocks.len() {
                let [input, output] = hidden.get_disjoint_mut([slot(step), slot(step + 1)]).expect("neighbours");
                match (layer, &self.band) {
                    (0, Some((_, band))) if index == 0 => stage.read(threads, tiling, spectra, band, output),
                    (0, _) => stage.read(threads, tiling, spectra, input, output),
                    _ => stage.blocks[layer - 1].forward(threads, tiling, input, output),
                }
                step += 1;
            }
            stage.write(threads, tiling, spectra, &hidden[slot(step)], spectrum);
            ends.synthesize(threads, spectrum, signal);
        }
        &hidden[slot(step)]
    }

    /// Griffin-Lim has no weights, so the model's first stage need not.
    fn passes_signal_back(&self, stage: usize) -> bool {
        stage > 0 || !self.is_first()
    }

    /// Takes the tape's `signal_grad` and the workspace's `hidden_grads` from the group's output to its input.
    pub fn backward(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        tape: &mut Tape,
        workspace: &mut Workspace,
        flat: &mut [f32],
    ) {
        let Workspace { hidden_grads, filtered_grads, through_taps, feature_grads, parts, .. } = workspace;
        let spectrum_grads = &mut workspace.spectrum;
        let gradient = &mut Gradient { isa: tiling.tables.isa, flat, parts };
        let (ends, mut step) = (Ends { tiling, conditioning: &tape.conditioning }, self.steps());
        for (index, (stage, spectra)) in self.stages.iter().zip(&tape.spectra).enumerate().rev() {
            let goes_on = self.passes_signal_back(index);
            ends.synthesize_backward(threads, &tape.signal_grad, spectrum_grads);
            let saved = ([&spectra.relative[..], spectrum_grads], &tape.hidden[step][..]);
            stage.write_backward(threads, tiling, saved, (hidden_grads, goes_on.then_some(through_taps)), gradient);
            for block in stage.blocks.iter().rev() {
                step -= 1;
                block.backward(threads, tiling, &tape.hidden[step], [hidden_grads, filtered_grads], gradient);
            }
            step -= 1;
            let saved = [&spectra.relative[..], &tape.conditioning.envelope];
            stage.read_backward(threads, tiling, saved, (hidden_grads, goes_on.then_some(feature_grads)), gradient);
            if goes_on {
                let grads: [&[f32]; 3] = [spectrum_grads, through_taps, feature_grads];
                ends.analyse_backward(threads, spectra, grads, &mut tape.signal_grad);
            }
        }
        if let Some((offset, _)) = self.band {
            let band = &mut flat[offset..][..BANDS * tiling.tables.width];
            boundary::add_over_frames(threads, tiling, hidden_grads, band);
        }
    }
}
