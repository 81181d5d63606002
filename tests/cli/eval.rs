//! `melwave eval`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Melwave, in_checkout, melwave, number, python, read_wav, with_tiny_model};

#[test]
fn the_score_is_the_same_on_any_devices_and_kernels_and_from_a_dataset() {
    let folder = with_tiny_model("");
    let eval = |flags: &str| melwave(&folder).line("eval run --precision f32").line(flags).json();
    let plain = eval("wavs");
    assert_eq!(plain["samples"], (103 + 25 + 4) * 256);
    assert_eq!(plain["clips"][2]["name"], "deep/c");
    melwave(&folder).line("preprocess wavs --out dataset").ok();
    let shared = eval("wavs --device-ids cpu:0,cpu:1 --primary cpu:1");
    assert!(shared["devices"].as_array().unwrap().iter().all(|device| number(&device["clips"]) > 0.0), "{shared}");
    for other in [shared, eval("dataset"), eval("wavs --kernels reference")] {
        assert_eq!(other["samples"], plain["samples"]);
        assert!((number(&other["nll"]) - number(&plain["nll"])).abs() < 1e-4, "{other} against {plain}");
    }
}

#[test]
fn free_generation_is_measured_for_each_clip_beside_griffin_lim() {
    let folder = with_tiny_model("");
    let result = melwave(&folder).line("eval run wavs --generate").json();
    let clips = result["clips"].as_array().unwrap();
    let mean = clips.iter().map(|clip| number(&clip["mel_l1"])).sum::<f64>() / 3.0;
    assert!((number(&result["mel_l1"]) - mean).abs() < 1e-9);
    assert!(number(&result["griffin_lim"]["mel_l1"]) < mean / 2.0, "two steps of training make only noise: {result}");
    assert!(clips[2]["stoi"].is_null() && number(&result["stoi"]) < number(&result["griffin_lim"]["stoi"]));
    let table = melwave(&folder).line("eval run wavs/deep --generate").ok().stdout;
    assert!(table.contains("Griffin-Lim") && table.contains("-  c\n"), "{table}");
}

#[test]
fn a_model_or_dataset_of_another_recipe_is_refused_with_the_difference() {
    let folder = with_tiny_model("");
    melwave(&folder).line("preprocess wavs --out dataset --recipe hifigan").ok();
    assert!(melwave(&folder).line("eval run dataset").fails(2).contains("mel.pad is 384, not 512"));
    assert!(melwave(&folder).line("eval run wavs --set mel.hop=200").fails(2).contains("mel.hop is 256, not 200"));
}

/// It would end a script, an attribute or an address that took it for more than text. Windows allows less in a name.
const ODD_NAME: &str = if cfg!(windows) {
    "b '#%20&é声"
} else {
    "b \"'#%20?&é声<!-- script --><img src=x onerror=alert(1)></script>"
};
const NAMES: [&str; 3] = ["a", ODD_NAME, "c"];

fn write_wav(path: PathBuf, rate: u32, samples: impl IntoIterator<Item = i16>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let format =
        hound::WavSpec { channels: 1, sample_rate: rate, bits_per_sample: 16, sample_format: hound::SampleFormat::Int };
    let mut writer = hound::WavWriter::create(path, format).unwrap();
    samples.into_iter().for_each(|sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
}

/// A tiny `model`, speech in `wavs`, and in `theirs` the same at half the level, 441 samples late and a little longer.
fn with_rival() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy("tests/fixtures/models/pitched.safetensors", folder.path().join("model")).unwrap();
    let demo = in_checkout("data/demo/synthetic-02.flac");
    melwave(&folder).line("synth griffin-lim --out speech.wav").arg(demo).ok();
    let speech = read_wav(folder.path().join("speech.wav")).0;
    for (name, clip) in NAMES.iter().zip(speech.chunks(speech.len() / 3)) {
        // Griffin-Lim leaves the top band empty, so a faint whistle fills it.
        let whistle = [80, -65, 25, 25, -65].into_iter().cycle();
        let half: Vec<i16> =
            clip.iter().zip(whistle).map(|(sample, whistle)| sample / 4 + whistle).take(33_000).collect();
        write_wav(folder.path().join(format!("wavs/{name}.wav")), 22_050, half.iter().map(|sample| 2 * sample));
        let copy = [&[0; 441][..], &half, &[0; 900]].concat();
        write_wav(folder.path().join(format!("theirs/{name}_generated.wav")), 22_050, copy);
    }
    folder
}

