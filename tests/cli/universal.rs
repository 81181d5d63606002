//! The built-in voice.

use std::f32::consts::TAU;

use melwave::{Options, Vocoder};
use serde_json::Value;

use crate::scene::Scene;
use crate::support::{in_checkout, number, python, read_wav};

const RATE: f32 = 22_050.0;
/// A tenth of a second.
const BLOCK: usize = 2205;

fn universal() -> Vocoder {
    let mut options = Options::default();
    options.recipe = Some("tacotron2".into());
    Vocoder::with_options("universal", &options).unwrap()
}

fn copy(vocoder: &Vocoder, signal: &[f32]) -> Vec<f32> {
    vocoder.speak(&vocoder.mel(signal).unwrap()).unwrap()[..signal.len()].to_vec()
}

fn decibels(signal: &[f32]) -> f32 {
    10.0 * (signal.iter().map(|sample| sample * sample).sum::<f32>() / signal.len() as f32).log10()
}

fn low_pass(five: &[f32]) -> f32 {
    (five[0] + 4.0 * five[1] + 6.0 * five[2] + 4.0 * five[3] + five[4]) / 16.0
}

/// By the rising zero crossings.
fn pitch(tone: &[f32]) -> f32 {
    let pairs = tone.windows(2).enumerate().filter(|(_, pair)| pair[0] < 0.0 && pair[1] >= 0.0);
    let times: Vec<f32> = pairs.map(|(time, pair)| time as f32 + pair[0] / (pair[0] - pair[1])).collect();
    RATE * (times.len() - 1) as f32 / (times[times.len() - 1] - times[0])
}

/// A click stands out in the second difference.
fn sharpest(signal: &[f32]) -> f32 {
    signal.windows(3).map(|three| (three[0] - 2.0 * three[1] + three[2]).abs()).fold(0.0, f32::max)
}

/// Two seconds of speech, which are the voice's own.
fn speech() -> Vec<f32> {
    let scene = Scene::new();
    scene.melwave("synth universal --device-ids cpu --out a.wav").arg(in_checkout("data/demo/synthetic-02.flac")).ok();
    read_wav(scene.path("a.wav")).0[..20 * BLOCK].iter().map(|&sample| f32::from(sample) / 32768.0).collect()
}

#[test]
fn tones_and_a_glide_keep_their_pitch_and_level() {
    let vocoder = universal();
    let held = [60.0, 97.0, 220.0, 555.0, 1200.0].map(|hertz| (hertz, 0.0, 10));
    // At the centre of a bin a tone wavers most, and one second of it may be just over 50 cents off.
    let centred = [65.0, 86.0].map(|hertz| (hertz, 0.0, 20));
    for (hertz, octaves, blocks) in held.into_iter().chain(centred).chain([(150.0, 1.5, 10)]) {
        let sample = |phase: &mut f32, time: usize| {
            *phase = (*phase + hertz * (octaves * time as f32 / RATE).exp2() / RATE).fract();
            Some(0.3 * (TAU * *phase).sin())
        };
        let tone: Vec<f32> = (0..blocks * BLOCK).scan(0.0, sample).collect();
        let spoken = copy(&vocoder, &tone);
        let [got, expected] = [&spoken, &tone].map(|samples| &samples[BLOCK..(blocks - 1) * BLOCK]);
        let cents = 1200.0 * (pitch(got) / pitch(expected)).log2();
        let gain = decibels(got) - decibels(expected);
        assert!(cents.abs() < 50.0 && gain.abs() < 1.0, "{hertz} Hz: {cents} cents, {gain} dB");
        assert!(sharpest(got) < 1.3 * sharpest(expected) + 1e-3, "{hertz} Hz clicks");
    }
}

