//! The files come from `scripts/make_audio_fixtures.py`.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use super::*;
use crate::audio::testing::{fixtures, fuzz_cases, mutate};
use crate::audio::{Findings, read};
use melwave_kernels::random::Random;

const RATE: u32 = 22_050;

fn fixture(name: &str) -> PathBuf {
    Path::new("tests/fixtures/audio").join(name)
}

fn sweep() -> Vec<f32> {
    let reader = hound::WavReader::open(fixture("lossless/16.wav")).unwrap();
    reader.into_samples::<i16>().map(|sample| f32::from(sample.unwrap()) / 32_768.0).collect()
}

/// Under a name that says nothing about the format.
fn read_bytes(bytes: &[u8]) -> Result<(Vec<f32>, Findings), Unreadable> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    read(file.path(), RATE).map_err(|error| error.downcast().unwrap())
}

/// Interleaved, at the file's own rate.
fn decode_all(path: &Path) -> Result<(Vec<f32>, Format), Unreadable> {
    let (mut decoder, format) = open(path)?;
    let mut samples = Vec::new();
    while decoder.decode(&mut samples)? {}
    Ok((samples, format))
}

fn relative_error(got: &[f32], expected: &[f32]) -> f32 {
    let error: f32 = got.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (error / expected.iter().map(|x| x * x).sum::<f32>()).sqrt()
}

/// Fails with every complaint of `check`, not only the first.
fn check_all(files: impl IntoIterator<Item = PathBuf>, check: impl Fn(&Path) -> anyhow::Result<()>) {
    let complain = |path: PathBuf| check(&path).err().map(|error| format!("{path:?}: {error}\n"));
    let complaints: String = files.into_iter().filter_map(complain).collect();
    assert!(complaints.is_empty(), "{complaints}");
}

#[test]
fn every_lossless_form_gives_the_same_samples() {
    check_all(fixtures("audio/lossless"), |path| {
        let (samples, findings) = read_bytes(&fs::read(path)?)?;
        anyhow::ensure!(holds_audio(path) && findings.salvage.is_none(), "{findings:?}");
        anyhow::ensure!(samples == sweep(), "{} other samples", samples.len());
        Ok(())
    });
}

/// A shift by one sample is an error of 0.32.
#[test]
fn lossy_forms_lose_their_delay_and_padding() {
    check_all(fixtures("audio/lossy"), |path| {
        let (samples, findings) = read_bytes(&fs::read(path)?)?;
        let length = samples.len();
        let error = relative_error(&samples, &sweep());
        anyhow::ensure!(holds_audio(path) && findings.salvage.is_none(), "{findings:?}");
        anyhow::ensure!(length.abs_diff(sweep().len()) <= 1 && error < 0.1, "{length} samples, error {error}");
        Ok(())
    });
}

#[test]
fn forms_that_do_not_state_their_length_are_read_whole() {
    for (name, delay) in [("adpcm.wav", 0), ("browser.webm", 0), ("untagged.mp3", 1_105), ("raw.aac", 1_024)] {
        let (samples, findings) = read(&fixture("padded").join(name), RATE).unwrap();
        let error = relative_error(&samples[delay..], &sweep());
        assert!(samples.len() >= delay + sweep().len() && error < 0.1, "{name}: {} samples, {error}", samples.len());
        assert_eq!(findings.salvage, None, "{name}");
    }
}

#[test]
fn joined_mp3_files_are_read_past_the_first() {
    let bytes = fs::read(fixture("lossy/lame.mp3")).unwrap();
    assert!(read_bytes(&bytes.repeat(3)).unwrap().0.len() >= 3 * sweep().len());
}

#[test]
fn a_truncated_file_keeps_its_beginning_and_says_so() {
    let lossless = ["16.wav", "rf64.wav", "24.aiff", "flac.oga"].map(|name| format!("lossless/{name}"));
    let lossy = ["44100-stereo.mp3", "pages.ogg", "pages.opus"].map(|name| format!("lossy/{name}"));
    let files = lossless.iter().chain(&lossy).map(|name| fixture(name));
    check_all(files.chain(["data/demo/synthetic-01.flac".into()]), |path| {
        let bytes = fs::read(path)?;
        let whole = read(path, RATE)?.0;
        let (samples, findings) = read_bytes(&bytes[..bytes.len() - (bytes.len() / 4).min(700)])?;
        anyhow::ensure!(findings.salvage.as_ref().is_some_and(|reason| reason.contains("truncated")), "{findings:?}");
        anyhow::ensure!(samples.len() < whole.len() && relative_error(&samples[..300], &whole[..300]) < 1e-3);
        Ok(())
    });
}

