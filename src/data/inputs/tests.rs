use tempfile::TempDir;

use super::*;
use crate::audio::write_wav;

const WAV: &[u8] = b"RIFF\0\0\0\0WAVE";

pub fn put(folder: &TempDir, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

pub fn with_clips(names: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    names.iter().for_each(|name| drop(put(&folder, name, WAV)));
    folder
}

fn find(paths: &[PathBuf], accept: Accept) -> Result<Inputs> {
    Inputs::find(paths, accept, None)
}

fn names(path: impl AsRef<Path>) -> Vec<String> {
    find(&[path.as_ref().into()], Accept::Audio).unwrap().files.iter().map(|file| shown(&file.name)).collect()
}

#[test]
fn a_real_folder_gives_its_audio_in_sorted_order() {
    let folder = with_clips(&["B.WAV", "a take.1.Flac", "声/ночь.mp3", "no-extension", "._B.WAV", ".trash/old.wav"]);
    for other in [".DS_Store", "B.txt", "B.lab", "metadata.csv", "B.npy", "run/config.toml", "run/metrics.jsonl"] {
        put(&folder, other, "text");
    }
    for output in ["run/samples/a.wav", "dataset/a.wav", "dataset/dataset.melwave"] {
        put(&folder, output, WAV);
    }
    assert_eq!(names(&folder), ["B", "a take.1", "no-extension", "声/ночь"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_need_not_be_utf_8() {
    use std::os::unix::ffi::OsStrExt;

    let folder = with_clips(&[]);
    put(&folder, std::ffi::OsStr::from_bytes(b"caf\xe9.wav"), WAV);
    assert_eq!(names(&folder), ["caf\\xe9"]);
}

#[test]
fn names_are_refused_where_the_system_would_merge_or_change_them() {
    let is_refused = |names: &[&str]| check_names(names.iter().map(|name| (name.as_ref(), "list".as_ref()))).is_err();
    assert!(!is_refused(&["a", "a.", "b/a", "console", "声"]));
    for pair in [["a", "A"], ["Deep/a", "deep/a"], ["caf\u{e9}", "cafe\u{301}"]] {
        assert_eq!(is_refused(&pair), cfg!(any(windows, target_os = "macos")), "{pair:?}");
    }
    for name in ["12:30", "why?", "a./b"] {
        assert_eq!(is_refused(&[name]), cfg!(windows), "{name}");
    }
}

/// Windows has no link that may be either a file or a folder.
#[cfg(unix)]
#[test]
fn links_are_followed_once_and_broken_ones_reported() {
    use std::os::unix::fs::symlink;

    let folder = with_clips(&["in/real/a.wav", "outside.wav"]);
    let elsewhere = with_clips(&["b.wav"]);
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
fn mistakes_are_named() {
    let folder = with_clips(&["mels/a.npy"]);
    put(&folder, "list.txt", "gone.wav");
    for (input, cause) in [
        ("missing", "missing does not exist"),
        ("mels", "no audio files in"),
        ("mels/a.npy", "is a mel file"),
        ("list.txt", "gone.wav"),
    ] {
        let error = find(&[folder.path().join(input)], Accept::Audio).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn generated_speech_counts_only_in_a_folder_of_its_own() {
    let folder = with_clips(&["take.1", "take.2"]);
    write_wav(&folder.path().join("spoken/take.wav"), 22_050, &[0.0]).unwrap();
    assert_eq!(names(&folder), ["take.1", "take.2"]);
    assert_eq!(names(folder.path().join("spoken")), ["take"]);
}

#[test]
fn the_paths_of_a_list_are_itself_and_its_clips() {
    let folder = with_clips(&["wavs/a.wav", "wavs/b.wav"]);
    let list = put(&folder, "list.txt", "a|Text");
    let paths: Vec<_> = find(std::slice::from_ref(&list), Accept::Audio).unwrap().paths().collect();
    assert_eq!(paths[..2], [folder.path().join("wavs/a.wav"), list]);
}
