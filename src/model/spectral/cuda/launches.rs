//! The order of the kernels in a forward and a backward pass.

use anyhow::Result;

use super::tables::Tables;
use super::weights::Weights;
use super::workspace::Scratch::{self, *};
use super::workspace::{Buffers, Purpose, Saved};
use melwave_core::spectral::Plan;
use melwave_cuda::kernels::spectral::{
    self as kernels, FirstWeights, Hidden, MlpGradients, NormGradient, Signal, SourceInputs, StageSpectra, Tokens, View,
};

/// One micro-batch in its lane.
pub struct Launches<'a> {
    pub plan: &'a Plan,
    pub tables: &'a Tables,
    pub weights: &'a Weights,
    pub saved: &'a Buffers<Saved>,
    pub scratch: &'a Buffers<Scratch>,
    pub frames: kernels::FrameBuffers<'a>,
    pub tokens: Tokens<'a>,
    pub purpose: Purpose,
}

impl<'a> Launches<'a> {
    /// Where the signal starts in a buffer between two groups.
    fn token_floats(&self) -> usize {
        self.tokens.count() * self.plan.config.width
    }

    /// Fills a buffer between two groups.
    pub fn export(&self, hidden: Hidden, signal: Signal, output: View) -> Result<()> {
        self.tokens.export(hidden, output)?;
        self.tables.stft.export(self.frames, signal, output.after_floats(self.token_floats()))
    }

    /// Takes such a buffer's tokens, and returns its signal.
    fn import(&self, input: View<'a>, tokens: View) -> Result<Signal<'a>> {
        self.tokens.import(input, tokens)?;
        self.tables.stft.import(self.frames, input.after_floats(self.token_floats()), self.scratch.get(Frames))
    }

    /// The place of what a stage or block keeps for later frames.
    fn kept(&self, index: usize) -> usize {
        if self.purpose == Purpose::Speaking { 0 } else { index }
    }

    /// The place of what only the backward pass reads again.
    fn taped(&self, index: usize) -> usize {
        if self.purpose == Purpose::Training { index } else { 0 }
    }

    /// Where a signal goes: a stream keeps each, and a whole pass only the latest.
    fn signal_buffer(&self, kept: Saved, latest: Scratch) -> View<'a> {
        if self.purpose == Purpose::Streaming { self.saved.get(kept) } else { self.scratch.get(latest) }
    }

