//! Between a band's energy and its value in a mel.

use super::{LogBase, MelConfig};

impl LogBase {
    /// What a natural logarithm is multiplied by.
    pub fn per_nat(self) -> f32 {
        match self {
            Self::Ln => 1.0,
            Self::Log10 => std::f32::consts::LOG10_E,
        }
    }
}

impl MelConfig {
    /// `ceiling`, as a bound that is always there.
    pub fn largest_energy(&self) -> f32 {
        if self.ceiling > 0.0 { self.ceiling as f32 } else { f32::MAX }
    }

    /// The mean and the scale that standardise a band. Without `stats` they change nothing.
    pub fn mean_and_scale(&self, band: usize) -> (f32, f32) {
        match self.stats.as_slice() {
            [means, scales] => (means[band] as f32, scales[band] as f32),
            _ => (0.0, 1.0),
        }
    }

    /// What the mel holds for a band of this energy.
    pub fn value(&self, band: usize, energy: f32) -> f32 {
        let energy = energy.max(self.floor as f32).min(self.largest_energy()) + self.offset as f32;
        let (mean, scale) = self.mean_and_scale(band);
        ((energy.ln() * self.log.per_nat() + self.shift as f32) * self.factor as f32 - mean) / scale
    }

    /// The least value of a band, which silence has unless `dynamic_range` raised it.
    pub fn floor_value(&self, band: usize) -> f32 {
        self.value(band, 0.0)
    }

    /// The slope and intercept that take a band's value to the natural logarithm of its energy plus `offset`.
    pub fn nats_line(&self, band: usize) -> (f32, f32) {
        let ((mean, scale), per_unit) = (self.mean_and_scale(band), self.log.per_nat().recip());
        (per_unit * scale / self.factor as f32, per_unit * (mean / self.factor as f32 - self.shift as f32))
    }

    /// The least that the logarithm is taken of.
    pub fn least_energy(&self) -> f32 {
        (self.floor + self.offset) as f32
    }

    /// The natural logarithm of a band's energy plus `offset`.
    pub fn nats(&self, band: usize, value: f32) -> f32 {
        let (mean, scale) = self.mean_and_scale(band);
        ((value * scale + mean) / self.factor as f32 - self.shift as f32) / self.log.per_nat()
    }

    /// The inverse of [`Self::value`]: a sum of magnitudes, or of powers if `power` is 2.
    pub fn energy(&self, band: usize, value: f32) -> f32 {
        (self.nats(band, value).exp() - self.offset as f32).max(0.0)
    }

    /// Makes `mel`, which is `[frames, mels]`, that of the same audio times `gain`. No value sinks below the floor.
    pub fn amplify(&self, mel: &mut [f32], gain: f32) {
        let nats = gain.abs().ln() * self.power as f32;
        if nats == 0.0 {
            return;
        }
        for band in 0..self.mels {
            let shift = nats * self.log.per_nat() * self.factor as f32 / self.mean_and_scale(band).1;
            let lowest = self.floor_value(band);
            for value in mel.iter_mut().skip(band).step_by(self.mels) {
                *value = match self.offset > 0.0 {
                    true => self.value(band, self.energy(band, *value) * nats.exp()),
                    false => (*value + shift).max(lowest.min(*value)),
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mel::RECIPES;

    #[test]
    fn every_recipe_undoes_its_values_and_follows_a_gain() {
        for plain in RECIPES.into_iter().filter_map(MelConfig::named) {
            let row = |first: f64| (0..plain.mels).map(|band| first + 0.01 * band as f64).collect();
            for recipe in [MelConfig { stats: vec![row(-3.0), row(0.4)], ..plain.clone() }, plain.clone()] {
                let energy = |band: usize| 1e-3 * 1.05f32.powi(band as i32);
                let mut mel: Vec<f32> = (0..recipe.mels).map(|band| recipe.value(band, energy(band))).collect();
                recipe.amplify(&mut mel, -0.5);
                for (band, &value) in mel.iter().enumerate() {
                    let expected = energy(band) * 0.5f32.powi(recipe.power as i32);
                    assert!((recipe.energy(band, value) / expected - 1.0).abs() < 1e-4, "{recipe:?}");
                    let (slope, intercept) = recipe.nats_line(band);
                    assert!((slope * value + intercept - recipe.nats(band, value)).abs() < 1e-4);
                    let least = recipe.energy(band, recipe.floor_value(band));
                    assert!((f64::from(least) - recipe.floor).abs() < 1e-4 * (recipe.floor + recipe.offset));
                }
            }
        }
    }
}