#[test]
fn samples_past_a_stale_header_are_read_and_a_closing_tag_is_not() {
    for (name, chunk, length) in [("24.aiff", b"SSND", 308u32.to_be_bytes()), ("16.wav", b"data", 200u32.to_le_bytes())]
    {
        let mut bytes = fs::read(fixture("lossless").join(name)).unwrap();
        let (samples, findings) = read_bytes(&[&bytes[..], b"ID3\x03", &[7; 9_000]].concat()).unwrap();
        assert!(samples == sweep() && findings.salvage.is_none(), "{name}");
        assert!(read_bytes(&bytes.repeat(2)).unwrap().1.salvage.unwrap().contains("joined"), "{name}");
        let place = bytes.windows(4).position(|window| window == chunk).unwrap() + 4;
        bytes[place..][..4].copy_from_slice(&length);
        let (samples, findings) = read_bytes(&bytes).unwrap();
        assert!(samples == sweep() && findings.salvage.unwrap().contains("counts 100 samples"), "{name}");
    }
}

/// Of many frames, of one, of a length that the header does not state, and behind an ID3 tag.
fn flac_files() -> [Vec<u8>; 4] {
    let long = fs::read("data/demo/synthetic-01.flac").unwrap();
    let mut piped = long.clone();
    piped[22..26].fill(0);
    let tagged = [&b"ID3\x03\0\0\0\0\0\x14"[..], &[0; 20], &long].concat();
    [long, fs::read(fixture("lossless/16.flac")).unwrap(), piped, tagged]
}

#[test]
fn whatever_follows_a_flac_file_costs_no_samples() {
    let item = b"\x01\0\0\0\0\0\0\0Title\0A";
    let mark = [&b"APETAGEX\xd0\x07\0\0"[..], &(32 + item.len() as u32).to_le_bytes(), &[1], &[0; 15]].concat();
    let id3 = [&b"TAG"[..], &[b' '; 125]].concat();
    let mut random = Random::new("junk", &[]);
    let noise = [1, 2, 3, 100, 70_000].map(|count| (0..count).map(|_| random.bits() as u8).collect());
    let tags = [[&mark[..], item, &mark].concat(), [item, &mark[..], &id3].concat(), id3, vec![0; 500], b"\n".into()];
    for flac in flac_files() {
        let whole = read_bytes(&flac).unwrap().0;
        for junk in tags.iter().chain(&noise) {
            let (samples, findings) = read_bytes(&[&flac[..], junk].concat()).unwrap();
            assert!(samples == whole && findings.salvage.is_none(), "{} bytes: {findings:?}", junk.len());
        }
    }
}

#[test]
fn joined_flac_files_give_all_of_the_first_and_say_so() {
    for first in flac_files() {
        let whole = read_bytes(&first).unwrap().0;
        for second in flac_files() {
            let (samples, findings) = read_bytes(&[&first[..], &second].concat()).unwrap();
            assert!(samples == whole && findings.salvage.unwrap().contains("several"));
        }
    }
}

#[test]
fn a_damaged_last_frame_before_junk_is_left_out_and_reported() {
    let [flac, ..] = flac_files();
    let whole = read_bytes(&flac).unwrap().0;
    let mut random = Random::new("junk", &[]);
    let junk = Vec::from_iter((0..200_000).map(|_| random.bits() as u8));
    for from_end in [1, 3, 9] {
        let mut bytes = [&flac[..], &junk].concat();
        bytes[flac.len() - from_end] ^= 0x10;
        let (samples, findings) = read_bytes(&bytes).unwrap();
        assert!(samples.len() < whole.len() && whole.starts_with(&samples) && findings.salvage.is_some());
    }
}

#[test]
fn a_length_is_that_of_the_decoded_samples() {
    check_all(
        ["lossless", "lossy", "padded"].into_iter().flat_map(|kind| fixtures(&format!("audio/{kind}"))),
        |path| {
            let (samples, format) = decode_all(path)?;
            let Length { frames, rate } = length(path)?;
            anyhow::ensure!(frames as usize * format.channels == samples.len() && rate == format.rate, "{frames}");
            Ok(())
        },
    );
}

#[test]
fn integers_of_over_32_bits_keep_their_top() {
    for width in 5..=8 {
        let mut bytes = fs::read(fixture("lossless/16.wav")).unwrap();
        let samples = bytes.split_off(44);
        (bytes[32], bytes[34]) = (width, 8 * width);
        bytes[40..].fill(0xff);
        bytes.extend(samples.chunks(2).flat_map(|top| [&vec![0; usize::from(width) - 2], top].concat()));
        assert!(read_bytes(&bytes).unwrap().0 == sweep(), "{width} bytes");
    }
}

#[test]
fn mp3_in_a_wav_file_gives_the_samples_of_the_mp3() {
    let frames = fs::read(fixture("lossy/lame.mp3")).unwrap();
    let mut header = fs::read(fixture("lossless/16.wav")).unwrap()[..40].to_vec();
    header[20] = 0x55;
    let wrapped = [&header[..], &(frames.len() as u32).to_le_bytes(), &frames, b"LIST\0\0\0\0"].concat();
    assert_eq!(read_bytes(&wrapped), read_bytes(&frames));
}

