//! `melwave synth` and `melwave bench synth`.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{TINY, in_checkout, melwave, number, python, read_wav, symlink, with_tiny_model, write_tone};

/// A float32 `.npy` file of `[bands, frames]`, as `numpy.save` writes it.
fn write_mel(path: impl AsRef<Path>, bands: usize, values: &[f32]) {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({bands}, {}), }}", values.len() / bands);
    let start = [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:<117}\n").as_bytes()].concat();
    fs::write(path, [&start, bytemuck::cast_slice(values)].concat()).unwrap();
}

fn read_mel(path: impl AsRef<Path>) -> Vec<f32> {
    npyz::NpyFile::new(fs::File::open(path).unwrap()).unwrap().into_vec().unwrap()
}

#[test]
fn every_clip_gets_its_frames_under_its_name_however_it_is_folded_or_shared() {
    let folder = with_tiny_model("");
    for (index, flags) in ["", "--streams 1", "--streams 2", "--device-ids cpu:0,cpu:1"].into_iter().enumerate() {
        let result = melwave(&folder).line(&format!("synth run wavs --out {index} {flags}")).json();
        assert!(number(&result["samples_per_second"]) > 0.0);
        assert!(result["devices"].as_array().unwrap().iter().all(|device| number(&device["clips"]) > 0.0));
        for (place, (name, frames)) in [("a", 104), ("b", 26), ("deep/c", 5)].into_iter().enumerate() {
            let path = format!("{index}/{name}.wav");
            assert_eq!(result["files"][place], path);
            let (samples, rate) = read_wav(folder.path().join(path));
            assert_eq!((samples.len(), rate), (frames * 256, 22050));
        }
    }
}

#[test]
fn the_seed_and_the_sampling_keys_decide_the_samples() {
    let folder = with_tiny_model("--set synth.temperature=0.5");
    let spoken = |flags: &str| {
        melwave(&folder).line("synth run wavs/deep --out copy.wav").line(flags).ok();
        read_wav(folder.path().join("copy.wav")).0
    };
    let plain = spoken("");
    assert_eq!(spoken("--seed 0 --temperature 0.5"), plain, "the model's own temperature is the default");
    for flags in ["--seed 1", "--temperature 1", "--set synth.tail_cut=0.9"] {
        assert_ne!(spoken(flags), plain, "{flags}");
    }
    assert_eq!(spoken("--set synth.tail_cut=1 --seed 1"), spoken("--set synth.tail_cut=1 --seed 2"));
}

#[test]
fn mel_files_are_spoken_as_their_audio_is_and_checked_first() {
    let folder = with_tiny_model("");
    let inside = |name: &str| folder.path().join(name);
    melwave(&folder).line("preprocess wavs --out dataset --npy --device-ids cpu").ok();
    melwave(&folder).line("synth run wavs/b.wav --out audio.wav").ok();
    melwave(&folder).line("synth run dataset/mel/b.npy --out mel.wav").ok();
    assert_eq!(read_wav(inside("mel.wav")), read_wav(inside("audio.wav")));

    let mel = read_mel(inside("dataset/mel/b.npy"));
    let integers: Vec<f32> = mel.iter().map(|value| value + 32768f32.ln()).collect();
    write_mel(inside("loud.npy"), 80, &integers);
    let error = melwave(&folder).line("synth run dataset/mel loud.npy --out nothing").fails(1);
    assert!(error.contains("loud.npy is on another scale") && error.contains("integer scale"), "{error}");
    melwave(&folder).line("synth run loud.npy --out loud.wav --trust-mels").ok();

    write_mel(inside("narrow.npy"), 40, &mel);
    let error = melwave(&folder).line("synth run dataset/mel narrow.npy --out nothing").fails(1);
    assert!(error.contains("[40, 52]") && error.contains("80 mel bands") && !inside("nothing").exists(), "{error}");
}

