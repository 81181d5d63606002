//! `melwave preprocess`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{binary, in_checkout, melwave, symlink, write_tone};

/// A scratch folder with three clips under `wavs`.
fn scratch() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, seconds) in [("a.wav", 0.5), ("b.1.wav", 0.2), ("deep/c.wav", 0.3)] {
        write_tone(folder.path().join("wavs").join(name), seconds);
    }
    folder
}

fn read_npy<T: npyz::Deserialize>(path: PathBuf) -> (Vec<u64>, Vec<T>) {
    let file = npyz::NpyFile::new(File::open(path).unwrap()).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    paths.map(|path| (path.strip_prefix(folder).unwrap().into(), fs::read(path).unwrap_or_default())).collect()
}

/// melwave under a limit on the size of files, which is an error like a full disk's.
#[cfg(unix)]
fn with_small_disk(folder: &TempDir) -> crate::support::Melwave {
    let script = "trap '' XFSZ; ulimit -f 16; exec \"$0\" \"$@\"";
    let mut command = Command::new("sh");
    command.current_dir(folder).args(["-c", script]).arg(binary());
    crate::support::Melwave(command)
}

#[test]
fn exports_have_the_promised_names_shapes_and_types() {
    let folder = scratch();
    let result = melwave(&folder).line("preprocess wavs --out set --recipe hifigan --one-hot --device-ids cpu").json();
    assert_eq!(result, json!({ "clips": 3, "seconds": 1.0, "devices": [{ "id": "cpu", "clips": 3 }], "skipped": [] }));
    let set = folder.path().join("set");
    for (name, samples) in [("a", 11025), ("b.1", 4410), ("deep/c", 6615)] {
        assert_eq!(read_npy::<f32>(set.join(format!("mel/{name}.npy"))).0, [80, samples / 256]);
        let (_, codes) = read_npy::<u8>(set.join(format!("codes/{name}.npy")));
        let (shape, one_hot) = read_npy::<u8>(set.join(format!("one_hot/{name}.npy")));
        assert_eq!((shape, codes.len() as u64), (vec![samples, 256], samples));
        let is_one_hot = |(row, code): (&[u8], u8)| row.iter().zip(0..=255).all(|(&x, at)| x == u8::from(at == code));
        assert!(one_hot.chunks(256).zip(codes).all(is_one_hot));
    }
    melwave(&folder).line("preprocess wavs --out set --npy --set audio.bits=10 --set mel.mels=20").ok();
    assert_eq!(read_npy::<f32>(set.join("mel/a.npy")).0, [20, 44]);
    assert!(read_npy::<i16>(set.join("codes/a.npy")).1.iter().any(|&code| code > 600));
    assert!(!set.join("one_hot").exists());
}

#[test]
fn devices_share_the_clips_and_a_dataset_is_an_input() {
    let folder = scratch();
    melwave(&folder).line("preprocess wavs --out one --npy --device-ids cpu").ok();
    let result = melwave(&folder).line("preprocess one --out three --npy --device-ids cpu:0,cpu:1,cpu:2").json();
    assert!(result["devices"].as_array().unwrap().iter().map(|device| &device["clips"]).eq(&[1, 1, 1]));
    for part in ["mel", "codes"] {
        assert!(contents(&folder.path().join("one").join(part)) == contents(&folder.path().join("three").join(part)));
    }
    let refusal = melwave(&folder).line("preprocess one --out other --recipe hifigan").fails(2);
    assert!(refusal.contains("has another mel recipe (tacotron2): mel.pad is 512, not 384"), "{refusal}");
}

