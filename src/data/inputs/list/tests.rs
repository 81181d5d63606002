use std::path::Component;

use tempfile::TempDir;

use super::*;
use crate::audio::testing::{fuzz_cases, mutate};
use crate::audio::write_wav;
use crate::data::inputs::ranges;
use crate::data::inputs::tests::{put, with_clips};
use melwave_kernels::random::Random;

/// Each clip as `name=path`, with its times.
fn clips(folder: &TempDir, list: &str, audio_dir: Option<&str>) -> Result<Vec<String>> {
    let audio_dir = audio_dir.map(|name| folder.path().join(name));
    let found = Inputs::find(&[folder.path().join(list)], Accept::Audio, audio_dir.as_deref())?;
    let clip = |file: &NamedFile| {
        let part = file.segment.filter(|_| file.is_part());
        let times = part.map(|segment| format!(" {} {:?}", segment.start, segment.end)).unwrap_or_default();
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
        // Where letter case does not matter, a folder opens as the list spells it.
        let found = if cfg!(target_os = "linux") { found } else { found.replace("WAVS", "wavs") };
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
        let separator = pick(&["|", "\t", ",", ";"]);
        let end = pick(&["\n", "\r\n", "\r"]);
        let quote = pick(&["", "\""]);
        let mut text = pick(&["", "\u{feff}"]).to_string() + pick(&["", "My corpus\n"]);
        let capitals = pick(&["", "A"]);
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

/// What the list called `name` takes from a recording `talk` of six seconds, in milliseconds, or why it does not.
fn cuts_by(name: &str, files: &[(&str, &str)]) -> String {
    let folder = with_clips(&[]);
    for name in ["talk.wav", "other.wav"] {
        write_wav(&folder.path().join(name), 8_000, &[0.0; 48_000]).unwrap();
    }
    files.iter().for_each(|(name, text)| drop(put(&folder, name, text)));
    let found = match Inputs::find(&[folder.path().join(name)], Accept::Audio, None) {
        Ok(found) => found,
        Err(error) => return format!("error: {error}"),
    };
    let segments: Vec<_> = found.files.iter().map(|file| file.segment).collect();
    let cuts = ranges(&segments, 6_000, 1_000).into_iter();
    let cuts = cuts.map(|cut| cut.map_or_else(|reason| reason, |range| format!("{range:?}")));
    cuts.chain(found.skipped.into_iter().map(|line| line.reason)).collect::<Vec<_>>().join(" ")
}

fn cuts(text: &str) -> String {
    cuts_by("list", &[("list", text)])
}

/// The same two rows as a table and as JSON lines.
fn both_forms(names: [&str; 2], rows: [[&str; 2]; 2]) -> [String; 2] {
    let [first, second] = names;
    let table = rows.map(|[start, end]| format!("talk.wav\t{start}\t{end}\n")).concat();
    let json =
        rows.map(|[start, end]| format!("{{\"path\": \"talk.wav\", {first:?}: {start:?}, {second:?}: {end:?}}}\n"));
    [format!("path\t{first}\t{second}\n{table}"), json.concat()]
}

#[test]
fn times_are_understood_under_their_many_names() {
    let ends = [["0.5", "1.5"], ["2", "3"]];
    let lengths = [["0.5", "1"], ["2", "1"]];
    for (names, rows) in [
        (["onset", "offset"], ends),
        (["offset", "end"], ends),
        (["start", "end_sec"], ends),
        (["Start (s)", "End (s)"], ends),
        (["Begin Time (s)", "End Time (s)"], ends),
        (["tmin", "tmax"], ends),
        (["t_start", "t_stop"], ends),
        (["segmentStart", "segmentEnd"], ends),
        (["from", "to"], ends),
        (["start", "dur"], lengths),
        (["offset_in_seconds", "length"], lengths),
        (["STARTMS", "endTimeMs"], [["500", "1500"], ["2000", "3000"]]),
        (["start", "duration [ms]"], [["0,5", "1000"], ["2", "1000"]]),
        (["start", "end"], [["00:00:00,500", "0:01.5"], ["2 s", "3000ms"]]),
    ] {
        for text in both_forms(names, rows) {
            assert_eq!(cuts(&text), "500..1500 2000..3000", "{text}");
        }
    }
    assert_eq!(cuts("offset,onset,file\n1.5,0.5,talk.wav"), "500..1500");
    assert_eq!(cuts("sep=;\npath;start;end_s\n;[ms];s\ntalk.wav;500;2"), "500..2000");
    assert_eq!(cuts("```json\n// mine\n{\"path\": \"talk.wav\", \"start\": 1}\n```"), "1000..6000");
    assert_eq!(cuts("path,end\ntalk.wav,2"), "0..2000");
    assert_eq!(cuts(r#"{"path": "talk.wav", "segment": {"start": 1, "end": 2}}"#), "1000..2000");
}

#[test]
fn what_only_looks_like_a_time_is_refused_by_its_name() {
    let rows = [["0.5", "1.5"], ["2", "3"]];
    for (names, rows, named) in [
        (["start_sample", "end_sample"], rows, "start_sample"),
        (["startframe", "endframe"], rows, "startframe"),
        (["from_sample", "to_sample"], rows, "from_sample"),
        (["start", "endpoint"], rows, "endpoint"),
        (["start", "fin"], rows, "fin"),
        (["start", "end_min"], rows, "end_min"),
        (["start", "num_samples"], rows, "num_samples"),
        (["start", "audio_duration"], rows, "audio_duration"),
        (["time", "duration"], rows, "time"),
        (["start", "offset"], rows, "offset"),
        (["début", "fin"], rows, "début"),
        (["timestamp", "text"], [["[0.5, 1.5]", "a"], ["[2, 3]", "b"]], "timestamp"),
        (["start_ms", "end_ms"], [["500", "1,500"], ["2,000", "3,000"]], "end_ms"),
    ] {
        for text in both_forms(names, rows) {
            let result = cuts(&text);
            assert!(result.starts_with("error") && result.contains(&format!("{named:?}")), "{text}{result}");
        }
    }
    for (text, named) in [
        ("talk.wav|0.5|1.5|Text\nother.wav|2|3|Text", "\"column 2\" and \"column 3\""),
        ("Fichier;Début;Fin\ntalk.wav;0,5;1,5", "\"Début\" and \"Fin\""),
        ("ID,duration,wav,start,stop\na,1.0,talk.wav,0,16000", "\"stop\""),
        ("path,start,end\ntalk.wav,0,1\npath,offset,duration\ntalk.wav,2,3", "line 3"),
        (r#"{"path": "talk.wav", "segments": [{"begin_time": 1, "end_time": 2}]}"#, "\"segments\""),
    ] {
        assert!(cuts(text).starts_with("error") && cuts(text).contains(named), "{}", cuts(text));
    }
    for text in ["path,start,end\ntalk.wav,n/a,2", r#"{"path": "talk.wav", "start": NaN, "end": 2}"#] {
        assert!(cuts(text).contains("under \"start\""), "{}", cuts(text));
    }
    let unnamed_unit = cuts("path,start,end\ntalk.wav,0,4\ntalk.wav,4,1500\ntalk.wav,1500,3000");
    assert_eq!(unnamed_unit.matches("start_ms").count(), 3, "{unnamed_unit}");
}

#[test]
fn fields_that_describe_a_file_do_not_cut_it() {
    for (names, values) in [
        ("duration,gender", "5.9,f"),
        ("duration[ms],up_votes", "6000,2"),
        ("length,n_frames", "3,517"),
        ("total_duration,seconds", "3,6"),
        ("dc_offset,signal_to_noise", "0.01,30.5"),
        ("timestamp,start_date", "1700000000,2024-01-31"),
        ("time,from", "2024-01-31 10:00,Berlin"),
        ("snr,c50", "20.5,55.1"),
    ] {
        assert_eq!(cuts(&format!("path,{names}\ntalk.wav,{values}")), "0..6000", "{names}");
    }
    assert_eq!(cuts("path,offset,speaker\ntalk.wav,1,7\nother.wav,2,7"), "1000..6000 2000..6000");
    assert_eq!(cuts("talk.wav|0|5.9\nother.wav|1|5.9"), "0..6000 0..6000");
    assert_eq!(cuts("path,start,end\ntalk.wav,100,106"), "0..6000");
    assert_eq!(cuts("path,start,end,duration,start_sample\ntalk.wav,1,2,6,16000"), "1000..2000");
}

#[test]
fn numbers_that_fit_their_recordings_as_times_are_refused_under_any_name() {
    for (text, named) in [
        ("talk.wav|1|3\nother.wav|2|4", "column 2"),
        ("talk.wav|500|1500|Text", "column 3"),
        ("talk.wav|4000|Text|20000", "column 4"),
        ("path,inicio,fin\ntalk.wav,0.5,1.5\nother.wav,2,3", "inicio"),
        ("path,inicio,duración\ntalk.wav,3,1\nother.wav,4,2", "duración"),
        ("path,inicio,end\ntalk.wav,1,3", "inicio"),
        ("path,start,fin\ntalk.wav,1,3", "fin"),
        (r#"{"audio_filepath": "talk.wav", "anfang": 2, "duration": 3}"#, "anfang"),
    ] {
        assert!(cuts(text).starts_with("error") && cuts(text).contains(&format!("{named:?}")), "{}", cuts(text));
    }
    for numbers in ["3|25", "1089|25", "2|8000", "8000|48000", "2|6", "2|6.02", "25|6000", "0|1\nother.wav|1|1"] {
        assert!(cuts(&format!("talk.wav|{numbers}")).split(' ').all(|cut| cut == "0..6000"), "{numbers}");
    }
    for names in ["speaker,emotion", "inicio_id,fin_label"] {
        assert_eq!(cuts(&format!("path,{names}\ntalk.wav,1,3")), "0..6000");
    }
}

#[test]
fn a_long_list_shows_whether_its_numbers_are_times() {
    let folder = with_clips(&[]);
    let seconds = |clip: usize| 4 + clip * 7 % 12;
    for clip in 0..60 {
        write_wav(&folder.path().join(format!("c{clip}.wav")), 2_000, &vec![0.0; 2_000 * seconds(clip)]).unwrap();
    }
    type Numbers = fn(&mut Random, usize) -> [usize; 2];
    let part: Numbers = |random, seconds| {
        let start = random.below(seconds - 1);
        [start, start + 1 + random.below(seconds - start)]
    };
    let kinds: [(&str, Numbers, f64, bool); 8] = [
        ("whole seconds", part, 1.0, true),
        ("milliseconds", part, 1000.0, true),
        ("trimmed ends", |random, seconds| [random.below(5), 10 * seconds - 2 - random.below(5)], 0.1, true),
        ("speaker and class", |random, _| [random.below(2), 2 + random.below(2)], 1.0, false),
        ("speaker and age", |random, _| [random.below(100), 18 + random.below(50)], 1.0, false),
        ("speaker and a former rate", |random, _| [random.below(100), 8_000], 1.0, false),
        ("speaker and duration", |random, seconds| [random.below(4), seconds], 1.0, false),
        ("two scores", |random, _| [25 + random.below(10), 36 + random.below(9)], 0.1, false),
    ];
    for (kind, numbers, scale, are_times) in kinds {
        for seed in 0..5 {
            let mut random = Random::new(kind, &[seed]);
            let line = |clip| {
                let [first, second] = numbers(&mut random, seconds(clip)).map(|number| scale * number as f64);
                format!("c{clip}.wav|{first:.1}|{second:.1}\n")
            };
            put(&folder, "list", String::from_iter((0..60).map(line)));
            assert_eq!(clips(&folder, "list", None).is_err(), are_times, "{kind}, seed {seed}");
        }
    }
}

#[test]
fn a_header_is_no_missing_clip_and_a_missing_clip_no_header() {
    for header in ["recording,start,end", "# wav,start,end", "Audio\nwhich one,start,end"] {
        assert_eq!(cuts(&format!("{header}\ntalk,1,2")), "1000..2000", "{header}");
    }
    for text in ["key|sentence\ntalk|Hello", "Datei,Sprecher\ntalk,7", "path,text\ntalk,Hello\nPath,Text\n"] {
        assert_eq!(cuts(text), "0..6000", "{text}");
    }
    for text in ["gone|Text\ntalk|Text", "gone.wav|name\ntalk.wav|Hello", "gone,3\ntalk,7"] {
        assert!(cuts(text).starts_with("0..6000 no such file (line 1"), "{text}");
    }
}

#[test]
fn a_manifest_is_cut_as_nemo_cuts_it() {
    for (keys, expected) in [
        (r#""duration": 2.5"#, "0..2500"),
        (r#""duration": 5.97"#, "0..6000"),
        (r#""offset": 1, "duration": 0"#, "1000..6000"),
        (r#""offset": 1, "duration": 6"#, "1000..6000"),
        (r#""offset": 5, "duration": 3"#, "5000..6000"),
        (r#""offset": NaN, "duration": 2, "snr": -Infinity"#, "0..2000"),
        (r#""text": "a \"NaN\\", "offset": null, "duration": 2, "snr": NaN"#, "0..2000"),
    ] {
        let second = r#"{"audio_filepath": "talk.wav", "offset": 3, "duration": 1}"#;
        let text = format!("{{\"audio_filepath\": \"talk.wav\", {keys}}}\n{second}");
        assert_eq!(cuts(&text), format!("{expected} 3000..4000"), "{keys}");
    }
    let folder = with_clips(&["NaN.wav"]);
    put(&folder, "list", r#"{"text": "\\", "snr": NaN, "audio_filepath": "NaN.wav"}"#);
    assert_eq!(clips(&folder, "list", None).unwrap(), ["NaN=NaN.wav"]);
}

#[test]
fn segments_are_cut_as_kaldi_cuts_them() {
    let cuts = |recordings, segments| cuts_by("wav.scp", &[("wav.scp", recordings), ("segments", segments)]);
    assert_eq!(cuts("a talk.wav\na talk.wav", "one a 0.3 6.3"), "300..6000");
    assert!(cuts("a talk.wav", "one a 1 7").contains("lies outside"));
    assert!(cuts("a talk.wav", "one a 1 2 A").contains("the channel \"A\""));
    assert!(cuts("a talk.wav\nb talk.wav\na other.wav", "one b 0 1").starts_with("error: lines 1 and 3"));
    assert!(cuts("a wav.ark:17", "").contains("Kaldi archive"));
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
