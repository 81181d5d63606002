use std::path::Component;

use tempfile::TempDir;

use super::*;
use crate::audio::testing::{fuzz_cases, mutate};
use crate::audio::write_wav;
use crate::data::inputs::tests::{put, with_clips};
use melwave_kernels::random::Random;

/// Each clip as `name=path`, with its times.
fn clips(folder: &TempDir, list: &str, audio_dir: Option<&str>) -> Result<Vec<String>> {
    let audio_dir = audio_dir.map(|name| folder.path().join(name));
    let found = Inputs::find(&[folder.path().join(list)], Accept::Audio, audio_dir.as_deref())?;
    let clip = |file: &NamedFile| {
        let times = file.segment.map(|segment| format!(" {} {:?}", segment.start, segment.end)).unwrap_or_default();
        format!("{}={}{times}", shown(&file.name), shown(file.path.strip_prefix(folder).unwrap()))
    };
    Ok(found.files.iter().map(clip).chain(found.skipped.iter().map(|line| line.reason.clone())).collect())
}

#[test]
fn lists_are_read_as_people_save_them() -> Result<()> {
    let folder = with_clips(&["wavs/one.wav", "wavs/two words.FLAC", "wavs/0.wav", "wavs/1.wav"]);
    let utf16 = "\u{feff}one|é\r\ntwo words|x".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "one|Text, with | more\ntwo words|Text\n",
        "\u{feff}wavs\\one.wav\r\n\r\n  \r\n.\\wavs\\two words.FLAC\r\n",
        "# a comment\rwavs/one.wav\tText\r\"wavs/two words.FLAC\" | Text",
        "one,\"Text, quoted\"\n\"two words\";Text\n",
        "one|\"An open quotation\ntwo words|ends here.\n",
        "path\ttext\none.wav\t\"Two\nlines\"\ntwo words.FLAC\tText\n",
        ",Audio File\n0,wavs/one.wav\n1,wavs/two words.FLAC\n",
        "0,wavs/one.wav\n1,wavs/two words.FLAC\n",
        "Meine Aufnahmen;\nDatei;Inhalt\nWAVS/ONE.WAV;Eins\n;\nwavs/two words.flac;Zwei\n",
        "# a comment\n{\"wav\": \"one\"}\n\n{\"wav\": \"two words\"}",
        r#"[{"audio": {"path": "one.wav"}}, {"File_Name": "two words.FLAC", "duration": 1.5}]"#,
    ];
    for text in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain([utf16]) {
        put(&folder, "list.csv", &text);
        let found = clips(&folder, "list.csv", None)?.join(" ").replace("./", "");
        assert_eq!(found, "one=wavs/one.wav two words=wavs/two words.FLAC", "{}", text.escape_ascii());
    }
    Ok(())
}