    fn spectra(&self, frames: kernels::FrameBuffers<'a>, stage: usize) -> StageSpectra<'a> {
        StageSpectra {
            frames,
            relative: self.saved.get(Saved::Relative(self.kept(stage))),
            ratios: self.saved.get(Saved::Ratios(self.taped(stage))),
            taps: self.saved.get(Saved::Taps(self.taped(stage))),
            is_last: self.plan.layout.is_last && stage + 1 == self.plan.stages.len(),
        }
    }

    /// Among the first group's `flat` weights or gradients.
    fn first_weights(&self, flat: View<'a>) -> FirstWeights<'a> {
        let own = flat.after_floats(self.plan.band.expect("only the first group starts"));
        let traits = self.plan.traits.map(|map| [View::from(&self.tables.traits), flat.after_floats(map)]);
        FirstWeights { own, traits }
    }

    pub fn forward(
        &self,
        mel: View,
        source: SourceInputs,
        input: Option<View<'a>>,
    ) -> Result<(Hidden<'a>, Signal<'a>)> {
        let Self { plan, tables: Tables { stft, .. }, weights, saved, scratch, frames, tokens, .. } = *self;
        stft.envelope(frames, mel)?;
        let mut frames = stft.pulses(frames, source, scratch.get(Salience))?;
        let start = if input.is_some() { saved.hidden(0, 0).normalized } else { scratch.get(FirstTokens) };
        let mut hidden = Hidden { normalized: start, rms: None };
        let mut signal = match input {
            Some(input) => self.import(input, start)?,
            None => {
                tokens.first(self.first_weights(weights.first()), start)?;
                let buffer = |round: usize| self.signal_buffer(Saved::Started(round), [Frames, OtherFrames][round % 2]);
                stft.griffin_lim(frames, plan.config.rounds, source.keys, scratch.get(Bins), buffer)?
            }
        };
        for stage in 0..plan.stages.len() {
            frames = frames.after_next();
            let tokens = Tokens { first: frames.computed().start, frames: frames.computed().len(), ..tokens };
            let spectra = self.spectra(frames, stage);
            let features = scratch.get(Features);
            stft.relative_spectrum(spectra, signal)?;
            stft.features(spectra, features)?;
            let before = hidden;
            let is_shared = stage == 0 && input.is_none();
            hidden = saved.hidden(self.kept(stage), 0);
            tokens.read(weights.forward(stage, &weights.read), features, [before, hidden], is_shared)?;
            for (index, block) in weights.blocks.iter().enumerate() {
                let before = hidden;
                let filtered = saved.get(Saved::Filtered(self.taped(stage), self.taped(index)));
                hidden = saved.hidden(self.kept(stage), self.kept(index + 1));
                tokens.conv(weights.conv(stage, block), before.normalized, filtered)?;
                tokens.mlp(weights.mlp(stage, block), filtered, [before, hidden], scratch.get(Mlp))?;
            }
            tokens.write(weights.forward(stage, &weights.write), hidden.normalized, spectra.taps)?;
            signal = stft.correct(spectra, self.signal_buffer(Saved::Corrected(stage), Frames))?;
        }
        Ok((hidden, signal))
    }

    pub fn backward(&self, of_output: View<'a>, of_input: Option<View>, gradient: View<'a>) -> Result<()> {
        let Self { plan, tables: Tables { stft, octaves, .. }, weights, scratch, frames, tokens, .. } = *self;
        let of_hidden = scratch.get(OfHidden);
        let mut of_signal = match plan.layout.is_last {
            true => Signal::plain(of_output, stft.samples(frames.per_item)),
            false => self.import(of_output, of_hidden)?,
        };
        for (stage, own) in plan.stages.iter().enumerate().rev() {
            let spectra = self.spectra(frames, stage);
            stft.correct_backward(spectra, of_signal, scratch.get(OfTaps), scratch.get(Bins))?;
            self.network_backward(stage, !plan.layout.is_last || stage + 1 < plan.stages.len())?;
            weights.partials.add_to(gradient.after_floats(own.range.start), weights.marks[octaves - 1])?;
            // Griffin-Lim takes no gradient.
            if stage > 0 || of_input.is_some() {
                of_signal =
                    stft.relative_backward(spectra, scratch.get(OfFeatures), scratch.get(Bins), scratch.get(Frames))?;
            }
        }
        if plan.layout.is_first {
            tokens.first_backward(of_hidden, self.first_weights(gradient), scratch.get(FirstTokens))?;
        }
        of_input
            .map_or(Ok(()), |of_input| self.export(Hidden { normalized: of_hidden, rms: None }, of_signal, of_input))
    }

    /// From `OfTaps` to `OfFeatures`, through `OfHidden`, which holds the later stages' gradient if `has_later`.
    fn network_backward(&self, stage: usize, has_later: bool) -> Result<()> {
        let Self { weights, saved, scratch, tokens, .. } = *self;
        let [of_taps, of_hidden, of_normalized, of_filtered, features] =
            [OfTaps, OfHidden, OfNormalized, OfFiltered, Features].map(|name| scratch.get(name));
        let blocks = weights.blocks.len();
        let norm = |at: usize| NormGradient {
            hidden: saved.hidden(stage, at),
            of_normalized,
            of_hidden,
            adds: has_later || at < blocks,
        };
        tokens.write_backward(weights.transposed(stage, &weights.write), of_taps, of_normalized)?;
        for (index, block) in weights.blocks.iter().enumerate().rev() {
            let input = saved.hidden(stage, index).normalized;
            let filtered = saved.get(Saved::Filtered(stage, index));
            let results = MlpGradients { of_filtered, weights: &weights.partials, scratch: scratch.get(Mlp) };
            tokens.mlp_backward(weights.mlp(stage, block), filtered, norm(index + 1), results)?;
            let partials = (&weights.partials, block.conv_gradient);
            tokens.conv_backward(weights.conv(stage, block), input, [of_filtered, of_normalized], partials)?;
        }
        tokens.read_backward(weights.transposed(stage, &weights.read), norm(0), scratch.get(OfFeatures))?;

        // Computing the features again costs less than 1% of a step, and keeping them 7% of its memory.
        self.tables.stft.features(self.spectra(self.frames, stage), features)?;
        let last = saved.hidden(stage, blocks).normalized;
        let of_slice = |slice: usize| {
            let read = weights.read[slice].gradient;
            let write = weights.write[slice].gradient;
            [
                (tokens.of_slice(of_hidden, slice), tokens.bins_of_slice(features, slice), read),
                (tokens.bins_of_slice(of_taps, slice), tokens.of_slice(last, slice), write),
            ]
        };
        // The slices of an octave share its sums, so one without bands must still write its part.
        let slices = self.plan.octaves[self.tables.octaves - 1].end_band() / 8;
        let grads: Vec<_> = (0..slices).flat_map(of_slice).collect();
        tokens.weight_grads(&weights.partials, 8 * tokens.frames, &grads)
    }
}