#[test]
fn a_bad_file_is_skipped_with_its_reason_unless_strict() {
    let folder = scratch();
    // Windows allows no double quote in a name.
    let empty = if cfg!(windows) { "wavs/'empty'.wav" } else { "wavs/\"empty\".wav" };
    fs::write(folder.path().join(empty), "").unwrap();
    assert!(melwave(&folder).line("preprocess wavs --out set --strict").fails(1).contains(empty));
    assert!(!folder.path().join("set").exists());
    let result = melwave(&folder).line("preprocess wavs --out set").json();
    assert_eq!((&result["clips"], &result["skipped"][0]["path"]), (&json!(3), &json!(empty)));
    assert!(result["skipped"][0]["reason"].as_str().unwrap().contains("empty"));
}

#[test]
fn nothing_but_an_earlier_dataset_is_replaced() {
    let folder = scratch();
    melwave(&folder).line("preprocess wavs --out set").ok();
    let before = contents(folder.path());
    for arguments in ["wavs --out wavs", "wavs --out wavs/a.wav", "set --out set", "wavs wavs/a.wav --out new --npy"] {
        melwave(&folder).arg("preprocess").line(arguments).fails(2);
    }
    assert!(contents(folder.path()) == before);
}

#[test]
fn exports_are_replaced_only_while_they_are_as_they_were_written() {
    let folder = scratch();
    let path = |name: &str| folder.path().join("set").join(name);
    melwave(&folder).line("preprocess wavs --out set --npy --set audio.bits=9").ok();
    for name in ["mel/deep/c.npy", "codes/a.npy"] {
        let mut bytes = fs::read(path(name)).unwrap();
        bytes[300] ^= 1;
        fs::write(path(name), &bytes).unwrap();
        let before = contents(folder.path());
        assert!(melwave(&folder).line("preprocess wavs --out set").fails(2).contains(name));
        assert!(contents(folder.path()) == before);
        bytes[300] ^= 1;
        fs::write(path(name), &bytes).unwrap();
    }
    write_tone(path("one_hot/mine.wav"), 0.1);
    melwave(&folder).line("preprocess wavs --out set --one-hot").fails(2);
    melwave(&folder).line("preprocess wavs --out set").ok();
    assert!(path("one_hot/mine.wav").exists() && !path("mel").exists() && !path("codes").exists());
}

