//! The readable forward pass, which the reference runs and `export` writes down.
//!
//! Time is the last axis throughout, so that shifts and gathers copy whole rows. Mels and spectra are
//! `[batch, 1, rows, frames]`, and tokens `[batch, width, bands, frames]`.

mod fourier;
mod source;
mod spectra;
mod tracker;

use melwave_core::spectral::constants::{
    FILTER_BANDS, FILTER_FRAMES, NORM_EPSILON, PULSE_SHARE, READ_EPSILON, TRAITS, WRITE_EPSILON,
};
use melwave_core::spectral::{BlockWeights, Linear, Octave, Plan, StageWeights};

pub use self::fourier::Analysis;
use self::source::Pulses;
pub use self::source::Track;
pub use self::spectra::{Conditioning, Spectra};
use crate::model::tensor::{Backend, Complex, Tensor};

/// What passes from stage to stage.
#[derive(Clone)]
pub struct Activations<B> {
    pub hidden: Tensor<B>,
    /// As [`Spectra::synthesize`] gives it.
    pub signal: Tensor<B>,
}

pub struct Forward<'a, B> {
    pub plan: &'a Plan,
    pub spectra: &'a Spectra<B>,
    pub given: &'a Conditioning<B>,
    /// The tensor of a shape at an offset in the flat weights.
    pub weight: &'a dyn Fn(usize, &[usize]) -> Tensor<B>,
}