#[test]
fn whispered_clipped_and_faint_speech_keep_their_level_and_harmonics() {
    let vocoder = universal();
    let speech = speech();
    // Noise through one formant, as loud as the speech is at each moment.
    let mut noise = 1_u32;
    let mut past = [0.0; 2];
    let mut loudness = 0.0;
    let whisper = |sample: &f32| {
        noise = noise.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        loudness += 0.005 * (sample.abs() - loudness);
        past = [noise as i32 as f32 / 2e9 + 1.6 * past[0] - 0.85 * past[1], past[0]];
        0.2 * loudness * past[0]
    };
    let cases: [(&str, Vec<f32>); 3] = [
        ("whispered", speech.iter().map(whisper).collect()),
        ("clipped", speech.iter().map(|sample| (8.0 * sample).clamp(-1.0, 1.0)).collect()),
        ("faint", speech.iter().map(|sample| 0.01 * sample).collect()),
    ];
    for (name, signal) in cases {
        let spoken = copy(&vocoder, &signal);
        let heard = |(_, expected): &(&[f32], &[f32])| decibels(expected) > decibels(&signal) - 20.0;
        // Above 8 kHz the voice can only guess.
        let [got, expected] = [&spoken, &signal].map(|all| Vec::from_iter(all.windows(5).map(low_pass)));
        for (got, expected) in got.chunks(BLOCK).zip(expected.chunks(BLOCK)).filter(heard) {
            assert!((decibels(got) - decibels(expected)).abs() < 2.0, "{name}");
        }
        assert!(sharpest(&got) < 2.0 * sharpest(&expected), "{name} speech clicks");
        let [got, expected] = [&spoken, &signal].map(|samples| vocoder.mel(samples).unwrap());
        let distance = got.iter().zip(&expected).map(|(a, b)| (a - b).abs()).sum::<f32>() / got.len() as f32;
        assert!(distance < 0.25, "{name}: {distance}");
    }
}

#[test]
fn silence_is_silent_and_a_wild_frame_spoils_only_its_neighbours() {
    let vocoder = universal();
    assert!(copy(&vocoder, &[0.0; BLOCK]).iter().all(|&sample| sample == 0.0));
    let mut mel = vocoder.mel(&speech()).unwrap();
    let hop = vocoder.hop();
    let plain = vocoder.speak(&mel).unwrap();
    mel[80 * vocoder.mels()..][..vocoder.mels()].fill(50.0);
    let wild = vocoder.speak(&mel).unwrap();
    for frames in [0..32, 32..64, 96..128, 128..160] {
        let [wild, plain] = [&wild, &plain].map(|samples| decibels(&samples[frames.start * hop..frames.end * hop]));
        assert!((wild - plain).abs() < 0.5, "{frames:?}");
    }
}

#[test]
fn it_serves_every_command_unless_a_model_has_its_name() {
    let scene = Scene::new();
    assert_eq!(scene.melwave("inspect universal").json()["model"]["kind"], "spectral");
    assert!(number(&scene.melwave("eval universal audio/6.wav --device-ids cpu").json()["mel_l1"]) < 0.5);
    assert_eq!(scene.melwave("export universal --recipe vocos --out a.onnx").json()["rate"], 24000);
    scene.melwave("train audio --init universal --out tuned --steps 1 --batch-size 1 --device-ids cpu").ok();
    let config: toml::Table = String::from_utf8(scene.read("tuned/config.toml")).unwrap().parse().unwrap();
    assert!(config["train"]["learning_rate"].as_float().unwrap() < 1e-3);
    assert_eq!(serde_json::from_slice::<Value>(&scene.read("tuned/command.json")).unwrap()["init"], "universal");

    scene.train("universal", "--steps=1").ok();
    assert_eq!(scene.melwave("inspect universal/model.safetensors").json()["model"]["kind"], "wavenet");
    assert!(scene.melwave("eval universal audio/6.wav --device-ids cpu").json()["nll"].is_f64());
}

