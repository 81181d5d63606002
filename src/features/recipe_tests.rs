//! The recipes that have a symmetric window, an offset, zero padding or statistics, on every device.

use super::tests::buzz;
use super::{SharedExtractor, for_each_chunk, limit_range};
use crate::config::{MelConfig, PadMode};
use crate::device::test_devices;

/// The values are from `peer/features.py`, which `peer/check_toolkits.py` holds against the toolkits.
#[test]
fn every_device_matches_pytorch() -> anyhow::Result<()> {
    let named = |name| MelConfig::named(name).unwrap();
    let stats = Vec::from([-3.0, 0.4].map(|first| (0..80).map(|band| first + 0.01 * f64::from(band)).collect()));
    let standardised = |name| MelConfig { stats: stats.clone(), ..named(name) };
    let zero_padded = MelConfig { pad_mode: PadMode::Zeros, win: 801, ..named("nemo") };
    for (recipe, columns, expected) in [
        (named("parallel-wavegan"), 24, [-0.7815, -0.97484, -4.62224, -2.64683]),
        (named("speecht5"), 24, [-0.59966, -1.25257, -4.4313, -2.49697]),
        (named("coqui"), 24, [1.1235, 0.91404, -4.0, -1.33998]),
        (named("coqui-ln"), 24, [-1.86036, -3.05791, -11.01765, -6.0854]),
        (named("nemo"), 24, [-1.8604, -3.05804, -10.54186, -5.89917]),
        (named("bigvgan-44k"), 11, [-2.06063, -3.45868, -10.36179, -4.88915]),
        (zero_padded, 24, [-2.4462, -2.98721, -10.65432, -6.07429]),
        (standardised("parallel-wavegan"), 24, [5.54626, 2.67448, -2.02709, 0.04511]),
        (standardised("whisper"), 37, [9.63229, 4.78726, 1.18912, 3.67105]),
    ] {
        for device in test_devices() {
            let (extractor, mut mel) = (SharedExtractor::new(&device, &recipe)?, Vec::new());
            for_each_chunk(&buzz(6000), &recipe, |chunk, starts, floors| {
                extractor.columns(chunk, starts, floors).map(|columns| mel.extend(columns))
            })?;
            limit_range(&mut mel, &recipe);
            assert_eq!(mel.len(), columns * recipe.mels);
            let mean = (mel.iter().map(|&value| f64::from(value)).sum::<f64>() / mel.len() as f64) as f32;
            let probes = [mel[0], mel[columns / 4 * recipe.mels + recipe.mels / 3], mel[mel.len() - 1], mean];
            let is_near = probes.iter().zip(expected).all(|(probe, expected)| (probe - expected).abs() < 5e-5);
            assert!(is_near, "{probes:?} is not {expected:?} under {}", recipe.recipe);
        }
    }
    Ok(())
}
