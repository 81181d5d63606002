//! Holds any form of the network to the reference on the CPU. The loss has tests of its own.

mod group;

use anyhow::Result;
use melwave_core::spectral::{Plan, Source, SpectralConfig};
pub use melwave_core::testing::{recipe, weights};
use melwave_kernels::channel_major::Operands;
use melwave_kernels::{Isa, Precision};

use self::group::Outcome;
pub use self::group::{Example, Group};
use super::{cpu_network, reference};
use crate::config::MelConfig;
use crate::device::Device;
use crate::model::Network;
use crate::model::testing::{Table, pool};

/// Makes the network under test.
pub trait Open: FnMut(&Plan, &Device) -> Result<Box<dyn Network>> {}

impl<F: FnMut(&Plan, &Device) -> Result<Box<dyn Network>>> Open for F {}

/// The fused CPU kernels.
pub fn on_cpu(isa: Isa, threads: usize, precision: Precision) -> impl Open {
    move |plan: &Plan, _: &Device| {
        println!("{isa:?} on {threads} threads");
        Ok(cpu_network(plan, pool(threads)?.into(), Operands { isa, precision }))
    }
}

/// The count of threads changes no bit.
pub fn check_threads(plan: &Plan) -> Result<()> {
    let device = Device::cpu(1)?;
    let example = Example::new(&plan.recipe, 3, 29, 0);
    let run = |threads: usize| -> Result<_> {
        let mut group = Group::new(on_cpu(Isa::best(), threads, Precision::Bf16)(plan, &device)?, plan, &device);
        group.load_weights(&weights(&plan.layout, 0))?;
        Ok((group.train(&[&example])?, group.speak(&example)?))
    };
    let alone = run(1)?;
    for threads in [2, 3, 16] {
        assert!(run(threads)? == alone, "{threads} threads");
    }
    Ok(())
}

/// A network that takes turns between two recipes gives the bits of one that was made for each.
pub fn check_added_recipe(config: SpectralConfig, device: &Device, mut open: impl Open) -> Result<()> {
    let frames = if config.is_pitched() { MelConfig { rate: 24_000, ..recipe(400, 100) } } else { recipe(256, 128) };
    let recipes = [recipe(256, 128), MelConfig { mels: 33, fmax: 11_025.0, ..frames }];
    let plans = recipes.each_ref().map(|recipe| Plan::whole(config, recipe));
    let mut both = open(&plans[0], device)?;
    both.add_recipe(&recipes[1])?;
    let mut both = Group::new(both, &plans[0], device);
    both.load_weights(&weights(&plans[0].layout, 0))?;
    for recipe in [1, 0] {
        let plan = &plans[recipe];
        let example = Example::new(&recipes[recipe], 1, 10, 0);
        let mut alone = Group::new(open(plan, device)?, plan, device);
        alone.load_weights(&weights(&plan.layout, 0))?;
        assert!(alone.train(&[&example])? == both.train(&[&Example { recipe, ..example }])?, "recipe {recipe}");
    }
    Ok(())
}

/// `Check::new([rounds, stages, blocks, width], &mel, &device, precision).cuts(&[1]).run(|plan, device| ...)`.
///
/// Every group of stages gets the reference's own input and a random output gradient, so that an error shows where it
/// is made. bf16 needs that: through a whole model it gives another, equally good waveform.
pub struct Check {
    config: SpectralConfig,
    mel: MelConfig,
    device: Device,
    precision: Precision,
    batches: Vec<(usize, usize)>,
    cuts: Vec<usize>,
    finds_pitch: bool,
}

impl Check {
    pub fn new(
        [rounds, stages, blocks, width]: [usize; 4],
        mel: &MelConfig,
        device: &Device,
        precision: Precision,
    ) -> Self {
        Self {
            config: SpectralConfig::new(rounds, stages, blocks, width),
            mel: mel.clone(),
            device: device.clone(),
            precision,
            batches: vec![(2, 11), (1, 10)],
            cuts: Vec::new(),
            finds_pitch: false,
        }
    }

    /// For each micro-batch its items, and their frames between the margins.
    pub fn batches(self, batches: &[(usize, usize)]) -> Self {
        Self { batches: batches.to_vec(), ..self }
    }

    /// The stages at which a further group begins.
    pub fn cuts(self, cuts: &[usize]) -> Self {
        Self { cuts: cuts.to_vec(), ..self }
    }

    /// The pitch is given, since its rounding adds up in the phase.
    pub fn pitched(self) -> Self {
        Self { config: SpectralConfig { source: Source::Pitch, ..self.config }, ..self }
    }

    /// Each form finds the pitch itself, and is held to 45 dB.
    pub fn finding_pitch(self) -> Self {
        Self { finds_pitch: true, ..self }
    }

    fn example(&self, items: usize, frames: usize, seed: u64) -> Example {
        let example = Example::new(&self.mel, items, frames, seed);
        if self.config.is_pitched() && !self.finds_pitch { example.with_pitch() } else { example }
    }

    /// Those of the source that has been chosen.
    pub fn with_further_keys(self) -> Self {
        let config = match self.config.source {
            Source::None => SpectralConfig { rumble_gain: 0.6, ..self.config },
            Source::Pitch => SpectralConfig { neighbours: true, unvoiced: 0.3, refine: 0.1, ..self.config },
        };
        Self { config, ..self }
    }

