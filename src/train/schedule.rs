//! What each step brings: the optimizer's scalars, and the chores that fall due.

use std::f64::consts::PI;

use crate::config::TrainConfig;
use crate::kernels::flat::AdamW;

const BETAS: (f64, f64) = (0.9, 0.99);

/// A linear warm-up under a cosine that ends at a fiftieth of the peak. Steps count from 1.
pub fn learning_rate(config: &TrainConfig, step: u64) -> f32 {
    let warmth = (step as f64 / config.warmup_steps.max(1) as f64).min(1.0);
    let cosine = (PI * (step - 1) as f64 / config.steps as f64).cos();
    (config.learning_rate * warmth * (0.02 + 0.49 * (1.0 + cosine))) as f32
}

pub fn adamw(config: &TrainConfig, step: u64) -> AdamW {
    let updates = step as f64;
    AdamW {
        learning_rate: learning_rate(config, step),
        beta1: BETAS.0 as f32,
        beta2: BETAS.1 as f32,
        epsilon: 1e-8,
        weight_decay: config.weight_decay as f32,
        first_correction: (1.0 - BETAS.0.powf(updates)) as f32,
        second_correction: (1.0 - BETAS.1.powf(updates)) as f32,
        clip_norm: if config.clip_norm > 0.0 { config.clip_norm as f32 } else { f32::INFINITY },
        ema_decay: config.ema_decay.min((1.0 + updates) / (10.0 + updates)) as f32,
    }
}

impl TrainConfig {
    /// Every chore is also due at the last step.
    pub(super) fn is_due(&self, step: u64, interval: u64) -> bool {
        step.is_multiple_of(interval) || step >= self.steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_learning_rate_warms_up_and_decays() {
        let config = TrainConfig { steps: 1000, ..TrainConfig::default() };
        for (step, expected) in [(1, 3e-5), (100, 2.929_472e-3), (501, 1.53e-3), (1000, 6.000_725e-5)] {
            assert!((learning_rate(&config, step) / expected - 1.0).abs() < 1e-5, "step {step}");
        }
        assert_eq!(learning_rate(&TrainConfig { warmup_steps: 0, ..config }, 1), 3e-3);
    }

    #[test]
    fn the_ema_forgets_quickly_at_first() {
        let decay = |ema_decay, step| adamw(&TrainConfig { ema_decay, ..TrainConfig::default() }, step).ema_decay;
        assert_eq!([decay(0.999, 8), decay(0.999, 100_000), decay(0.0, 8)], [0.5, 0.999, 0.0]);
    }
}