#[test]
fn a_table_saved_in_any_way_gives_the_same_clips() -> Result<()> {
    let folder = with_clips(&["sound/a.wav", "sound/cafe\u{301}.wav", "sound/unlisted.wav"]);
    let table = [["speaker", "path", "offset", "duration"], ["7", "a.wav", "0.5", "1.25"], ["7", "café.wav", "", "2"]];
    for case in 0..200 {
        let mut random = Random::new("table", &[case]);
        let mut pick = |choices: &[&'static str]| choices[random.below(choices.len())];
        let (separator, end, quote) = (pick(&["|", "\t", ",", ";"]), pick(&["\n", "\r\n", "\r"]), pick(&["", "\""]));
        let (mut text, capitals) = (pick(&["", "\u{feff}"]).to_string() + pick(&["", "My corpus\n"]), pick(&["", "A"]));
        for row in table {
            let line = row.map(|cell| format!("{quote}{cell}{quote}{}", pick(&["", " "]))).join(separator);
            text += &if capitals.is_empty() { line } else { line.to_uppercase() };
            text += &[end, pick(&["", " ", separator]), end].concat();
        }
        put(&folder, "list.txt", &text);
        let expected = ["a-500=sound/a.wav 0.5 Some(1.75)", "cafe\u{301}=sound/cafe\u{301}.wav 0 Some(2.0)"];
        assert_eq!(clips(&folder, "list.txt", None)?, expected, "{text:?}");
    }
    Ok(())
}

#[test]
fn faults_are_reported_by_line_and_speakers_told_apart() -> Result<()> {
    let folder = with_clips(&["ann/1.wav", "bob/1.wav"]);
    put(&folder, "lists/all.csv", "file,start\n../ann/1.wav,\n\n\n../gone.wav,\n../bob/1.wav\n../ann/1.wav,soon\n");
    let found = clips(&folder, "lists/all.csv", None)?;
    assert!(found[0].starts_with("ann/1=") && found[1].starts_with("bob/1="), "{found:?}");
    assert!(found[2].starts_with("no such file (line 5 of ") && found[3].contains("\"soon\" is not a number"));
    Ok(())
}

#[test]
fn one_base_serves_the_whole_list() -> Result<()> {
    let folder = with_clips(&["raw/a.wav", "raw/b.wav", "far/x/a.wav", "far/y/b.wav"]);
    put(&folder, "list.txt", "a|Text\nb|Text\n");
    for name in ["a.wav", "b.wav", "spoken/a.wav", "spoken/b.wav"] {
        write_wav(&folder.path().join(name), 22_050, &[0.0])?;
    }
    assert_eq!(clips(&folder, "list.txt", None)?, ["a=raw/a.wav", "b=raw/b.wav"]);
    ["clean/a.wav", "clean/b.wav"].iter().for_each(|name| drop(put(&folder, name, "")));
    let error = clips(&folder, "list.txt", None).unwrap_err().to_string();
    assert!(error.contains("clean/a.wav or ") && error.ends_with("raw/a.wav"), "{error}");
    assert_eq!(clips(&folder, "list.txt", Some("far"))?, ["a=far/x/a.wav", "b=far/y/b.wav"]);
    put(&folder, "moved.txt", "D:\\old\\x\\a.wav\n/mnt/old/y/b.wav\n");
    assert_eq!(clips(&folder, "moved.txt", Some("far"))?, ["a=far/x/a.wav", "b=far/y/b.wav"]);
    ["wavs/a.flac", "wavs/b.flac"].iter().for_each(|name| drop(put(&folder, name, "")));
    assert_eq!(clips(&folder, "list.txt", None)?, ["a=wavs/a.flac", "b=wavs/b.flac"]);
    Ok(())
}

#[test]
fn a_kaldi_folder_gives_its_utterances() -> Result<()> {
    let folder = with_clips(&["sound/a talk.wav"]);
    put(&folder, "data/wav.scp", "talk\t../sound/a talk.wav\r\n");
    assert_eq!(clips(&folder, "data", None)?, ["talk=data/../sound/a talk.wav"]);
    put(&folder, "data/segments", "../up talk 0.5 1\nrest talk 1 -1\nlost other 0 1\n");
    let found = clips(&folder, "data", None)?.join("\n").replace("data/../sound/a talk.wav", "");
    assert!(
        found.starts_with("a talk-500= 0.5 Some(1.0)\nrest= 1 None\nwav.scp has no recording \"other\""),
        "{found}"
    );
    Ok(())
}

#[test]
fn fuzzed_lists_give_files_that_exist_under_names_that_stay_inside() {
    let folder = with_clips(&["a/1.wav", "b/1.wav", "wavs/id.wav"]);
    let originals = [
        "\u{feff}a/1.wav|x\r\n\"b\\..\\b\\1.wav\"\ty\nid|z\n",
        "path,start,end\na/1.wav,0,1\nb/1.wav,2,3\n",
        "{\"path\": \"a/1.wav\", \"offset\": 1}\n{\"path\": \"b/1.wav\"}\n",
    ];
    let mut found = 0;
    for case in 0..fuzz_cases(600) {
        let text = mutate(originals[case as usize % 3].as_bytes(), &mut Random::new("list fuzz", &[case]));
        for file in read(&put(&folder, "list", text), Accept::AudioAndMels, None).unwrap_or_default().files {
            assert!(file.path.is_file() && file.name.components().all(|part| matches!(part, Component::Normal(_))));
            found += 1;
        }
    }
    assert!(found > 200, "{found}");
}
