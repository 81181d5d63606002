//! Recipes that nobody has named, so that a voice learns to speak any.

use melwave_kernels::random::Random;

use super::{MelConfig, MelNorm, MelScale};

/// In `train.recipes`.
pub const RANDOM: &str = "random";
/// It stands for so many, since each keeps its tables on the device.
pub const RANDOM_COUNT: usize = 96;

const RATES: [u32; 6] = [16_000, 22_050, 24_000, 32_000, 44_100, 48_000];
/// Those whose prime factors are small, and the usual ones twice.
const FFT_SIZES: [usize; 14] = [400, 512, 512, 640, 768, 800, 1024, 1024, 1200, 1280, 1536, 1920, 2048, 2048];
const WINDOW_SECONDS: std::ops::Range<f64> = 0.02..0.09;
/// With a shorter one, the loss would need longer items than it does under any named recipe.
const LEAST_HOP_SECONDS: f64 = 0.005;

pub fn random_recipe(seed: u64, index: usize) -> MelConfig {
    let mut random = Random::new("random recipe", &[seed, index as u64]);
    let rate = RATES[index % RATES.len()];
    let nyquist = f64::from(rate) / 2.0;
    let sizes: Vec<usize> =
        FFT_SIZES.into_iter().filter(|&size| WINDOW_SECONDS.contains(&(size as f64 / f64::from(rate)))).collect();
    let n_fft = sizes[random.below(sizes.len())];
    // The usual value for a share of the draws, and else any in the range.
    let mut draw = |usual: f64, share: f32, [low, high]: [f64; 2]| {
        if random.unit() < share { usual } else { low + (high - low) * f64::from(random.unit()) }
    };
    let win = (n_fft as f64 * draw(1.0, 0.65, [0.55, 1.0])) as usize / 2 * 2;
    let hop = (win as f64 / draw(4.0, 0.5, [2.1, 6.5])).max(LEAST_HOP_SECONDS * f64::from(rate)) as usize;
    let hop = hop.next_multiple_of(4).max(n_fft.div_ceil(8)).min(win / 2);
    let mels = draw(80.0, 0.3, [56.0, 160.0]) as usize;
    let fmin = draw(0.0, 0.6, [20.0, 100.0]).round();
    let fmax = draw(nyquist, 0.4, [7000.0, nyquist.min(16_000.0)]).round();
    let base = MelConfig {
        recipe: format!("{RANDOM} {}", index + 1),
        rate,
        n_fft,
        win,
        hop,
        pad: n_fft / 2,
        mels,
        fmin,
        fmax,
        ..MelConfig::default()
    };
    let base = if random.unit() < 0.3 { MelConfig { scale: MelScale::Htk, norm: MelNorm::None, ..base } } else { base };
    if random.unit() < 0.15 { MelConfig { power: 2, floor: 1e-10, ..base } } else { base }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::architecture::SpectralConfig;
    use crate::config::TrainConfig;

    #[test]
    fn the_pitch_source_speaks_every_one() {
        for (seed, index) in (0..20).flat_map(|seed| (0..RANDOM_COUNT).map(move |index| (seed, index))) {
            let recipe = random_recipe(seed, index);
            SpectralConfig::pitched(0, 1, 1, 1).require_fit(&recipe, &recipe).unwrap();
        }
    }

    #[test]
    fn steps_follow_each_name_as_often_as_it_is_listed() {
        let recipes = ["vocos", RANDOM, "whisper", "vocos"].map(String::from).to_vec();
        let train = TrainConfig { recipes, ..TrainConfig::default() };
        let all = train.distinct_recipes();
        let drawn: Vec<&str> = (1..=4000).map(|step| &*all[train.recipe_of_step(step) - 1].recipe).collect();
        for (start, expected) in [("vocos", 2000), (RANDOM, 1000), ("whisper", 1000)] {
            assert!(drawn.iter().filter(|name| name.starts_with(start)).count().abs_diff(expected) < 100, "{start}");
        }
        assert!(all.iter().all(|recipe| drawn.contains(&&*recipe.recipe)));
    }
}