fn eval(folder: impl AsRef<Path>, flags: &str) -> Melwave {
    melwave(folder).line("eval model wavs --device-ids cpu --recipe tacotron2").line(flags)
}

/// What the page in `folder` shows.
fn report(folder: &Path) -> Value {
    let html = fs::read_to_string(folder.join("index.html")).unwrap();
    let data = html.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    serde_json::from_str::<Value>(data).unwrap()["report"].take()
}

/// The samples of each track of the page's first clip that the blind test may shuffle.
fn matched_sounds(folder: &Path) -> Vec<Vec<i16>> {
    let report = report(folder);
    let matched = report["clips"][0]["tracks"].as_array().unwrap().iter().filter(|track| track["matched"] == true);
    matched.map(|track| read_wav(folder.join(track["audio"].as_str().unwrap())).0).collect()
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
}

#[test]
fn another_vocoders_copies_are_measured_and_heard_without_their_delay_or_level() {
    let folder = with_rival();
    let result = eval(&folder, "--against theirs --against griffin-lim --report report").json();
    let theirs = &result["against"][0];
    assert_eq!(theirs["name"], "theirs");
    assert_eq!(theirs["delay_ms"], 20.0);
    assert!(number(&theirs["stoi"]) > 0.9999 && number(&theirs["pitch_cents"]) < 0.01, "{theirs}");
    assert!(theirs["pitch_misses"] == 0.0 && number(&theirs["mel_l1"]) < 1e-3, "{theirs}");
    assert_eq!(result["bands_hz"], serde_json::json!([60, 250, 500, 1000, 2000, 4000, 8000, 11025]));
    assert!(theirs["level_db"].as_array().unwrap().iter().all(|level| (number(level) + 6.02).abs() < 0.02));
    assert_eq!(result["against"][1]["mel_l1"], result["griffin_lim"]["mel_l1"]);

    assert_eq!(Path::new(result["report"].as_str().unwrap()), Path::new("report/index.html"));
    let page = folder.path().join("report");
    assert_eq!(report(&page)["clips"][1]["name"], ODD_NAME);
    let sounds = matched_sounds(&page);
    assert!(sounds.len() == 4 && sounds.iter().all(|sound| sound.len() == sounds[0].len()));
    assert!(sounds[0] == sounds[2] && sounds[0].iter().any(|&sample| sample > 500));
}

#[test]
fn a_copy_or_a_model_at_another_rate_is_compared_at_the_models() {
    let folder = with_rival();
    melwave(&folder).line("synth griffin-lim wavs --recipe nv-wavenet --out narrow").ok();
    fs::copy(folder.path().join("speech.wav"), folder.path().join("narrow/stray.wav")).unwrap();
    write_wav(folder.path().join("narrow/not-melwaves.wav"), 8_000, [0; 9]);
    let narrow = &eval(&folder, "--against narrow").json()["against"][0];
    let levels: Vec<f64> = narrow["level_db"].as_array().unwrap().iter().map(number).collect();
    assert!(number(&narrow["stoi"]) > 0.9 && number(&narrow["delay_ms"]).abs() < 2.0, "{narrow}");
    assert!(levels[..5].iter().all(|level| level.abs() < 1.5) && levels[6] < -6.0, "{narrow}");

    melwave(&folder).line("train wavs --out slow --steps 1 --recipe nv-wavenet").args(crate::support::TINY).ok();
    let both = melwave(&folder).line("eval model wavs/a.wav --against slow --report report").json();
    let alone = melwave(&folder).line("eval slow wavs/a.wav --generate").json();
    let level = |figures: &Value| number(&figures["level_db"][4]);
    assert!((level(&both["against"][0]) - level(&alone)).abs() < 1.0, "{both} against {alone}");
    assert!(eval(&folder, "--against slow").fails(2).contains("--against slow: "));
}