#[test]
fn a_list_s_segments_are_clips_wherever_audio_dir_says() {
    let folder = scratch();
    fs::create_dir(folder.path().join("lists")).unwrap();
    let rows =
        [r#"{"path": "/old/a.wav", "offset": 0.1, "duration": 0.2}"#, r#"{"path": "/old/a.wav", "offset": 0.4}"#];
    fs::write(folder.path().join("lists/all.jsonl"), rows.join("\n")).unwrap();
    assert!(melwave(&folder).line("preprocess lists/all.jsonl --out set").fails(2).contains("--audio-dir"));
    melwave(&folder).line("preprocess lists/all.jsonl --out set --audio-dir wavs --npy --strict").ok();
    for (name, samples) in [("a-100", 4410), ("a-400", 2205)] {
        assert_eq!(read_npy::<u8>(folder.path().join(format!("set/codes/{name}.npy"))).0, [samples]);
    }
}

#[test]
fn kaldi_segments_take_their_own_channels() {
    let folder = scratch();
    let spec = hound::WavSpec {
        channels: 2,
        sample_rate: 22_050,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut call = hound::WavWriter::create(folder.path().join("call.wav"), spec).unwrap();
    [0i16, 8_000].repeat(22_050).into_iter().for_each(|sample| call.write_sample(sample).unwrap());
    call.finalize().unwrap();
    fs::write(folder.path().join("wav.scp"), "call call.wav").unwrap();
    let segments = "right call 0 0.5 1\nleft call 0 0.5 0\nboth call 0 0.5\nthird call 0 0.5 2";
    fs::write(folder.path().join("segments"), segments).unwrap();
    let result = melwave(&folder).line("preprocess wav.scp --out set --npy --set audio.preemphasis=0").json();
    assert!(result["skipped"][0]["reason"].as_str().unwrap().contains("no channel 2"), "{result}");
    let code = |name: &str| read_npy::<u8>(folder.path().join(format!("set/codes/{name}.npy"))).1[100];
    // The mu-law classes of 0, 4000 and 8000.
    assert_eq!(["left", "both", "right"].map(code), [128, 207, 223]);
}

#[test]
fn a_full_disk_or_a_second_writer_leaves_the_earlier_dataset_as_it_was() {
    let folder = scratch();
    melwave(&folder).line("preprocess wavs/a.wav --out set --npy").ok();
    let before = contents(folder.path());
    #[cfg(unix)]
    for out in ["set", "new"] {
        assert!(with_small_disk(&folder).line("preprocess wavs --out").arg(out).fails(1).contains("ulimit -f"));
    }
    let first_writer = File::create(folder.path().join("set/.melwave-lock")).unwrap();
    first_writer.lock().unwrap();
    assert!(melwave(&folder).line("preprocess wavs --out set").fails(1).contains("another melwave is writing"));
    drop(first_writer);
    fs::remove_file(folder.path().join("set/.melwave-lock")).unwrap();
    assert!(contents(folder.path()) == before);
}

#[test]
fn a_folder_that_cannot_be_written_is_named() {
    let folder = scratch();
    let locked = folder.path().join("locked");
    fs::create_dir(&locked).unwrap();
    let mut permissions = locked.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&locked, permissions).unwrap();
    // That stops neither root nor Windows, but a file in the way does.
    let out = if File::create(locked.join("file")).is_ok() { "locked/file/set" } else { "locked/set" };
    assert!(melwave(&folder).line("preprocess wavs --out").arg(out).fails(1).contains(&format!("cannot write {out}")));
}

#[test]
fn a_killed_preprocess_is_no_dataset_and_can_be_run_again() {
    let folder = scratch();
    (0..2000).for_each(|link| symlink("wavs/a.wav", folder.path().join(format!("{link}.wav"))));
    let mut running = melwave(&folder).line("preprocess . --out set --one-hot --quiet").0.spawn().unwrap();
    while !folder.path().join("set/.melwave-partial").exists() && running.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    running.kill().unwrap();
    assert!(!running.wait().unwrap().success());
    assert!(melwave(&folder).line("preprocess set --out copy").fails(1).contains("not a finished dataset"));
    melwave(&folder).line("preprocess wavs --out set").ok();
    assert_eq!(fs::read_dir(folder.path().join("set")).unwrap().count(), 1);
    assert_eq!(melwave(&folder).line("preprocess set --out copy").json()["clips"], 3);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "writes 2.5 GB"]
fn a_recording_of_three_hours_stays_out_of_the_heap() {
    use std::io::Write;

    use crate::support::TINY;

    let folder = scratch();
    let clip = fs::read(folder.path().join("wavs/a.wav")).unwrap();
    let (header, half_second) = clip.split_at(40);
    let mut long = File::create(folder.path().join("long.wav")).unwrap();
    long.write_all(&[header, &[0xff; 4]].concat()).unwrap();
    (0..3 * 7200).for_each(|_| long.write_all(&half_second[4..]).unwrap());
    let train = format!("train set --out run --steps 20 {} --set model.layers=1 --set audio.bits=6", TINY.join(" "));
    for command in ["preprocess long.wav --out set", &train, "eval run set"] {
        let heap = melwave(&folder).line(command).line("--quiet --device-ids cpu").heap_mib();
        println!("{command}: {heap} MiB");
        // The mel alone is 284 MiB.
        assert!((1..250).contains(&heap), "{command}: {heap} MiB");
    }
    assert_eq!(melwave(&folder).line("inspect set").json()["seconds"], 10800.0);
}

#[test]
#[ignore = "needs Python with torchaudio"]
fn pytorch_accepts_the_mels_and_codes_of_every_recipe() {
    let mut check = Command::new("python3");
    check.arg(in_checkout("peer/check_features.py")).arg(binary()).arg(in_checkout("data/demo")).arg("cpu");
    assert!(check.status().unwrap().success());
}