    /// Compares each micro-batch's output, speaking and training, and every gradient. Then the first and last run again,
    /// in flight together: the gradients must add, and the bits repeat. Prints every error before it panics.
    /// `MELWAVE_TEST_SEED` draws other sounds and weights.
    pub fn run(self, mut open: impl Open) -> Result<()> {
        let first_seed = std::env::var("MELWAVE_TEST_SEED").map_or(Ok(0), |seed| seed.parse())?;
        let example = |(&(items, frames), seed): (&(usize, usize), u64)| self.example(items, frames, seed);
        let mut examples: Vec<Example> = self.batches.iter().zip(first_seed..).map(example).collect();
        let mut errors = self.errors();
        for bounds in [&[0], &self.cuts[..], &[self.config.stages]].concat().windows(2) {
            let plan = Plan::new(self.config, &self.mel, bounds[0]..bounds[1]);
            let [mut tested, mut trusted] = self.groups(&plan, &mut open)?;
            let mut outputs = Vec::new();
            for (example, seed) in examples.iter().zip(first_seed..) {
                println!(" stages {bounds:?}: {} items of {} frames", example.keys.len(), example.frames);
                let weights = weights(&plan.layout, seed);
                tested.load_weights(&weights)?;
                trusted.load_weights(&weights)?;
                let expected = trusted.train(&[example])?;
                errors.compare_output("speaking", &plan, example, &tested.speak(example)?, &expected.outputs[0]);
                errors.compare_training(&plan, example, &tested.train(&[example])?, &expected);
                outputs.extend(expected.outputs);
            }
            errors.table.finish();
            tested.check_lanes(&examples[0], &examples[examples.len() - 1])?;
            examples.iter_mut().zip(outputs).for_each(|(example, output)| example.input = Some(output));
        }
        Ok(())
    }

    /// Compares the whole model's signal on so many items and frames, one call after another.
    pub fn speak(self, pieces: &[(usize, usize)], mut open: impl Open) -> Result<()> {
        let plan = Plan::whole(self.config, &self.mel);
        let mut errors = self.errors();
        let [mut tested, mut trusted] = self.groups(&plan, &mut open)?;
        tested.load_weights(&weights(&plan.layout, 0))?;
        trusted.load_weights(&weights(&plan.layout, 0))?;
        for &(items, frames) in pieces {
            let mut example = self.example(items, frames, 0);
            let got = tested.speak(&example)?;
            let name = format!("{items} items of {frames} frames");
            errors.table.compare(&name, &got, &trusted.speak(&example)?, errors.limit * self.config.stages as f64);
            assert!(tested.speak(&example)? == got, "a second call gave other bits");
            for (value, wild) in example.mel.iter_mut().step_by(3).zip([f32::NAN, 1e30, -1e30, f32::INFINITY, 80.0]) {
                *value = wild;
            }
            assert!(tested.speak(&example)?.iter().all(|sample| sample.is_finite()), "a wild frame gave NaN");
        }
        errors.table.finish();
        Ok(())
    }

    fn groups(&self, plan: &Plan, open: &mut impl Open) -> Result<[Group; 2]> {
        let cpu = Device::cpu(1)?;
        Ok([Group::new(open(plan, &self.device)?, plan, &self.device), Group::new(reference(plan, &cpu)?, plan, &cpu)])
    }

    fn errors(&self) -> Errors {
        println!("{}, n_fft {}, hop {}, {:?}", self.config, self.mel.n_fft, self.mel.hop, self.precision);
        let limit = match self.precision {
            Precision::F32 if self.finds_pitch => 5.6e-3,
            Precision::F32 => 2e-4,
            Precision::Bf16 => 3e-2,
        };
        Errors { limit, table: Table::default() }
    }
}

struct Errors {
    limit: f64,
    table: Table,
}

impl Errors {
    /// A buffer with so many floats of `tokens` before its signal.
    fn compare_buffer(&mut self, name: &str, tokens: usize, got: &[f32], expected: &[f32]) {
        assert_eq!(got.len(), expected.len(), "{name}: lengths differ");
        if tokens > 0 {
            self.table.compare(&format!("{name}: tokens"), &got[..tokens], &expected[..tokens], self.limit);
        }
        self.table.compare(&format!("{name}: signal"), &got[tokens..], &expected[tokens..], self.limit);
    }

    fn compare_output(&mut self, mode: &str, plan: &Plan, example: &Example, got: &[f32], expected: &[f32]) {
        self.compare_buffer(mode, if plan.layout.is_last { 0 } else { example.tokens(plan) }, got, expected);
    }

    fn compare_training(&mut self, plan: &Plan, example: &Example, got: &Outcome, expected: &Outcome) {
        self.compare_output("training", plan, example, &got.outputs[0], &expected.outputs[0]);
        if let Some((got, expected)) = got.input_gradients.first().zip(expected.input_gradients.first()) {
            self.compare_buffer("input gradient", example.tokens(plan), got, expected);
        }
        for tensor in &plan.layout.parameters {
            let range = tensor.range();
            self.table.compare(&tensor.name, &got.gradient[range.clone()], &expected.gradient[range], self.limit);
        }
    }
}