#[test]
fn damage_in_the_middle_is_left_out_and_reported() {
    let files = ["data/demo/synthetic-01.flac".into(), fixture("lossless/flac.oga"), fixture("lossy/pages.opus")];
    check_all(files, |path| {
        let mut bytes = fs::read(path)?;
        let whole = read(path, RATE)?.0;
        let middle = bytes.len() * 4 / 5;
        bytes[middle] ^= 0x55;
        let (samples, findings) = read_bytes(&bytes)?;
        anyhow::ensure!(findings.salvage.is_some() && samples.len() < whole.len(), "{} samples", samples.len());
        Ok(())
    });
}

#[test]
fn refusals_give_the_reason() {
    let patched = |name: &str, offset: usize, patch: &[u8]| {
        let mut bytes = fs::read(fixture("lossless").join(name)).unwrap();
        bytes[offset..][..patch.len()].copy_from_slice(patch);
        bytes
    };
    let mut random = Random::new("not audio", &[]);
    for (bytes, reason) in [
        (Vec::new(), "the file is empty"),
        (b"a transcript".to_vec(), "not a known audio format"),
        ((0..300_000).map(|_| random.bits() as u8).collect(), "not a known audio format"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "git lfs pull"),
        (patched("16.wav", 0, b"riff\x2e\x91\xcf\x11\xa5\xd6\x28\xdb"), "Wave64 is not supported"),
        (patched("16.wav", 0, b".snd\0\0\0\x18"), "Sun AU is not supported"),
        (patched("16.wav", 0, b"")[..30].to_vec(), "header is truncated"),
        (patched("16.wav", 0, b"")[..44].to_vec(), "it holds 0 of the 3001 samples"),
        (patched("alac.m4a", 0, b"")[..2_000].to_vec(), "truncated"),
        (patched("16.wav", 22, &[0, 0]), "0 channels are outside the limits"),
        (patched("16.wav", 22, &[65, 0]), "65 channels are outside the limits"),
        (patched("16.wav", 24, &[0xff; 4]), "4294967295 Hz is outside the limits"),
        (patched("16.wav", 20, &[0x31]), "the codec 0x0031 is not supported"),
        (patched("16.wav", 34, &[0, 1]), "cannot have 256 bits"),
        (patched("16.flac", 21, &[0xff; 5]), "longer than the limit of 24 hours"),
        (patched("float.wav", 400, &[0xff; 4_000]), "1000 of 3001 samples are NaN"),
    ] {
        let error = read_bytes(&bytes).err().unwrap_or_else(|| panic!("no error, where {reason}"));
        assert!(error.0.contains(reason), "{error}");
    }
}

#[test]
fn fuzzed_files_are_refused_or_give_finite_samples() {
    let mut kept = 0;
    let mut refused = 0;
    let files = ["lossless", "lossy", "padded"].into_iter().flat_map(|kind| fixtures(&format!("audio/{kind}")));
    for (index, path) in (0..).zip(files) {
        let original = fs::read(&path).unwrap();
        for case in 0..fuzz_cases(100) {
            match read_bytes(&mutate(&original, &mut Random::new("audio fuzz", &[index, case]))) {
                Ok((samples, _)) => {
                    assert!(samples.iter().all(|sample| sample.is_finite()), "{path:?}, case {case}");
                    kept += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(kept > 500 && refused > 500, "{kept} kept, {refused} refused");
}

#[test]
#[ignore = "reads ../shared and needs Python with soundfile"]
fn every_file_that_libsndfile_reads_gives_its_samples() {
    const DUMP: &str =
        "import soundfile, sys; sys.stdout.buffer.write(soundfile.read(sys.argv[1], dtype='float32')[0])";
    let folder = Path::new("../shared/formats");
    let index = fs::read_to_string(folder.join("index.tsv")).unwrap();
    let rows = index.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    let rows: Vec<_> = rows.filter(|row| !row[7].is_empty()).collect();
    assert!(rows.len() >= 50);
    check_all(rows.iter().map(|row| folder.join(row[0])), |path| {
        let row = rows.iter().find(|row| path.ends_with(row[0])).unwrap();
        let output = Command::new("python3").args(["-c", DUMP]).arg(path).output()?;
        let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&output.stdout);
        let (samples, Format { name, rate, channels }) = decode_all(path)?;
        anyhow::ensure!((channels, rate) == (row[4].parse()?, row[5].parse()?));
        anyhow::ensure!(samples.len() == expected.len(), "{} samples, not {}", samples.len(), expected.len());
        let error = samples.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        anyhow::ensure!(error <= if name == "MP3" { 1e-5 } else { 0.0 }, "an error of {error}");
        Ok(())
    });
}