#[test]
fn a_clip_without_a_usable_copy_is_skipped_for_all_and_another_clips_copy_gets_no_figures() {
    let folder = with_rival();
    let theirs = |name: &str| folder.path().join(format!("theirs/{name}_generated.wav"));
    fs::rename(theirs("c"), theirs("a")).unwrap();
    fs::write(theirs(ODD_NAME), "RIFF").unwrap();
    let result = eval(&folder, "--against theirs --report report").json();
    assert_eq!(result["clips"].as_array().unwrap().len(), 1);
    assert!(result["skipped"][0]["reason"].as_str().unwrap().starts_with("cannot read the copy theirs"));
    assert_eq!(result["skipped"][1]["reason"], "theirs has no copy of c");
    assert!(result["against"][0]["mel_l1"].is_null() && result["against"][0]["level_db"][0].is_f64());
    assert_eq!(matched_sounds(&folder.path().join("report")).len(), 2);
    assert!(eval(&folder, "--against theirs").ok().stdout.contains("theirs (only levels for 1 clip out of step"));

    assert!(eval(&folder, "--against theirs --strict").fails(1).contains("cannot read the copy"));
    fs::remove_file(theirs("a")).unwrap();
    assert!(eval(&folder, "--against theirs").fails(2).contains("theirs has no copy of a"));
    assert!(eval(&folder, "--against nowhere").fails(2).contains("--against nowhere does not exist"));
}

#[test]
fn a_tts_models_mels_are_spoken_with_or_without_the_recordings_timing() {
    let folder = with_rival();
    melwave(&folder).line("preprocess wavs --out set --npy").ok();
    let own = eval(&folder, "").json();
    let forced = eval(&folder, "--mels set/mel").json();
    assert!((number(&forced["mel_l1"]) - number(&own["mel_l1"])).abs() < 1e-6, "{forced} against {own}");
    assert!(melwave(&folder).line("eval universal wavs --mels set/mel").fails(2).contains("--recipe tacotron2"));
    assert!(eval(&folder, "--mels theirs").fails(2).contains("the clip a has no mel file"));

    fs::copy(folder.path().join("set/mel/c.npy"), folder.path().join("set/mel/a.npy")).unwrap();
    fs::copy(folder.path().join("theirs/c_generated.wav"), folder.path().join("theirs/a_generated.wav")).unwrap();
    melwave(&folder).line("synth model set/mel --recipe tacotron2 --out spoken").ok();
    let free = eval(&folder, "--mels set/mel --against spoken --against theirs --report report").json();
    assert!(free["clips"][0]["stoi"].is_null() && free["clips"][2]["stoi"].is_f64(), "{free}");
    let sounds = matched_sounds(&folder.path().join("report"));
    assert_eq!(sounds.len(), 3, "all but the recording");
    assert!(sounds[0].iter().zip(&sounds[1]).all(|(own, spoken)| own.abs_diff(*spoken) <= 16));
    assert_eq!(sounds[0].len(), sounds[2].len());
}