#[test]
fn a_named_recipe_keeps_nothing_of_a_models_or_a_files_own() {
    let folder = with_tiny_model("--set mel.fmax=7600");
    let error = melwave(&folder).line("synth run wavs/deep --out a.wav --recipe tacotron2").fails(2);
    assert!(error.contains("mel.fmax is 7600.0, not 8000.0"), "{error}");
    melwave(&folder).line("synth run wavs/deep --out a.wav --recipe tacotron2 --set mel.fmax=7600").ok();
    for (flags, fmax) in [
        ("--config run/config.toml --recipe tacotron2", 8000.0),
        ("--config run/config.toml --recipe bigvgan", 12000.0),
        ("--set mel.fmax=8000 --recipe bigvgan", 8000.0),
    ] {
        melwave(&folder).line("preprocess wavs/deep --out set --device-ids cpu").line(flags).ok();
        assert_eq!(melwave(&folder).line("inspect set").json()["mel"]["fmax"], fmax, "{flags}");
    }
}

#[test]
fn a_run_with_a_named_recipe_resumes_by_the_same_command_and_not_as_the_plain_recipe() {
    let folder = with_tiny_model("--recipe hifigan --set mel.fmax=7600");
    let mel = &melwave(&folder).line("inspect run/model.safetensors").json()["mel"];
    assert_eq!([&mel["pad"], &mel["fmax"]], [&json!(384), &json!(7600.0)]);
    melwave(&folder).line("train --out run --recipe hifigan --set mel.fmax=7600 --device-ids cpu").ok();
    assert!(melwave(&folder).line("train --out run --recipe hifigan --device-ids cpu").fails(2).contains("mel.fmax"));
}

#[test]
fn unusable_audio_is_skipped_in_a_folder_and_an_error_by_name() {
    let folder = with_tiny_model("");
    melwave(&folder).line("preprocess wavs/deep --out dataset --npy --device-ids cpu").ok();
    fs::create_dir(folder.path().join("more")).unwrap();
    fs::write(folder.path().join("more/broken.wav"), b"RIFF, and nothing that plays").unwrap();
    for good in ["dataset/mel/c.npy", "dataset"] {
        let error = melwave(&folder).line("synth run more/broken.wav --out nothing").arg(good).fails(1);
        assert!(error.contains("cannot speak more/broken.wav") && !folder.path().join("nothing").exists(), "{error}");
        let result = melwave(&folder).line("synth run more --out speech").arg(good).json();
        assert_eq!(result["files"], json!(["speech/c.wav"]));
        assert_eq!(result["skipped"].as_array().unwrap().len(), 1);
    }
    assert!(melwave(&folder).line("synth run more --out speech").fails(1).contains("no clip can be used"));
}

#[test]
fn a_folder_loses_only_files_that_synth_wrote_unless_forced_and_never_an_input() {
    let folder = with_tiny_model("");
    let inside = |name: &str| folder.path().join(name);
    write_tone(inside("kept/deep/c.wav"), 0.1);
    let recording = fs::read(inside("kept/deep/c.wav")).unwrap();
    let error = melwave(&folder).line("synth run wavs --out kept").fails(2);
    assert!(error.contains("kept/deep/c.wav") && error.contains("--force"), "{error}");
    assert!(!inside("kept/a.wav").exists() && fs::read(inside("kept/deep/c.wav")).unwrap() == recording);
    melwave(&folder).line("synth run wavs --out kept --force").ok();
    melwave(&folder).line("synth run wavs --out kept --seed 1").ok();

    fs::hard_link(inside("wavs/b.wav"), inside("twin.wav")).unwrap();
    symlink("run/model.safetensors", inside("voice.wav"));
    for line in ["wavs --out wavs", "wavs/b.wav --out twin.wav", "wavs/b.wav --out voice.wav"] {
        assert!(melwave(&folder).line("synth run --force").line(line).fails(2).contains("overwrite the input"));
    }
}

