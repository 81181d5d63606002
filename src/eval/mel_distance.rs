//! How far the mel of generated speech is from its original's.

use super::equally_long;
use crate::config::MelConfig;
use crate::features::log_mel;

/// The mean absolute difference between the log-mels of two clips.
pub fn mel_l1(original: &[f32], copy: &[f32], config: &MelConfig) -> f64 {
    let [first, second] = equally_long(original, copy).map(|clip| log_mel(clip, config));
    first.iter().zip(&second).map(|(a, b)| f64::from((a - b).abs())).sum::<f64>() / first.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    #[test]
    fn a_gain_is_a_distance_of_its_logarithm() {
        let mut random = Random::new("mel distance", &[]);
        let noise: Vec<f32> = (0..6_000).map(|_| random.within(0.3)).collect();
        let louder: Vec<f32> = noise[..5_000].iter().map(|sample| 2.0 * sample).collect();
        assert_eq!(mel_l1(&noise, &noise, &MelConfig::default()), 0.0);
        assert!((mel_l1(&noise, &louder, &MelConfig::default()) - 2f64.ln()).abs() < 1e-5);
    }
}
