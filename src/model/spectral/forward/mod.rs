//! The readable forward pass, which the reference runs and `export` writes down.
//!
//! Time is the last axis throughout, so that shifts and gathers copy whole rows. Mels and spectra are
//! `[batch, 1, rows, frames]`, and tokens `[batch, width, BANDS, frames]`.

mod fourier;
mod spectra;

use melwave_core::spectral::constants::{
    BANDS, FILTER_BANDS, FILTER_FRAMES, LEVEL_NATS, NORM_EPSILON, PER_BIN, READ_EPSILON, WRITE_EPSILON,
};
use melwave_core::spectral::{BlockWeights, Linear, Octave, Plan, StageWeights};

pub use self::fourier::Analysis;
pub use self::spectra::{Conditioning, Spectra};
use crate::model::tensor::{Backend, Complex, Tensor};

/// What passes from stage to stage.
#[derive(Clone)]
pub struct Activations<B> {
    pub hidden: Tensor<B>,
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
    /// What the model's first stage reads. The tokens are the same in every frame, and broadcast.
    pub fn start(&self, phases: &Complex<B>) -> Activations<B> {
        let band = self.plan.band.expect("only the first group starts");
        let hidden = (self.weight)(band, &[1, 1, BANDS, self.plan.config.width]).permute(&[0, 3, 2, 1]);
        Activations { hidden, signal: self.spectra.griffin_lim(self.given, phases, self.plan.config.rounds) }
    }

    /// Reads a signal's spectrum into the tokens, runs the blocks, and writes a corrected signal.
    pub fn stage(&self, stage: &StageWeights, input: &Activations<B>) -> Activations<B> {
        let Self { spectra, given: Conditioning { mel, envelope }, .. } = self;
        let relative = spectra.project(&spectra.analysis.of(&input.signal), mel).over(envelope);
        let power = relative.power();

        let hidden = self.read(&stage.read, &self.features(&relative, &power)) + &input.hidden;
        let hidden = stage.blocks.iter().fold(hidden, |hidden, block| self.block(block, &hidden));

        // Multiples of the phases that the stage was given, in this frame and its neighbours.
        let unit = relative.over(&(power + WRITE_EPSILON).sqrt());
        let sources = [unit.clone(), spectra.earlier(&unit), spectra.later(&unit)];
        let taps = self.write(&stage.write, &hidden);
        let corrected = sources.iter().zip(&taps).fold(relative, |sum, (source, tap)| sum.plus(&source.times(tap)));
        Activations { hidden, signal: spectra.synthesis.of(&corrected.scaled(envelope)) }
    }

    /// Levels and phase differences, so that the network need not learn absolute phase.
    fn features(&self, relative: &Complex<B>, power: &Tensor<B>) -> [Tensor<B>; PER_BIN] {
        let size = (power + READ_EPSILON).sqrt();
        let root = relative.over(&size.sqrt());
        let in_time = root.times_conjugate(&self.spectra.earlier(&root));
        let in_frequency = root.times_conjugate(&root.map(|part| part.previous(2)));
        let level = self.given.envelope.log() / LEVEL_NATS + 1.0;
        [level, size.log(), in_time.re, in_time.im, in_frequency.re, in_frequency.im]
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
            self.linear(*layer, &inputs.reshape(&[0, layer.inputs as i64, octave.bands as i64, 0]))
        };
        Tensor::concat(&Vec::from_iter(self.plan.octaves.iter().zip(layers).map(tokens)), 2)
    }

    /// A depthwise filter, then a gated MLP.
    fn block(&self, block: &BlockWeights, hidden: &Tensor<B>) -> Tensor<B> {
        let width = self.plan.config.width;
        let filters = (self.weight)(block.conv, &[width, 1, FILTER_FRAMES, FILTER_BANDS]).permute(&[0, 1, 3, 2]);
        let filtered = normalized(hidden).depthwise(&filters, [width, 1, FILTER_BANDS, FILTER_FRAMES]);
        let gate = self.linear(block.up.rows(0..2 * width), &filtered);
        let value = self.linear(block.up.rows(2 * width..4 * width), &filtered);
        self.linear(block.down, &(gate.silu() * value)) + hidden
    }

    /// Each bin's taps, from its band's token.
    fn write(&self, layers: &[Linear], hidden: &Tensor<B>) -> [Complex<B>; PER_BIN / 2] {
        let octaves = &self.plan.octaves;
        let hidden = normalized(hidden);
        let rows = |(octave, layer): (&Octave, &Linear)| {
            let tokens = hidden.trim(2, [octave.first_band, BANDS - octave.first_band - octave.bands]);
            self.linear(*layer, &tokens).reshape(&[0, 1, -1, 0])
        };
        let rows = Tensor::concat(&Vec::from_iter(octaves.iter().zip(layers).map(rows)), 2);
        let output = |output: usize| {
            let of_octave = |&Octave { first_bin, bands, bins, .. }| {
                let row = move |bin: usize| first_bin * PER_BIN + (bin % bins * PER_BIN + output) * bands + bin / bins;
                (0..bands * bins).map(row)
            };
            rows.gather(2, octaves.iter().flat_map(of_octave).take(self.spectra.transform.bins.len()))
        };
        std::array::from_fn(|tap| Complex { re: output(2 * tap), im: output(2 * tap + 1) })
    }

    fn linear(&self, layer: Linear, tokens: &Tensor<B>) -> Tensor<B> {
        let bias = layer.bias.map(|bias| (self.weight)(bias, &[layer.outputs]));
        tokens.pointwise(&(self.weight)(layer.weight, &[layer.outputs, layer.inputs, 1, 1]), bias.as_ref())
    }
}

fn normalized<B: Backend>(hidden: &Tensor<B>) -> Tensor<B> {
    hidden / ((hidden * hidden).mean(1) + NORM_EPSILON).sqrt()
}