#[test]
fn frames_from_stdin_are_spoken_as_they_come_and_as_their_file_is() {
    let folder = with_tiny_model("");
    let inside = |name: &str| folder.path().join(name);
    melwave(&folder).line("preprocess wavs --out dataset --npy --device-ids cpu").ok();
    melwave(&folder).line("synth run dataset/mel/b.npy --out whole.wav --streams 1").ok();
    let mel = read_mel(inside("dataset/mel/b.npy"));
    let whole = read_wav(inside("whole.wav")).0;
    let frames = (0..mel.len()).flat_map(|at| mel[at % 80 * (mel.len() / 80) + at / 80].to_le_bytes());
    let bytes: Vec<u8> = frames.collect();
    let start = |flags: &str| {
        let mut command = melwave(&folder).line("synth run - --quiet").line(flags).0;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };

    let mut raw = start("--out - --raw");
    let mut heard = vec![0; 2 * 256 * 7];
    let mut mouth = raw.stdin.take().unwrap();
    let mut ear = raw.stdout.take().unwrap();
    mouth.write_all(&bytes[..10 * 320 + 5]).unwrap();
    ear.read_exact(&mut heard).unwrap();
    mouth.write_all(&bytes[10 * 320 + 5..]).unwrap();
    drop(mouth);
    ear.read_to_end(&mut heard).unwrap();
    assert!(raw.wait().unwrap().success() && heard == bytemuck::cast_slice::<_, u8>(&whole));

    let fed = |mut child: Child, bytes: &[u8]| {
        child.stdin.take().unwrap().write_all(bytes).unwrap();
        child.wait_with_output().unwrap()
    };
    assert!(fed(start("--out -"), &bytes).stdout.ends_with(&heard));
    assert!(fed(start("--out piped.wav"), &bytes).status.success());
    assert_eq!(fs::read(inside("piped.wav")).unwrap(), fs::read(inside("whole.wav")).unwrap());
    let cut = fed(start("--out cut.wav"), &bytes[..999]);
    assert!(String::from_utf8_lossy(&cut.stderr).contains("39 bytes into a frame") && !inside("cut.wav").exists());
    let mut unheard = start("--out -");
    drop(unheard.stdout.take());
    let _ = unheard.stdin.take().unwrap().write_all(&bytes);
    let unheard = unheard.wait_with_output().unwrap();
    assert!(unheard.status.success() && unheard.stderr.is_empty());
}

#[test]
fn files_and_streams_come_at_any_rate_and_as_floats_that_are_not_clipped() {
    let folder = tempfile::tempdir().unwrap();
    let inside = |name: &str| folder.path().join(name);
    write_tone(inside("tone.wav"), 0.3);
    melwave(&folder).line("preprocess tone.wav --out dataset --npy --device-ids cpu").ok();
    let mel = Vec::from_iter(read_mel(inside("dataset/mel/tone.npy")).iter().map(|value| value + 2.0));
    write_mel(inside("loud.npy"), 80, &mel);
    let frames = Vec::from_iter((0..mel.len()).flat_map(|at| mel[at % 80 * 26 + at / 80].to_le_bytes()));
    fs::write(inside("frames"), frames).unwrap();
    let synth = |line: &str| {
        let mut command = melwave(&folder).line("synth griffin-lim --quiet --trust-mels").line(line);
        command.0.stdin(fs::File::open(inside("frames")).unwrap());
        command
    };
    let floats = |name: &str, rate: u32| -> Vec<f32> {
        let reader = hound::WavReader::open(inside(name)).unwrap();
        assert_eq!((reader.spec().sample_rate, reader.spec().sample_format), (rate, hound::SampleFormat::Float));
        reader.into_samples().map(Result::unwrap).collect()
    };
    assert_eq!(synth("loud.npy --out speech --float").ok().stderr, "");
    let plain = floats("speech/loud.wav", 22050);
    assert!(plain.len() == 26 * 256 && plain.iter().any(|sample| sample.abs() > 1.5));

    // Each run replaces the file of the one before, which it must know as melwave's.
    for rate in [8000, 44100, 48000] {
        synth(&format!("loud.npy --out speech --float --rate {rate}")).ok();
        let samples = floats("speech/loud.wav", rate);
        assert_eq!(samples.len(), (plain.len() * rate as usize).div_ceil(22050));
        // Every 20 ms both rates have a sample.
        let shared = |samples: &[f32], rate: u32| Vec::from_iter(samples.iter().copied().step_by(rate as usize / 50));
        assert!(shared(&samples, rate).iter().zip(shared(&plain, 22050)).all(|(a, b)| (a - b).abs() < 0.3), "{rate}");

        synth(&format!("- --out piped.wav --float --rate {rate}")).ok();
        assert!(fs::read(inside("piped.wav")).unwrap() == fs::read(inside("speech/loud.wav")).unwrap());
        let raw = synth(&format!("- --out - --raw --float --rate {rate}")).0.output().unwrap().stdout;
        assert!(raw == bytemuck::cast_slice::<_, u8>(&samples));
        assert!(synth(&format!("loud.npy --out speech --rate {rate}")).ok().stderr.contains("--float"));
        let integers = Vec::from_iter(samples.iter().map(|sample| (sample * 32768.0).round() as i16));
        assert!(read_wav(inside("speech/loud.wav")) == (integers, rate));
    }
    assert!(synth("loud.npy --out a.wav --rate 48").fails(2).contains("--rate is 48") && !inside("a.wav").exists());
}