#[test]
fn other_programs_mels_need_a_recipe_and_a_dataset_brings_its_own() {
    let scene = Scene::new();
    scene.melwave("preprocess audio/6.wav --out set --npy --recipe vocos --device-ids cpu").ok();
    let error = scene.melwave("synth universal set/mel/6.npy --out a.wav").fails(2);
    assert!(error.contains("--recipe") && error.contains("(these fit: bigvgan, vocos, f5)"), "{error}");
    for line in ["synth universal - --out a.wav", "export universal --config fine-tune --out a.onnx"] {
        let error = scene.melwave(line).fails(2);
        assert!(error.contains("hifigan, bigvgan") && !error.contains("whisper"), "{error}");
    }
    assert!(!scene.path("a.wav").exists() && !scene.path("a.onnx").exists());

    std::fs::write(scene.path("mel.toml"), "[mel]\nrecipe = 'vocos'").unwrap();
    let spoken = |input: &str| {
        scene.melwave("synth universal --device-ids cpu --out a.wav").line(input).ok();
        read_wav(scene.path("a.wav"))
    };
    let expected = spoken("set/mel/6.npy --recipe vocos");
    assert_eq!(expected.1, 24000);
    for input in ["set", "set/mel/6.npy --recipe mel.toml", "set/mel/6.npy --set mel.recipe=vocos"] {
        assert!(spoken(input) == expected, "{input}");
    }
    assert!(number(&scene.melwave("eval universal set --device-ids cpu").json()["mel_l1"]) < 0.5);
}

/// The PESQ and the three levels in a row of the card's figures.
fn figures_on_the_card(row: &str) -> Vec<f64> {
    let card = std::fs::read_to_string(in_checkout("models/README.md")).unwrap();
    let table = card.split_once("### Figures").unwrap().1;
    let line = table.lines().find_map(|line| line.strip_prefix(&format!("| {row} |"))).expect(row);
    let cells: Vec<&str> = line.split('|').collect();
    let figures = std::iter::once(cells[0]).chain(cells[3].split(','));
    figures.map(|figure| figure.trim().replace('−', "-").parse().unwrap()).collect()
}

#[test]
#[ignore = "needs Python and ../shared"]
fn it_scores_as_its_card_says() {
    // Twice the card's rounding. Its figures are of seed 0 in f32, which AVX2 and AVX-512 score alike to 0.001.
    const TOLERANCES: [(&str, f64); 4] = [("pesq", 0.01), ("8k_db", 0.1), ("9k_db", 0.1), ("10k_db", 0.1)];
    let scene = Scene::new();
    let speech = in_checkout("../shared/speech/ljspeech/test");
    let voices = in_checkout("../shared/speech/voices/test");
    let blurred = scene.path("blurred");
    python("peer/smooth.py", [&speech, &blurred]);
    for (row, originals, input, recipe) in [
        ("LJ Speech", &speech, &speech, "tacotron2"),
        ("LJ Speech through `peer/smooth.py`", &speech, &blurred, "tacotron2"),
        ("Unheard speakers", &voices, &voices, "tacotron2"),
        ("The same as `hifigan` mels", &voices, &voices, "hifigan"),
        ("The same as `bigvgan` mels", &voices, &voices, "bigvgan"),
        ("The same as `vocos` mels", &voices, &voices, "vocos"),
    ] {
        let flags = format!("--recipe {recipe} --seed 0 --device-ids cpu --precision f32 --out copies");
        scene.melwave("synth universal").arg(input).line(&flags).ok();
        let scores = python("peer/quality.py", [originals, &scene.path("copies")]);
        let scores: Value = serde_json::from_str(&scores).unwrap();
        let stated = figures_on_the_card(row);
        assert_eq!(stated.len(), TOLERANCES.len(), "{row}");
        for ((name, tolerance), stated) in TOLERANCES.into_iter().zip(stated) {
            assert!((number(&scores[name]) - stated).abs() <= tolerance, "{row}: {name} is not {stated} in {scores}");
        }
    }
}
