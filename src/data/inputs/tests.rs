use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Component;

use tempfile::TempDir;

use super::*;
use crate::audio::testing::{fuzz_cases, mutate};
use crate::random::Random;

const WAV: &[u8] = b"RIFF\0\0\0\0WAVE";

fn put(folder: &TempDir, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

fn with_clips(names: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    names.iter().for_each(|name| drop(put(&folder, name, WAV)));
    folder
}

fn names(path: impl AsRef<Path>) -> Vec<String> {
    find(&[path.as_ref().into()], Accept::Audio).unwrap().files.iter().map(|file| shown(&file.name)).collect()
}

#[test]
fn a_real_folder_gives_its_audio_in_sorted_order() {
    let folder = with_clips(&["B.WAV", "a take.1.Flac", "声/ночь.mp3", "no-extension", "._B.WAV", ".trash/old.wav"]);
    put(&folder, OsStr::from_bytes(b"caf\xe9.wav"), WAV);
    for other in [".DS_Store", "B.txt", "B.lab", "metadata.csv", "B.npy", "run/config.toml", "run/metrics.jsonl"] {
        put(&folder, other, "text");
    }
    for output in ["run/samples/a.wav", "dataset/a.wav", "dataset/dataset.melwave"] {
        put(&folder, output, WAV);
    }
    assert_eq!(names(&folder), ["B", "a take.1", "caf\\xe9", "no-extension", "声/ночь"]);
}

#[test]
fn links_are_followed_once_and_broken_ones_reported() {
    let (folder, elsewhere) = (with_clips(&["in/real/a.wav", "outside.wav"]), with_clips(&["b.wav"]));
    let root = folder.path().join("in");
    let links = [
        (".", "real/self"),
        ("../..", "real/up"),
        ("real", "again"),
        ("loop.wav", "loop.wav"),
        ("real/a.wav", "c.wav"),
    ];
    links.into_iter().for_each(|(target, link)| symlink(target, root.join(link)).unwrap());
    symlink(elsewhere.path(), root.join("linked")).unwrap();
    assert_eq!(names(&root), ["c", "linked/b", "real/a"]);
    let skipped = find(&[root], Accept::Audio).unwrap().skipped;
    assert!(
        matches!(&skipped[..], [Skipped { path, reason }] if path.ends_with("loop.wav") && reason.contains("link"))
    );
}

#[test]
fn lists_are_read_as_people_save_them() {
    let folder = with_clips(&["wavs/one.wav", "wavs/two words.FLAC"]);
    let utf16 = "\u{feff}one|é\r\ntwo words|x".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "one|Text, with | more\ntwo words|Text\n",
        "\u{feff}wavs\\one.wav\r\n\r\n  \r\n.\\wavs\\two words.FLAC\r\n",
        "# a comment\rwavs/one.wav\tText\r\"wavs/two words.FLAC\" | Text",
        "one,\"Text, quoted\"\n\"two words\";Text\n",
    ];
    for text in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain([utf16]) {
        let list = put(&folder, "list.csv", &text);
        assert_eq!(names(&list), ["one", "two words"], "{}", text.escape_ascii());
        assert_eq!(find(&[list], Accept::Audio).unwrap().skipped, []);
    }
}

#[test]
fn a_list_reports_missing_files_by_line_and_tells_speakers_apart() {
    let folder = with_clips(&["ann/1.wav", "bob/1.wav"]);
    let list = put(&folder, "lists/all.txt", "../ann/1.wav\n\n../gone.wav\n../bob/1.wav\n");
    assert_eq!(names(&list), ["ann/1", "bob/1"]);
    assert!(find(&[list], Accept::Audio).unwrap().skipped[0].reason.starts_with("no such file (line 3 of "));
}

#[test]
fn mistakes_are_named() {
    let folder = with_clips(&["twice/a.wav", "twice/a.flac", "mels/a.npy"]);
    put(&folder, "list.txt", "gone.wav");
    for (input, cause) in [
        ("missing", "missing does not exist"),
        ("mels", "no audio files in"),
        ("mels/a.npy", "is a mel file"),
        ("twice", "two clips have the name a:"),
        ("list.txt", "gone.wav"),
    ] {
        let error = find(&[folder.path().join(input)], Accept::Audio).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_output_may_not_be_an_input_under_another_name() {
    let folder = with_clips(&["in/a.wav", "other.wav"]);
    symlink("in", folder.path().join("out")).unwrap();
    let inputs = find(&[folder.path().join("in")], Accept::Audio).unwrap();
    assert!(inputs.refuse_overwrite([folder.path().join("out/a.wav")]).is_err());
    assert!(inputs.refuse_overwrite(["other.wav", "new.wav"].map(|name| folder.path().join(name))).is_ok());
}

#[test]
fn fuzzed_lists_give_files_that_exist_under_names_that_stay_inside() {
    let folder = with_clips(&["a/1.wav", "b/1.wav", "wavs/id.wav"]);
    let (original, mut found) = ("\u{feff}a/1.wav|x\r\n\"b\\..\\b\\1.wav\"\ty\nid|z\n".as_bytes(), 0);
    for case in 0..fuzz_cases(500) {
        let list = put(&folder, format!("list-{case}"), mutate(original, &mut Random::new("list fuzz", &[case])));
        for file in list::read(&list, Accept::AudioAndMels).unwrap().files {
            assert!(file.path.is_file() && file.name.components().all(|part| matches!(part, Component::Normal(_))));
            found += 1;
        }
    }
    assert!(found > 300, "{found}");
}