#[test]
fn a_report_replaces_only_an_untouched_report() {
    let folder = with_rival();
    let page = folder.path().join("report");
    let media = || Vec::from_iter(contents(&page.join("media")).into_keys().skip(1));
    eval(&folder, "--against theirs --report report").ok();
    assert_eq!(media().len(), 3 * 3 * 2);
    let notes = [page.join("notes.txt"), page.join("media/mine.wav")];
    notes.iter().for_each(|file| fs::write(file, "mine").unwrap());
    eval(&folder, "--report report").ok();
    assert!(media().len() == 3 * 2 * 2 + 1 && notes.iter().all(|file| file.exists()));

    let refused = |command: Melwave, cause: &str| {
        let before = contents(folder.path());
        let stderr = command.fails(2);
        assert!(stderr.contains(cause) && contents(folder.path()) == before, "{stderr}");
    };
    let sound = page.join(report(&page)["clips"][0]["tracks"][0]["audio"].as_str().unwrap());
    refused(melwave(&folder).line("eval model --report report").arg(&sound), "would overwrite the input");
    refused(eval(&folder, "--report model"), "model is a file");
    refused(eval(&folder, "--report new --against nowhere"), "does not exist");
    for file in [sound, page.join("index.html")] {
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, [b"edited", &bytes[6..]].concat()).unwrap();
        refused(eval(&folder, "--report report"), "which melwave did not write");
        fs::write(&file, bytes).unwrap();
    }
}

#[test]
#[ignore = "needs Node.js and Chromium"]
fn the_report_plays_and_takes_blind_choices_in_chromium() {
    let folder = with_rival();
    eval(&folder, "--against theirs --report").arg("a #1 100%").ok();
    let mut node = Command::new("node");
    node.arg("tests/browser/report.js").arg(folder.path().join("a #1 100%")).args(NAMES);
    Melwave(node).ok();
}

#[test]
#[ignore = "reads ../shared and needs Praat and SciPy"]
fn pitch_and_levels_are_those_of_praat_and_scipy() {
    python("tests/cli/check_eval.py", ["../shared/speech/ljspeech/test"]);
}

fn test_clips() -> Vec<PathBuf> {
    let entries = in_checkout("../shared/speech/ljspeech/test").read_dir().unwrap();
    let mut clips: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    clips.sort();
    clips.truncate(3);
    clips
}

fn assert_agrees_with_pytorch(model: &Path) {
    let clips = test_clips();
    let arguments = [model].into_iter().chain(clips.iter().map(PathBuf::as_path));
    let expected: Value = serde_json::from_str(&python("peer/score.py", arguments.clone())).unwrap();
    for (precision, tolerance) in [("f32", 1e-3), ("bf16", 1e-2)] {
        let flags = ["--kernels", "fused", "--precision", precision];
        let result = melwave(".").arg("eval").args(arguments.clone()).args(flags).json();
        assert_eq!(result["samples"], expected["samples"]);
        assert!(
            (number(&result["nll"]) - number(&expected["nll"])).abs() < tolerance,
            "{precision}: {result} against {expected}"
        );
    }
}

#[test]
#[ignore = "reads ../shared and needs PyTorch"]
fn models_that_pytorch_trained_score_as_in_pytorch() {
    for name in ["wavenet-base", "lstm-small"] {
        assert_agrees_with_pytorch(&in_checkout(&format!("../shared/models/{name}.safetensors")));
    }
}

#[test]
#[ignore = "reads ../shared and needs PyTorch"]
fn models_that_melwave_trained_score_as_in_pytorch() {
    let lstm = "--config lstm-small --set model.layers=3 --set model.hidden=64 --set model.dropout=0.1 --batch-size 8";
    for flags in ["--config demo --set audio.bits=9 --set mel.recipe=hifigan", lstm] {
        let run = tempfile::tempdir().unwrap();
        let schedule = "--steps 40 --set train.warmup_steps=5";
        melwave(".").line("train data/demo --out").arg(run.path()).line(schedule).line(flags).ok();
        assert_agrees_with_pytorch(&run.path().join("model.safetensors"));
    }
}

#[test]
#[ignore = "reads ../shared and needs PyTorch"]
fn the_example_loads_a_model_into_pytorch() {
    let folder = with_tiny_model("");
    let arguments = [folder.path().join("run/model.safetensors"), test_clips().remove(0)];
    let loaded: Value = serde_json::from_str(&python("examples/load_in_pytorch.py", &arguments)).unwrap();
    let own = melwave(".").line("eval --precision f32").args(&arguments).json();
    assert!((number(&own["nll"]) - number(&loaded["nll"])).abs() < 1e-3, "{own} against {loaded}");
}