#[test]
fn griffin_lim_names_clipping_and_keeps_padding_silent() {
    let folder = tempfile::tempdir().unwrap();
    let inside = |name: &str| folder.path().join(name);
    write_tone(inside("tone.wav"), 0.3);
    melwave(&folder).line("preprocess tone.wav --out dataset --npy --device-ids cpu").ok();
    let mel = read_mel(inside("dataset/mel/tone.npy"));
    let bands = mel.chunks(26).flat_map(|band| band.iter().map(|value| value + 2.0).chain([0.0; 4]));
    write_mel(inside("loud.npy"), 80, &bands.collect::<Vec<_>>());
    let warning = melwave(&folder).line("synth griffin-lim loud.npy --out loud.wav --quiet --trust-mels").ok().stderr;
    assert!(warning.contains("of loud.wav pass full scale"), "{warning}");
    assert_eq!(read_wav(inside("loud.wav")).0[27 * 256..], [0; 3 * 256]);
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_leaves_no_unfinished_file() {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::Signal;

    use crate::scene::{Running, wait_until};

    let folder = with_tiny_model("");
    write_tone(folder.path().join("long.wav"), 120.0);
    let mut running = Running::start(melwave(&folder).line("synth run long.wav --out speech --streams 1"));
    let open_files = || fs::read_dir(format!("/proc/{}/fd", running.0.id())).unwrap().flatten().map(|file| file.path());
    let is_output = |file: &Path| fs::read_link(file).is_ok_and(|target| target.iter().any(|part| part == "speech"));
    wait_until(|| open_files().any(|file| is_output(&file) && file.metadata().is_ok_and(|found| found.len() > 1000)));
    running.signal(Signal::INT);
    assert_eq!(running.0.wait().unwrap().signal(), Some(Signal::INT.as_raw()));
    assert_eq!(fs::read_dir(folder.path().join("speech")).unwrap().count(), 0);
}

#[test]
fn a_wrong_request_is_refused_before_anything_is_written() {
    let folder = with_tiny_model("");
    let original = fs::read(folder.path().join("wavs/a.wav")).unwrap();
    fs::write(
        folder.path().join("cut.safetensors"),
        &fs::read(folder.path().join("run/model.safetensors")).unwrap()[..9000],
    )
    .unwrap();
    for (line, status, expected) in [
        ("run wavs --out wavs", 2, "would overwrite the input"),
        ("run wavs --out out.wav", 2, "there are 3 clips"),
        ("run wavs --out run/config.toml", 2, "is a file"),
        ("run wavs --out out --recipe bigvgan", 2, "mel.mels is 80, not 100"),
        ("run wavs --out out --temperature -1", 2, "synth.temperature is -1"),
        ("wavs wavs --out out", 2, "holds no model.safetensors"),
        ("wavs/a.wav run --out out", 1, "not a safetensors file"),
        ("run - --out out.wav --layout bands-first", 2, "layout bands-first"),
        ("run wavs/a.wav --out out.mp3", 2, "asks for mp3"),
        ("run wavs/a.wav --out - --json", 2, "both write to stdout"),
        ("run wavs --out run/config.toml/out", 2, "cannot write"),
        ("cut.safetensors wavs --out out", 1, "damaged or cut short"),
    ] {
        let error = melwave(&folder).arg("synth").line(line).fails(status);
        assert!(error.contains(expected), "{line}: {error}");
    }
    assert!(!folder.path().join("out").exists() && fs::read(folder.path().join("wavs/a.wav")).unwrap() == original);
}

#[test]
fn griffin_lim_needs_no_model() {
    let folder = tempfile::tempdir().unwrap();
    write_tone(folder.path().join("tone.wav"), 0.5);
    melwave(&folder).line("synth griffin-lim tone.wav --recipe nv-wavenet --out copy.wav").ok();
    let [(tone, _), (copy, rate)] = ["tone.wav", "copy.wav"].map(|name| read_wav(folder.path().join(name)));
    assert_eq!((copy.len(), rate), (41 * 200, 16000));
    let power = |samples: &[i16]| samples.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / samples.len() as f64;
    assert!((0.7..1.3).contains(&(power(&copy) / power(&tone))));
}

#[test]
fn the_benchmark_reports_its_rate_and_kernels() {
    let result = melwave(".").line("bench synth --streams 3 --precision f32").args(TINY).json();
    assert!(number(&result["samples_per_second"]) > 0.0);
    assert_eq!([&result["kernels"], &result["precision"]], ["fused", "f32"]);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "speaks for half an hour"]
fn a_long_recording_is_scored_and_spoken_without_being_held_in_memory() {
    let folder = with_tiny_model("--set audio.bits=6 --set model.layers=1");
    let source = folder.path().join("wavs/a.wav");
    let long = folder.path().join("long.wav");
    let tone = read_wav(&source).0;
    let format = hound::WavReader::open(source).unwrap().spec();
    let mut writer = hound::WavWriter::create(long, format).unwrap();
    let samples = 30 * 60 * 22050;
    tone.iter().cycle().take(samples).for_each(|&sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
    for command in ["eval run long.wav", "synth run long.wav --out copy.wav"] {
        let heap = melwave(&folder).line(command).line("--quiet --device-ids cpu").heap_mib();
        println!("{command}: {heap} MiB");
        assert!((1..(samples * size_of::<f32>()) >> 20).contains(&heap), "{command}: {heap} MiB");
    }
    assert_eq!(read_wav(folder.path().join("copy.wav")).0.len(), (samples / 256 + 1) * 256);
}

#[test]
#[ignore = "reads ../shared and needs PyTorch"]
fn torchaudios_mel_becomes_speech_that_pystoi_rates_as_eval_does() {
    let folder = tempfile::tempdir().unwrap();
    let model = in_checkout("../shared/models/wavenet-base.safetensors");
    let [originals, copies] = ["originals", "copies"].map(|name| folder.path().join(name));
    let clip = originals.join("clip.flac");
    fs::create_dir(&originals).unwrap();
    fs::copy("data/demo/synthetic-02.flac", &clip).unwrap();
    let rated = || serde_json::from_str::<Value>(&python("peer/quality.py", [&originals, &copies])).unwrap();

    python("examples/speak_torchaudio_mel.py", [&model, &clip, &copies.join("clip.wav")]);
    assert!(number(&rated()["stoi"]) > 0.9);

    melwave(".").arg("synth").args([&model, &clip]).arg("--out").arg(&copies).ok();
    let own = melwave(".").line("eval --generate").args([&model, &clip]).json();
    let theirs = rated();
    for figure in ["stoi", "mel_l1"] {
        assert!((number(&own[figure]) - number(&theirs[figure])).abs() < 5e-3, "{own} against {theirs}");
    }
}
