//! Samples to classes and back: pre-emphasis, then torchaudio's mu-law.

use crate::config::AudioConfig;

/// Magnitudes that share these leading bits of an `f64` lie within 0.8% of each other. Classes are 1.3% wide or more,
/// so such a slice holds at most one threshold.
const SLICE_SHIFT: u32 = 52 - 7;
/// Smaller magnitudes belong to the innermost class at any number of bits.
const SMALLEST: f64 = 1.0 / (1 << 20) as f64;

fn slice_of(magnitude: f64) -> usize {
    ((magnitude.to_bits() - SMALLEST.to_bits()) >> SLICE_SHIFT) as usize
}

#[derive(Clone, Debug)]
pub struct MuLaw {
    preemphasis: f64,
    /// The pre-emphasized value at the centre of each class.
    levels: Vec<f32>,
    /// The magnitude at which each class ends, counting outwards from silence.
    ends: Vec<f64>,
    /// The innermost class in each slice. A table spares a logarithm for every sample.
    slices: Vec<u16>,
}

impl MuLaw {
    pub fn new(config: &AudioConfig) -> Self {
        let classes = config.classes();
        let mu = (classes - 1) as f64;
        let expand = |class: f64| {
            let y = 2.0 * class / mu - 1.0;
            ((1.0 + mu).powf(y.abs()) - 1.0).copysign(y) / mu
        };
        let levels = (0..classes).map(|class| expand(class as f64) as f32).collect();
        let ends: Vec<f64> = (classes / 2..classes).map(|class| expand(class as f64 + 0.5)).collect();
        let start = |slice: usize| f64::from_bits(SMALLEST.to_bits() + ((slice as u64) << SLICE_SHIFT));
        let slices = (0..=slice_of(1.0)).map(|slice| ends.partition_point(|&end| end <= start(slice)) as u16).collect();
        Self { preemphasis: config.preemphasis, levels, ends, slices }
    }

    /// The class of a value that is already pre-emphasized.
    fn quantize(&self, value: f64) -> u32 {
        let magnitude = if value.abs() > SMALLEST { value.abs().min(1.0) } else { SMALLEST };
        let innermost = self.slices[slice_of(magnitude)];
        let outwards = u32::from(innermost) + u32::from(magnitude >= self.ends[usize::from(innermost)]);
        let silence = self.ends.len() as u32;
        if value < 0.0 { silence - 1 - outwards } else { silence + outwards }
    }

    /// `before` is the sample that precedes `samples`: zero at the start of a clip.
    pub fn encode(&self, mut before: f32, samples: &[f32], classes: &mut [u32]) {
        for (&sample, class) in samples.iter().zip(classes) {
            *class = self.quantize(f64::from(sample) - self.preemphasis * f64::from(before));
            before = sample;
        }
    }

    /// `before` is the last sample decoded so far: zero at the start of a clip.
    pub fn decode(&self, before: &mut f32, classes: &[u32], samples: &mut [f32]) {
        for (&class, sample) in classes.iter().zip(samples) {
            *before = self.levels[class as usize] + self.preemphasis as f32 * *before;
            *sample = *before;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    fn textbook(value: f32, classes: usize) -> u32 {
        let x = f64::from(value).clamp(-1.0, 1.0);
        let mu = (classes - 1) as f64;
        ((((mu * x.abs()).ln_1p() / mu.ln_1p()).copysign(x) + 1.0) / 2.0 * mu + 0.5).floor() as u32
    }

    #[test]
    fn the_table_gives_the_classes_of_the_formula() {
        let mut random = Random::new("mu-law", &[]);
        for bits in 6..=10 {
            let config = AudioConfig { bits, preemphasis: 0.0 };
            let law = MuLaw::new(&config);
            let edges = law.ends.iter().map(|&end| end as f32).flat_map(|end| [end, -end]);
            let around_edges = edges.flat_map(|end| [end.next_down(), end.next_up()]);
            let drawn = (0..20_000).map(|_| random.within(1.1).powi(5)).filter(|value| value.abs() > 1e-12);
            for value in drawn.chain(around_edges).chain([0.0, -0.0, 1.0, -1.0, 7.0, -7.0]) {
                assert_eq!(law.quantize(value.into()), textbook(value, config.classes()), "{value} at {bits} bits");
            }
            assert_eq!(law.quantize(0.0), config.silence());
            assert!((0..1 << bits).all(|class| law.quantize(law.levels[class as usize].into()) == class));
        }
    }

    #[test]
    fn decoding_in_pieces_undoes_encoding() {
        let law = MuLaw::new(&AudioConfig { bits: 10, preemphasis: 0.85 });
        let samples: Vec<f32> = (0..500).map(|n| 0.5 * (n as f32 * 0.05).sin()).collect();
        let mut classes = vec![0; 500];
        let mut decoded = vec![0.0; 500];
        let mut before = 0.0;
        law.encode(0.0, &samples[..200], &mut classes[..200]);
        law.encode(samples[199], &samples[200..], &mut classes[200..]);
        law.decode(&mut before, &classes[..77], &mut decoded[..77]);
        law.decode(&mut before, &classes[77..], &mut decoded[77..]);
        assert!(samples.iter().zip(&decoded).all(|(a, b)| (a - b).abs() < 2e-3));
    }
}