impl<B: Backend> Forward<'_, B> {
    /// The tokens that the model's first stage reads. They are the same in every frame, and broadcast.
    pub fn first_tokens(&self) -> Tensor<B> {
        let width = self.plan.config.width;
        let band = self.plan.band.expect("only the first group starts");
        let own = (self.weight)(band, &[1, 1, self.spectra.bands(), width]).permute(&[0, 3, 2, 1]);
        let Some((source, traits)) = self.spectra.source.as_ref().zip(self.plan.traits) else { return own };
        let layer = Linear { weight: traits, bias: None, outputs: width, inputs: TRAITS };
        own + self.linear(layer, &source.traits).with_rows(width, self.spectra.bands())
    }

    /// What the model's first stage reads.
    pub fn start(&self) -> Activations<B> {
        let noise = &self.given.noise;
        let mixed = |pulses: &Pulses<B>| pulses.spectrum.minus(noise).scaled(&pulses.share).plus(noise);
        let phases = self.given.pulses.as_ref().map_or_else(|| noise.clone(), mixed);
        let signal = self.spectra.griffin_lim(self.given, &phases, self.plan.config.rounds);
        Activations { hidden: self.first_tokens(), signal }
    }

    /// Reads a signal's spectrum into the tokens, runs the blocks, and writes a corrected signal.
    pub fn stage(&self, stage: &StageWeights, input: &Activations<B>) -> Activations<B> {
        let Self { spectra, given: Conditioning { mel, envelope, pulses, .. }, .. } = self;
        let relative = spectra.project(&spectra.analyse(&input.signal, true), mel).over(envelope);
        let power = relative.power();

        let hidden = self.read(&stage.read, &self.features(&relative, &power)) + &input.hidden;
        let hidden = stage.blocks.iter().fold(hidden, |hidden, block| self.block(block, &hidden));

        // Multiples of the phases that the stage was given, in this frame and its neighbours.
        let unit = relative.over(&(power + WRITE_EPSILON).sqrt());
        let earlier = spectra.earlier(&unit);
        let (start, others) = match pulses {
            None => (relative, vec![spectra.later(&unit)]),
            Some(Pulses { spectrum, .. }) => (
                relative.plus(&spectrum.map(|part| part * PULSE_SHARE)),
                match self.plan.config.neighbours {
                    false => vec![spectra.earlier(&earlier), spectrum.clone()],
                    true => vec![spectrum.clone(), unit.map(|part| part.previous(2)), unit.map(|part| part.next(2))],
                },
            ),
        };
        let sources = [unit, earlier].into_iter().chain(others);
        let taps = self.write(&stage.write, &hidden);
        let corrected = sources.zip(&taps).fold(start, |sum, (source, tap)| sum.plus(&source.times(tap)));
        Activations { hidden, signal: spectra.synthesize(&corrected.scaled(envelope)) }
    }

    /// Levels and phase differences, so that the network need not learn absolute phase.
    fn features(&self, relative: &Complex<B>, power: &Tensor<B>) -> Vec<Tensor<B>> {
        let size = (power + READ_EPSILON).sqrt();
        let root = relative.over(&size.sqrt());
        let in_time = root.times_conjugate(&self.spectra.earlier(&root));
        let in_frequency = root.times_conjugate(&root.map(|part| part.previous(2)));
        let to_pulses = self.given.pulses.as_ref().map(|pulses| pulses.root.times_conjugate(&root));
        let steps = [in_time, in_frequency].into_iter().chain(to_pulses).flat_map(|step| [step.re, step.im]);
        [self.given.level.clone(), size.log()].into_iter().chain(steps).chain(self.given.slopes.clone()).collect()
    }

    /// Each band's token, from the features of its bins.
    fn read(&self, layers: &[Linear], features: &[Tensor<B>]) -> Tensor<B> {
        let bins = self.spectra.transform.bins.len();
        let zeros = features[0].trim(2, [0, bins - 1]) * 0.0;
        let rows = Tensor::concat(&[features, &[zeros]].concat(), 2);
        let tokens = |(octave, layer): (&Octave, &Linear)| {
            let row = |at: usize| {
                let input = at / octave.bands;
                let bin = octave.first_bin + at % octave.bands * octave.bins + input / features.len();
                if bin < bins { input % features.len() * bins + bin } else { features.len() * bins }
            };
            let inputs = rows.gather(2, (0..layer.inputs * octave.bands).map(row));
            self.linear(*layer, &inputs).with_rows(layer.outputs, octave.bands)
        };
        Tensor::concat(&Vec::from_iter(self.spectra.octaves.iter().zip(layers).map(tokens)), 2)
    }

    /// A depthwise filter, then a gated MLP.
    fn block(&self, block: &BlockWeights, hidden: &Tensor<B>) -> Tensor<B> {
        let width = self.plan.config.width;
        let filters = (self.weight)(block.conv, &[width, 1, FILTER_FRAMES, FILTER_BANDS]).permute(&[0, 1, 3, 2]);
        let shape = [width, 1, FILTER_BANDS, FILTER_FRAMES];
        let filtered = match self.plan.config.is_pitched() {
            true => self.normalized(hidden).pad(3, [FILTER_FRAMES - 1, 0]).depthwise(&filters, shape, 0),
            false => self.normalized(hidden).depthwise(&filters, shape, FILTER_FRAMES / 2),
        };
        let gate = self.linear(block.up.rows(0..2 * width), &filtered);
        let value = self.linear(block.up.rows(2 * width..4 * width), &filtered);
        self.linear(block.down, &(gate.silu() * value)).with_rows(width, self.spectra.bands()) + hidden
    }

    /// Each bin's taps, from its band's token.
    fn write(&self, layers: &[Linear], hidden: &Tensor<B>) -> Vec<Complex<B>> {
        let octaves = &self.spectra.octaves;
        let per_bin = self.plan.config.per_bin();
        let hidden = self.normalized(hidden);
        let rows = |(octave, layer): (&Octave, &Linear)| {
            let tokens = hidden.trim(2, [octave.first_band, self.spectra.bands() - octave.end_band()]);
            self.linear(*layer, &tokens).with_rows(1, layer.outputs * octave.bands)
        };
        let rows = Tensor::concat(&Vec::from_iter(octaves.iter().zip(layers).map(rows)), 2);
        let output = |output: usize| {
            let of_octave = |&Octave { first_bin, bands, bins, .. }| {
                let row = move |bin: usize| first_bin * per_bin + (bin % bins * per_bin + output) * bands + bin / bins;
                (0..bands * bins).map(row)
            };
            rows.gather(2, octaves.iter().flat_map(of_octave).take(self.spectra.transform.bins.len()))
        };
        (0..per_bin / 2).map(|tap| Complex { re: output(2 * tap), im: output(2 * tap + 1) }).collect()
    }

    /// From `[batch, inputs, bands, frames]` in any shape to `[batch, 1, outputs, bands × frames]`.
    fn linear(&self, layer: Linear, tokens: &Tensor<B>) -> Tensor<B> {
        let weight = (self.weight)(layer.weight, &[layer.outputs, layer.inputs]);
        let product = weight.matmul(&tokens.with_rows(1, layer.inputs));
        layer.bias.into_iter().fold(product, |sum, bias| sum + (self.weight)(bias, &[layer.outputs, 1]))
    }

    fn normalized(&self, hidden: &Tensor<B>) -> Tensor<B> {
        hidden / (hidden.sum_of_squares(1) / self.plan.config.width as f32 + NORM_EPSILON).sqrt()
    }
}
