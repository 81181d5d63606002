//! Holds any [`Network`] to the reference on the CPU.

mod group;
mod inputs;

use anyhow::Result;

pub use self::group::Group;
use self::group::Outcome;
pub use self::inputs::{Example, weights};
use super::network::Network;
use super::plan::{BANDS, Plan};
use super::reference::Reference;
use crate::architecture::spectral::{MARGIN, SpectralConfig, least_frames};
use crate::config::MelConfig;
use crate::device::Device;
use crate::model::testing::Table;
use melwave_kernels::Precision;

/// A recipe with 20 bands, for quick tests.
pub fn recipe(n_fft: usize, hop: usize) -> MelConfig {
    MelConfig { n_fft, win: n_fft, hop, pad: n_fft / 2, mels: 20, ..MelConfig::default() }
}

/// Makes the network under test.
pub trait Open: FnMut(&Plan, &Device) -> Result<Box<dyn Network>> {}

impl<F: FnMut(&Plan, &Device) -> Result<Box<dyn Network>>> Open for F {}

pub fn reference(plan: &Plan, device: &Device) -> Result<Box<dyn Network>> {
    Ok(Box::new(Reference::new(plan, device)?))
}

/// A network that takes turns between two recipes gives the bits of one that was made for each.
pub fn check_added_recipe(device: &Device, mut open: impl Open) -> Result<()> {
    let recipes = [recipe(256, 128), MelConfig { mels: 33, fmax: 11_025.0, ..recipe(256, 128) }];
    let plans = recipes.each_ref().map(|mel| Plan::new([1, 1, 1, 8], mel, 0..1));
    let mut both = open(&plans[0], device)?;
    both.add_recipe(plans[1].transform.clone())?;
    let mut both = Group::new(both, &plans[0], device);
    both.load_weights(&weights(&plans[0], 0))?;
    for recipe in [1, 0] {
        let (plan, example) = (&plans[recipe], Example::new(&recipes[recipe], 1, 18, 0));
        let mut alone = Group::new(open(plan, device)?, plan, device);
        alone.load_weights(&weights(plan, 0))?;
        assert!(alone.train(&[&example])? == both.train(&[&Example { recipe, ..example }])?, "recipe {recipe}");
    }
    Ok(())
}

/// `Check::new([rounds, stages, blocks, width], &mel, &device, precision).cuts(&[1]).run(|plan, device| ...)`.
///
/// Every group of stages gets the reference's own input, and but for the last a random output gradient, so that an
/// error shows where it is made. bf16 needs that: through a whole model it gives another, equally good waveform.
pub struct Check {
    shape: SpectralConfig,
    mel: MelConfig,
    device: Device,
    precision: Precision,
    batches: Vec<(usize, usize)>,
    cuts: Vec<usize>,
}

impl Check {
    pub fn new(shape: [usize; 4], mel: &MelConfig, device: &Device, precision: Precision) -> Self {
        let batches = vec![(2, 1), (1, 0)];
        Self { shape: shape.into(), mel: mel.clone(), device: device.clone(), precision, batches, cuts: Vec::new() }
    }

    /// For each micro-batch its items, and its frames beyond the fewest that the loss takes.
    pub fn batches(self, batches: &[(usize, usize)]) -> Self {
        Self { batches: batches.to_vec(), ..self }
    }

    /// The stages at which a further group begins.
    pub fn cuts(self, cuts: &[usize]) -> Self {
        Self { cuts: cuts.to_vec(), ..self }
    }

    pub fn with_further_keys(self) -> Self {
        Self {
            shape: SpectralConfig { rumble_gain: 0.6, pulse_weight: 2.0, pulse_coupling: 3.0, ..self.shape },
            ..self
        }
    }

