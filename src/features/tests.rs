use super::*;
use crate::config::{LogBase, MelConfig, PadMode, RECIPES};
use crate::device::test_devices;
use melwave_kernels::Isa;
use melwave_kernels::random::Random;

/// A buzz that drops by 72 dB halfway, so that floors and dynamic ranges matter.
fn buzz(len: i64) -> Vec<f32> {
    let loud = |i: i64| ((i * i % 997 - 498) * 8 + (i * 37 % 200 - 100) * 120) as f32 / 32768.0;
    (0..len).map(|i| if i < len / 2 { loud(i) } else { loud(i) / 4096.0 }).collect()
}

fn probes(mel: &[f32], config: &MelConfig, columns: usize) -> [f32; 5] {
    let mels = config.mels;
    assert_eq!(mel.len(), columns * mels, "{config:?}");
    let at = |band: usize, column: usize| mel[column * mels + band];
    let mean = (mel.iter().map(|&value| f64::from(value)).sum::<f64>() / mel.len() as f64) as f32;
    let near_end = (2 * columns - 3) % columns;
    [at(0, 0), at(mels / 3, columns / 4), at(mels - 1, columns - 1), at(mels / 2, near_end), mean]
}

fn assert_probes(samples: i64, config: &MelConfig, columns: usize, expected: [f32; 5]) {
    let probes = probes(&log_mel(&buzz(samples), config), config, columns);
    for (probe, expected) in probes.iter().zip(expected) {
        assert!((probe - expected).abs() < 5e-5, "{probes:?} has no {expected} under {config:?}");
    }
}

/// The values are from `peer/features.py`.
#[test]
fn every_recipe_matches_pytorch() {
    for (name, samples, columns, expected) in [
        ("tacotron2", 6000, 24, [-1.86036, -3.05791, -11.01765, -10.83786, -6.07999]),
        ("tacotron2", 300, 2, [-1.95402, -3.82286, -3.19027, -2.6492, -2.67388]),
        ("nv-wavenet", 6000, 31, [-1.83086, -3.25427, -10.84259, -10.3513, -6.33516]),
        ("hifigan", 6000, 23, [-2.00631, -3.12392, -11.03895, -10.94383, -6.02152]),
        ("bigvgan", 6000, 23, [-2.17589, -2.2824, -10.67688, -11.04565, -6.09098]),
        ("vocos", 6000, 24, [0.99068, 1.77858, -4.86846, -7.005, -1.68994]),
        ("whisper", 6000, 37, [0.85292, 0.41959, -0.79495, -0.79495, -0.01729]),
        ("whisper-v3", 6000, 37, [0.77716, 0.40957, -0.76832, -0.76832, -0.01852]),
    ] {
        assert_probes(samples, &MelConfig::named(name).unwrap(), columns, expected);
    }
}

/// The recipes that have a symmetric window, an offset, zero padding or statistics. The values are from
/// `peer/features.py`, which `peer/check_toolkits.py` holds against the toolkits.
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
            let extractor = SharedExtractor::new(&device, &recipe)?;
            let mut mel = Vec::new();
            for_each_chunk(&buzz(6000), &recipe, |chunk, starts, floors| {
                extractor.columns(chunk, starts, floors).map(|columns| mel.extend(columns))
            })?;
            limit_range(&mut mel, &recipe);
            let [first, early, last, _, mean] = probes(&mel, &recipe, columns);
            let probes = [first, early, last, mean];
            let is_near = probes.iter().zip(expected).all(|(probe, expected)| (probe - expected).abs() < 5e-5);
            assert!(is_near, "{probes:?} is not {expected:?} under {}", recipe.recipe);
        }
    }
    Ok(())
}

/// The values are from librosa, put through each project's formula.
#[test]
fn overrides_give_the_mels_of_other_vocoders() {
    let base = MelConfig { log: LogBase::Log10, fmax: 7600.0, ..MelConfig::default() };
    let long = MelConfig { n_fft: 2048, pad: 1024, ..base.clone() };
    let parallel_wavegan = MelConfig { rate: 24000, win: 1200, hop: 300, fmin: 80.0, floor: 1e-10, ..long.clone() };
    assert_probes(6000, &parallel_wavegan, 21, [-0.54276, -0.90046, -4.45129, -4.1346, -2.38191]);
    let r9y9 = MelConfig { fmin: 125.0, floor: 1e-4, ceiling: 10.0, shift: 4.0, factor: 0.2, ..base };
    assert_probes(6000, &r9y9, 24, [0.64939, 0.6268, 0.0, 0.0, 0.33053]);
    let fatchord =
        MelConfig { win: 1100, hop: 275, fmin: 40.0, fmax: 11025.0, ceiling: 1.0, shift: 5.0, factor: 0.2, ..long };
    assert_probes(6000, &fatchord, 22, [0.88453, 0.8645, 0.13697, 0.10123, 0.5437]);
}

