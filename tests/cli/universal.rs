//! The built-in voices.

use std::f32::consts::TAU;

use melwave::{Options, Vocoder};
use serde_json::Value;

use crate::scene::Scene;
use crate::support::{in_checkout, number, python, read_wav};

const RATE: f32 = 22_050.0;
/// A tenth of a second.
const BLOCK: usize = 2205;

const VOICES: [&str; 2] = ["universal", "universal-small"];

fn open(voice: &str) -> Vocoder {
    let mut options = Options::default();
    options.recipe = Some("tacotron2".into());
    Vocoder::with_options(voice, &options).unwrap()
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
    VOICES.map(open).into_iter().for_each(check_tones);
}

fn check_tones(vocoder: Vocoder) {
    // Some lie at the centre of a bin, and 685 between two candidates for the pitch.
    let held = [60.0, 65.0, 86.0, 97.0, 220.0, 555.0, 685.0, 1200.0].map(|hertz| (hertz, 0.0));
    for (hertz, octaves) in held.into_iter().chain([(150.0, 1.5)]) {
        let sample = |phase: &mut f32, time: usize| {
            *phase = (*phase + hertz * (octaves * time as f32 / RATE).exp2() / RATE).fract();
            Some(0.3 * (TAU * *phase).sin())
        };
        let tone: Vec<f32> = (0..10 * BLOCK).scan(0.0, sample).collect();
        let spoken = copy(&vocoder, &tone);
        let [got, expected] = [&spoken, &tone].map(|samples| &samples[BLOCK..9 * BLOCK]);
        let cents = 1200.0 * (pitch(got) / pitch(expected)).log2();
        let gain = decibels(got) - decibels(expected);
        assert!(cents.abs() < 15.0 && gain.abs() < 1.0, "{hertz} Hz: {cents} cents, {gain} dB");
        assert!(sharpest(got) < 1.3 * sharpest(expected) + 1e-3, "{hertz} Hz clicks");
    }
}

#[test]
fn whispered_clipped_and_faint_speech_keep_their_level_and_harmonics() {
    VOICES.map(open).into_iter().for_each(check_unusual_speech);
}

fn check_unusual_speech(vocoder: Vocoder) {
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
    VOICES.map(open).into_iter().for_each(check_silence_and_a_wild_frame);
}

fn check_silence_and_a_wild_frame(vocoder: Vocoder) {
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
fn each_is_as_small_and_waits_as_briefly_as_promised() {
    for (voice, bytes, frames) in [("universal", 16_000_000, 16), ("universal-small", 2_000_000, 8)] {
        assert!(in_checkout(&format!("models/{voice}.safetensors")).metadata().unwrap().len() < bytes, "{voice}");
        assert!(open(voice).stream().unwrap().lookahead() <= frames, "{voice}");
    }
}

#[test]
fn each_has_the_model_of_its_config_and_fine_tunes_under_another_geometry() {
    let scene = Scene::new();
    for voice in VOICES {
        let made = scene.melwave("inspect").arg(voice).json()["model"].clone();
        let config: toml::Table = scene.melwave("config").arg(voice).ok().stdout.parse().unwrap();
        for (key, value) in config["model"].as_table().unwrap() {
            assert_eq!(made[key], serde_json::json!(value), "{voice}, {key}");
        }
        let flags = format!("--init {voice} --out tuned-{voice} --recipe cosyvoice2 --steps 1 --batch-size 1");
        scene.melwave("train audio --device-ids cpu").line(&flags).ok();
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
    assert!(error.contains("--recipe") && error.contains("(these fit: bigvgan, vocos, gpt-sovits-v4, f5)"), "{error}");
    for line in ["synth universal - --out a.wav", "export universal --config fine-tune --out a.onnx"] {
        let error = scene.melwave(line).fails(2);
        assert!(error.contains("whisper") && error.contains("cosyvoice2"), "{error}");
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

/// The figures in a row of the card's tables, but for the MOS, which takes a further model.
fn figures(row: &str) -> Vec<f64> {
    let cells = row.split('|').enumerate().filter(|&(index, _)| index > 2 && index != 4);
    let texts = cells.flat_map(|(_, cell)| cell.split(',')).map(str::trim).filter(|text| !text.is_empty());
    texts.map(|text| text.replace('−', "-").parse().unwrap()).collect()
}

#[test]
#[ignore = "needs Python and ../shared"]
fn each_scores_as_the_card_says() {
    // One step of the card's rounding: PESQ, the four figures of the waveform, and the three levels.
    const TOLERANCES: [f64; 8] = [0.01, 0.01, 0.1, 0.1, 0.01, 0.1, 0.1, 0.1];
    let card = std::fs::read_to_string(in_checkout("models/README.md")).unwrap();
    for voice in VOICES {
        let table = card.split_once(&format!("| `{voice}` | Recipe |")).unwrap().1;
        let words = [voice, "../shared/speech", "--rows", "0", "2", "4", "8", "9"];
        let rows = python("scripts/score_voice.py", words);
        assert_eq!(rows.lines().count(), 5, "{rows}");
        for row in rows.lines() {
            let name: String = row.split_inclusive('|').take(3).collect();
            let stated = table.lines().find(|line| line.starts_with(&name)).expect(row);
            assert_eq!(figures(row).len(), figures(stated).len(), "{row}");
            let mut pairs = figures(row).into_iter().zip(figures(stated)).zip(TOLERANCES);
            assert!(pairs.all(|((got, stated), most)| (got - stated).abs() < 1.01 * most), "{row} is not {stated}");
        }
    }
}