    /// Compares each micro-batch's output, scoring and training, and every gradient. Then the first and last run again,
    /// in flight together: the gradients must add, and the bits repeat. Prints every error before it panics.
    /// `MELWAVE_TEST_SEED` draws other sounds and weights.
    pub fn run(self, mut open: impl Open) -> Result<()> {
        let least = 2 * MARGIN + least_frames(self.mel.n_fft, self.mel.hop);
        let first_seed = std::env::var("MELWAVE_TEST_SEED").map_or(Ok(0), |seed| seed.parse())?;
        let example =
            |(&(items, more), seed): (&(usize, usize), u64)| Example::new(&self.mel, items, least + more, seed);
        let mut examples: Vec<Example> = self.batches.iter().zip(first_seed..).map(example).collect();
        let mut errors = self.errors();
        for bounds in [&[0], &self.cuts[..], &[self.shape.stages]].concat().windows(2) {
            let plan = Plan::new(self.shape, &self.mel, bounds[0]..bounds[1]);
            let [mut tested, mut trusted] = self.groups(&plan, &mut open)?;
            let mut outputs = Vec::new();
            for (example, seed) in examples.iter().zip(first_seed..) {
                println!(" stages {bounds:?}: {} items of {} frames", example.keys.len(), example.frames);
                let weights = weights(&plan, seed);
                tested.load_weights(&weights)?;
                trusted.load_weights(&weights)?;
                let expected = trusted.train(&[example])?;
                errors.compare_output("scoring", &plan, example, &tested.score(example)?, &expected.outputs[0]);
                errors.compare_training(&plan, example, &tested.train(&[example])?, &expected);
                outputs.extend(expected.outputs);
            }
            errors.table.finish();
            tested.check_lanes(&examples[0], &examples[examples.len() - 1])?;
            examples.iter_mut().zip(outputs).for_each(|(example, output)| example.input = Some(output));
        }
        Ok(())
    }

    /// Compares `speak` of the whole model on pieces of so many items and frames, one call after another.
    pub fn speak(self, pieces: &[(usize, usize)], mut open: impl Open) -> Result<()> {
        let (plan, mut errors) = (Plan::new(self.shape, &self.mel, 0..self.shape.stages), self.errors());
        let [mut tested, mut trusted] = self.groups(&plan, &mut open)?;
        tested.load_weights(&weights(&plan, 0))?;
        trusted.load_weights(&weights(&plan, 0))?;
        for &(items, frames) in pieces {
            let mut example = Example::new(&self.mel, items, frames, 0);
            let (name, got) = (format!("{items} items of {frames} frames"), tested.speak(&example)?);
            errors.table.compare(&name, &got, &trusted.speak(&example)?, errors.limit * self.shape.stages as f64);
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
        println!("{}, n_fft {}, hop {}, {:?}", self.shape, self.mel.n_fft, self.mel.hop, self.precision);
        let (limit, through_loss) = match self.precision {
            Precision::F32 => (2e-4, 1e-2),
            Precision::Bf16 => (3e-2, 0.35),
        };
        Errors { limit, through_loss, table: Table::default() }
    }
}

struct Errors {
    limit: f64,
    /// The loss's gradient is steep in quiet bins, and magnifies the signal's rounding. Where that tips the sign of one
    /// of its absolute values, every gradient moves by a few thousandths; the same shape gives 1e-4 with other seeds.
    through_loss: f64,
    table: Table,
}

impl Errors {
    /// A buffer between two groups.
    fn compare_state(&mut self, name: &str, tokens: usize, got: &[f32], expected: &[f32], limit: f64) {
        assert_eq!(got.len(), expected.len(), "{name}: lengths differ");
        self.table.compare(&format!("{name}: tokens"), &got[..tokens], &expected[..tokens], limit);
        self.table.compare(&format!("{name}: signal"), &got[tokens..], &expected[tokens..], limit);
    }

    fn compare_output(&mut self, mode: &str, plan: &Plan, example: &Example, got: &[f32], expected: &[f32]) {
        if plan.layout.is_last {
            self.table.compare(&format!("{mode}: loss"), got, expected, self.limit / 4.0);
        } else {
            self.compare_state(mode, tokens(plan, example), got, expected, self.limit);
        }
    }

    fn compare_training(&mut self, plan: &Plan, example: &Example, got: &Outcome, expected: &Outcome) {
        self.compare_output("training", plan, example, &got.outputs[0], &expected.outputs[0]);
        let limit = if plan.layout.is_last { self.through_loss } else { self.limit };
        if let Some((got, expected)) = got.input_gradients.first().zip(expected.input_gradients.first()) {
            self.compare_state("input gradient", tokens(plan, example), got, expected, limit);
        }
        for tensor in &plan.layout.parameters {
            self.table.compare(&tensor.name, &got.gradient[tensor.range()], &expected.gradient[tensor.range()], limit);
        }
    }
}

fn tokens(plan: &Plan, example: &Example) -> usize {
    example.keys.len() * example.frames * BANDS * plan.width
}
