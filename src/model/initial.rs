//! A model before its first step.

use super::{Layout, Model, Parameter, Spec};
use crate::config::{Architecture, Config};
use melwave_core::spectral::constants::{FILTER_BANDS, FILTER_TAPS};
use melwave_kernels::random::Random;

impl Model {
    /// For benchmarks, which have no audio: its mels count as normalized already.
    pub fn without_statistics(config: &Config) -> Self {
        let mels = config.mel.mels;
        Self::initial(Spec::new(config, (vec![0.0; mels], vec![1.0; mels])), config.train.seed)
    }

    /// PyTorch's default initialization of each layer, drawn from `seed` and the tensor's name alone.
    pub fn initial(spec: Spec, seed: u64) -> Self {
        let layout = spec.layout();
        let is_causal = matches!(spec.model, Architecture::Spectral(config) if config.is_pitched());
        let own_tap = if is_causal { FILTER_TAPS - 1 - FILTER_BANDS / 2 } else { FILTER_TAPS / 2 };
        let mut weights = vec![0.0; layout.len()];
        for parameter in &layout.parameters {
            let mut random = Random::new(&parameter.name, &[seed]);
            let values = &mut weights[parameter.range()];
            match parameter.name.as_str() {
                "embed.weight" => values.fill_with(|| random.normal()),
                "band" => values.fill_with(|| 0.3 * random.normal()),
                name => {
                    let bound = (fan(parameter, &layout) as f32).sqrt().recip();
                    values.fill_with(|| random.within(bound));
                    start_near_identity(name, values, own_tap);
                }
            }
        }
        Self { spec, weights }
    }
}

/// A spectral stage starts by correcting little, and its depthwise filters by passing their own token on.
fn start_near_identity(name: &str, values: &mut [f32], own_tap: usize) {
    match name.split('.').collect::<Vec<_>>()[..] {
        ["stages", _, "write", _, "weight"] => values.iter_mut().for_each(|value| *value *= 0.05),
        ["stages", _, "write", _, "bias"] => values.fill(0.0),
        ["stages", .., "conv", "weight"] => {
            for taps in values.chunks_mut(FILTER_TAPS) {
                taps.iter_mut().for_each(|tap| *tap *= 0.5);
                taps[own_tap] += 1.0;
            }
        }
        _ => {}
    }
}

/// An LSTM's tensors are scaled by its hidden width, and all others by the count of inputs to one output.
fn fan(parameter: &Parameter, layout: &Layout) -> usize {
    if parameter.name.starts_with("lstm.") {
        return parameter.shape[0] / 4;
    }
    layout.get(&parameter.name.replace(".bias", ".weight")).shape[1..].iter().product()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing;

    fn values(model: &Model, name: &str) -> Vec<f32> {
        model.weights[model.spec.layout().get(name).range()].to_vec()
    }

    #[test]
    fn each_tensor_fills_the_range_that_pytorch_gives_it() {
        let wavenet = Model::initial(testing::wavenet(3, 2, 32, 128, 100).with_mels(20), 1);
        let lstm = Model::initial(testing::lstm(16, 64, 2, 0.0, 100, 8), 1);
        for (model, name, fan) in [
            (&wavenet, "cond.conv.weight", 100.0),
            (&wavenet, "cond.conv.bias", 100.0),
            (&wavenet, "layers.1.gate.weight", 64.0),
            (&wavenet, "skip.bias", 96.0),
            (&lstm, "lstm.weight_ih_l0", 64.0),
            (&lstm, "lstm.bias_hh_l1", 64.0),
            (&lstm, "head.out.bias", 100.0f32),
        ] {
            let largest = values(model, name).iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
            assert!((0.9..=1.0).contains(&(largest * fan.sqrt())), "{name}: {largest}");
        }
        let embed = values(&wavenet, "embed.weight");
        assert!((embed.iter().map(|value| value * value).sum::<f32>() / embed.len() as f32 - 1.0).abs() < 0.1);
    }

    #[test]
    fn the_seed_decides_the_weights() {
        let initial = |seed| Model::initial(testing::wavenet(2, 2, 4, 4, 4), seed);
        assert_eq!(initial(3), initial(3));
        assert_ne!(initial(3), initial(4));
        assert_ne!(values(&initial(3), "layers.0.gate.weight"), values(&initial(3), "layers.1.gate.weight"));
    }
}