/// One column by the textbook formula, in double precision.
fn plain_column(frame: &[f32], floor: f32, config: &MelConfig) -> Vec<f32> {
    let windowed: Vec<f64> =
        melwave_core::mel::precise_window(config).iter().zip(frame).map(|(w, &x)| w * x as f64).collect();
    let angle = |turn: usize| std::f64::consts::TAU * turn as f64 / config.n_fft as f64;
    let roots: Vec<(f64, f64)> = (0..config.n_fft).map(|turn| angle(turn).sin_cos()).collect();
    let level = |bin: usize| {
        let terms = windowed.iter().enumerate().map(|(time, x)| (x, roots[time * bin % config.n_fft]));
        let (im, re) = terms.fold((0.0, 0.0), |(im, re), (x, (sin, cos))| (im + x * sin, re + x * cos));
        (re * re + im * im + config.epsilon).powf(f64::from(config.power) / 2.0)
    };
    let levels: Vec<f64> = (0..config.bins()).map(level).collect();
    let band = |weights: &[f32]| {
        let energy = weights.iter().zip(&levels).map(|(&weight, level)| f64::from(weight) * level).sum::<f64>() as f32;
        let logarithm = (energy.clamp(config.floor as f32, config.largest_energy()) + config.offset as f32).ln()
            * config.log.per_nat();
        (logarithm.max(floor) + config.shift as f32) * config.factor as f32
    };
    MelBasis::after_emphasis(config).dense().chunks(config.bins()).map(band).collect()
}

#[test]
fn every_device_computes_the_textbook_columns_at_any_frame_length() {
    let odd = [(16, 16), (97, 97), (105, 64), (118, 117), (600, 401), (2048, 1100)];
    let odd = odd.map(|(n_fft, win)| MelConfig { n_fft, win, mels: 13, ceiling: 0.02, ..MelConfig::default() });
    let noise = buzz(6000);
    // Most bands of a pure tone hold only rounding errors, which the lowest floors let through.
    let tone: Vec<f32> = (0..6000).map(|i| (0.9 * (f64::from(i) * 0.31).sin()) as f32).collect();
    for config in RECIPES.map(|name| MelConfig::named(name).unwrap()).iter().chain(&odd) {
        let starts = [0, 7, 7, 2900, 6000 - config.n_fft as u32, 6000, 7001];
        let floors = [f32::NEG_INFINITY, -4.5, -20.0, -6.0, f32::NEG_INFINITY, -30.0, -30.0];
        let samples = [&noise[..], &tone].concat();
        let columns =
            starts.iter().zip(floors).map(|(&at, floor)| plain_column(&samples[at as usize..], floor, config));
        let expected: Vec<f32> = columns.flatten().collect();
        for device in test_devices() {
            let mel = SharedExtractor::new(&device, config).unwrap().columns(&samples, &starts, &floors).unwrap();
            let errors: Vec<f32> = mel.iter().zip(&expected).map(|(a, b)| (a - b).abs()).collect();
            assert_eq!(errors.len(), expected.len());
            assert!(errors.iter().all(|&error| error < 1e-3), "{config:?}");
            assert!(errors.iter().sum::<f32>() < 1e-5 * errors.len() as f32, "{config:?}");
        }
    }
}

/// A tone over ever fainter noise passes from frames that single precision can do to those that it cannot.
#[test]
fn every_instruction_set_is_accurate_in_each_column_whatever_its_neighbours() {
    let mut random = Random::new("faint noise", &[]);
    for (n_fft, power, floor) in [
        (16, 1, 1e-9),
        (32, 2, 1e-14),
        (128, 1, 1e-9),
        (256, 2, 1e-14),
        (400, 2, 1e-14),
        (480, 1, 1e-9),
        (512, 1, 1e-9),
    ] {
        let config = MelConfig { n_fft, win: n_fft, power, floor, mels: 7, ..MelConfig::default() };
        let starts: Vec<u32> = (0..37).map(|column| column * n_fft as u32).collect();
        let sample = |i: usize| (i as f64 * 0.31).sin() as f32 + random.within(0.65f32.powi((i / n_fft) as i32));
        let samples: Vec<f32> = (0..starts.len() * n_fft).map(sample).collect();
        for isa in Isa::available() {
            let analyzer = Analyzer::with_basis(&config, MelBasis::after_emphasis(&config), isa);
            let columns = |starts: &[u32]| {
                let mut mel = vec![0.0; starts.len() * config.mels];
                analyzer.columns(&samples, starts, &vec![f32::NEG_INFINITY; starts.len()], &mut mel);
                mel
            };
            for (&start, column) in starts.iter().zip(columns(&starts).chunks(config.mels)) {
                let expected = plain_column(&samples[start as usize..], f32::NEG_INFINITY, &config);
                let error: f32 = column.iter().zip(expected).map(|(got, expected)| (got - expected).abs()).sum();
                assert!(error < 3e-5 * config.mels as f32, "{error} at {start} of {n_fft} on {isa:?}");
                assert_eq!(column, columns(&[start]), "at {start} of {n_fft} on {isa:?}");
            }
        }
    }
}
