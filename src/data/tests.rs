//! From files to the features of a step.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use super::export::{self, Exporter};
use super::inputs::{Accept, Inputs};
use super::speed::Speed;
use super::*;
use crate::architecture::CONTEXT;
use crate::audio::write_wav;
use crate::config::{AudioConfig, MelConfig, TrainConfig};
use crate::device::Device;
use crate::features::{MelSource, MuLaw, log_mel};
use crate::model::{Extractor, Features, Spec, testing};
use crate::observer::Silent;
use melwave_kernels::random::Random;

/// Noise that fades by 60 dB, in clips `0`, `1` and so on of these lengths.
fn recordings(rate: u32, lengths: &[usize]) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (index, &length) in lengths.iter().enumerate() {
        let mut random = Random::new("recording", &[index as u64]);
        let samples: Vec<f32> =
            (0..length).map(|time| random.within(0.4) * 1e-3_f32.powf(time as f32 / length as f32)).collect();
        write_wav(&folder.path().join(format!("{index}.wav")), rate, &samples)?;
    }
    Ok(folder)
}

fn read(path: &Path, recipe: &MelConfig, reading: &Reading) -> Result<Corpus> {
    Corpus::read(&Inputs::find(&[path.into()], Accept::Audio, None)?, recipe, reading)
}

fn open(path: &Path, recipe: &MelConfig) -> Result<Corpus> {
    read(path, recipe, &Reading::default())
}

fn preprocess(audio: &Path, recipe: &MelConfig) -> Result<(dataset::Dataset, PathBuf)> {
    let out = audio.join("dataset");
    let devices = &[Device::cpu(1)?];
    let codes = &AudioConfig::default();
    let preprocessing = Preprocessing { recipe, audio: codes, exports: &[], strict: false, devices, observer: &Silent };
    Ok((preprocessing.run(&Inputs::find(&[audio.into()], Accept::Audio, None)?, &out)?.0, out))
}

fn write_mel(path: &Path, mel: &[f32], mels: usize) -> Result<()> {
    let mut file = export::create(path, "<f4", &[(mel.len() / mels) as u64, mels as u64])?;
    Ok(file.write_all(bytemuck::cast_slice(mel)).and_then(|()| file.flush())?)
}

fn spec(corpus: &Corpus) -> Spec {
    Spec { mel: corpus.recipe.clone(), ..testing::wavenet(1, 1, 1, 1, 1) }
}

fn features(corpus: &Corpus, spans: &[Span]) -> Result<Features> {
    noisy_features(corpus, spans, 0.0)
}

fn noisy_features(corpus: &Corpus, spans: &[Span], input_noise: f64) -> Result<Features> {
    let spec = spec(corpus);
    let training = TrainConfig { input_noise, ..TrainConfig::default() };
    let device = Device::cpu(1)?;
    let mut features = Features::empty(&device)?;
    Extractor::new(&device, &spec)?.extract(&corpus.batch(spans, spec.geometry())?, Some(&training), &mut features)?;
    Ok(features)
}

/// Holds a span against its part of what the whole altered clip gives.
fn assert_is_part_of_its_clip(corpus: &Corpus, span: Span) -> Result<()> {
    let (clip, MelConfig { hop, mels, .. }) = (&corpus.clips[span.clip], corpus.recipe.clone());
    let mut samples = vec![0.0; span.speed.apply_to(&(0..clip.record().samples)).end];
    span.speed.read(|start, out| clip.dataset.read_mirrored(clip.index, start, out), 0, &mut samples)?;
    samples.iter_mut().for_each(|sample| *sample *= span.gain);
    let mel = log_mel(&samples, &corpus.recipe);
    let mut classes = vec![128; samples.len() + 1];
    MuLaw::new(&AudioConfig::default()).encode(0.0, &samples, &mut classes[1..]);
    let got = features(corpus, &[span])?;
    let rows = span.first * hop..(span.first + span.frames) * hop;
    assert!(got.previous.host() == &classes[rows.clone()] && got.targets.host() == &classes[1..][rows], "{span:?}");
    assert_eq!(got.mel.len(), span.item().columns() * mels);
    for (index, got) in got.mel.host().chunks(mels).enumerate() {
        let column = (span.first + index).saturating_sub(CONTEXT).min(mel.len() / mels - 1);
        // At another speed, the mirror at the clip's end lies between two samples.
        if span.speed == Speed::NORMAL || column * hop + corpus.recipe.n_fft <= samples.len() {
            assert!(got.iter().zip(&mel[column * mels..]).all(|(a, b)| (a - b).abs() < 1e-3), "{span:?}");
        }
    }
    Ok(())
}

#[test]
fn an_item_is_its_part_of_the_whole_clip_from_audio_and_from_a_dataset() -> Result<()> {
    let unpadded = MelConfig { pad: 0, n_fft: 256, win: 200, hop: 250, mels: 20, ..MelConfig::default() };
    for recipe in ["tacotron2", "hifigan", "whisper"].into_iter().flat_map(MelConfig::named).chain([unpadded]) {
        let audio = recordings(recipe.rate, &[300, 3 * recipe.hop, 5001])?;
        for path in [audio.path(), &preprocess(audio.path(), &recipe)?.1] {
            let corpus = open(path, &recipe)?;
            let plain = TrainConfig { segment_frames: 4, ..TrainConfig::default() };
            let mut spans: Vec<Span> =
                (0..3).map(|clip| Span::plain(0, clip, corpus.clips[clip].frames.clone())).collect();
            spans.extend(Sampler::new(&corpus, &plain).draw(1));
            let is_stored = matches!(corpus.batch(&spans, spec(&corpus).geometry())?.mel, MelSource::Stored(_));
            assert_eq!(is_stored, path != audio.path());
            // A clip's dynamic range is measured once, at normal speed.
            let speed_percent = if recipe.dynamic_range > 0.0 { 0.0 } else { 20.0 };
            let altered = TrainConfig { gain_db: 6.0, flip_polarity: true, speed_percent, ..plain };
            spans.extend(Sampler::new(&corpus, &altered).draw(1));
            spans.iter().try_for_each(|&span| assert_is_part_of_its_clip(&corpus, span))?;

            let alone = spans.iter().map(|&span| features(&corpus, &[span])).collect::<Result<Vec<_>>>()?;
            let together = features(&corpus, &spans)?;
            assert!(alone.iter().flat_map(|one| one.previous.host()).eq(together.previous.host()));
            assert!(alone.iter().flat_map(|one| one.mel.host()).eq(together.mel.host()));
        }
    }
    Ok(())
}

#[test]
fn input_noise_leaves_the_targets_alone_and_follows_its_item_to_any_device() -> Result<()> {
    let audio = recordings(22050, &[9000])?;
    let corpus = open(audio.path(), &MelConfig::default())?;
    let spans = Sampler::new(&corpus, &TrainConfig { segment_frames: 2, ..<_>::default() }).draw(3);
    let clean = features(&corpus, &spans)?;
    let noisy = noisy_features(&corpus, &spans, 2.0)?;
    assert!(clean.targets.host() == noisy.targets.host() && clean.mel.host() == noisy.mel.host());
    let moved = clean.previous.host().iter().zip(noisy.previous.host()).filter(|(a, b)| a != b).count();
    assert!((0.75..0.85).contains(&(moved as f64 / clean.rows() as f64)));
    assert!(noisy_features(&corpus, &spans[7..], 2.0)?.previous.host() == &noisy.previous.host()[7 * 512..]);
    Ok(())
}

#[test]
fn a_clip_shorter_than_a_hop_is_skipped_or_refused() -> Result<()> {
    let audio = recordings(22050, &[255, 256])?;
    let recipe = MelConfig::default();
    let corpus = open(audio.path(), &recipe)?;
    assert_eq!((corpus.clips.len(), corpus.frames(), corpus.skipped.len()), (1, 1, 1));
    assert!(corpus.skipped[0].line().ends_with("0.wav: it is shorter than one hop: 255 of 256 samples"));
    assert!(corpus.clone().hold_out_speech()?.is_none());
    let strict = read(audio.path(), &recipe, &Reading { strict: true, ..Reading::default() });
    assert!(strict.err().unwrap().to_string().contains("shorter than one hop"));
    assert!(open(&audio.path().join("0.wav"), &recipe).err().unwrap().to_string().starts_with("no clip can be used"));
    Ok(())
}

fn assert_shares_no_frame(held: &Corpus, rest: &Corpus) {
    for (held, kept) in held.clips.iter().flat_map(|held| rest.clips.iter().map(move |kept| (held, kept))) {
        let is_apart = held.frames.start >= kept.frames.end || held.frames.end <= kept.frames.start;
        assert!(held.record().sound() != kept.record().sound() || is_apart);
    }
}

#[test]
fn the_held_out_part_is_a_fiftieth_and_shares_no_frame_with_the_rest() -> Result<()> {
    let recipe = MelConfig { n_fft: 16, win: 16, hop: 4, pad: 8, mels: 2, ..MelConfig::default() };
    let rules: [fn(&mut Corpus) -> Option<Corpus>; 2] = [Corpus::first_hold_out, |all| all.hold_out_speech().unwrap()];
    for (lengths, rule) in
        [vec![4000], vec![40; 100], vec![1000, 3000]].iter().flat_map(|own| rules.map(|rule| (own, rule)))
    {
        let mut rest = open(recordings(22050, lengths)?.path(), &recipe)?;
        let again = rule(&mut rest.clone()).unwrap();
        let held = rule(&mut rest).unwrap();
        assert_eq!((held.frames(), rest.frames(), held.fingerprint()), (20, 980, again.fingerprint()));
        assert_shares_no_frame(&held, &rest);
    }
    Ok(())
}

#[test]
fn the_held_out_part_is_loud_comes_from_several_clips_and_takes_its_copies_along() -> Result<()> {
    let audio = recordings(22050, &[60_000, 50_000, 40_000])?;
    write_wav(&audio.path().join("silent.wav"), 22050, &[0.0; 2000])?;
    for clip in 0..3 {
        std::fs::copy(audio.path().join(format!("{clip}.wav")), audio.path().join(format!("copy-{clip}.wav")))?;
    }
    let mut rest = open(audio.path(), &MelConfig::default())?;
    let all = rest.frames();
    let held = rest.hold_out_speech()?.unwrap();
    assert_eq!((held.clips.len(), held.frames(), all - rest.frames()), (2, 11, 22));
    assert_shares_no_frame(&held, &rest);
    for (index, clip) in held.clips.iter().enumerate() {
        let samples = held.samples(index, clip.frames.start * 256..clip.frames.end * 256)?;
        assert!(samples.iter().any(|&sample| sample > 0.02));
    }
    Ok(())
}

#[test]
fn segments_to_validate_on_are_cut_out_of_their_recording() -> Result<()> {
    let audio = recordings(22050, &[25_600, 2560])?;
    let recipe = MelConfig::default();
    let list = audio.path().join("valid.csv");
    std::fs::write(&list, "path,start,end\n0.wav,0.2,0.5\n1.wav\n0.wav,1,1.3\n0.wav,2,3\n")?;
    let valid = open(&list, &recipe)?;
    let mut rest = open(&preprocess(audio.path(), &recipe)?.1, &recipe)?;
    assert_eq!(valid.samples(0, 0..9999)?, rest.samples(0, 4410..11_025)?);
    assert!(valid.clips.len() == 3 && valid.skipped[0].reason.contains("lies outside its 1.16 s"));
    assert!(valid.clone().leave_out(&valid).is_err());
    assert_eq!(rest.leave_out(&valid)?, 2);
    assert_eq!(rest.clips.iter().map(|clip| clip.frames.clone()).collect::<Vec<_>>(), [0..17, 43..86]);
    Ok(())
}

#[test]
fn a_dataset_has_the_statistics_and_the_fingerprint_of_its_audio() -> Result<()> {
    let audio = recordings(22050, &[3000, 700])?;
    let recipe = MelConfig::default();
    let (dataset, folder) = preprocess(audio.path(), &recipe)?;
    let loose = open(audio.path(), &recipe)?;
    let stored = open(&folder, &recipe)?;
    assert_eq!((loose.statistics()?, loose.fingerprint()), (stored.statistics()?, stored.fingerprint()));
    assert_ne!(loose.fingerprint(), open(recordings(22050, &[3000, 701])?.path(), &recipe)?.fingerprint());

    let band: Vec<f32> =
        [loose.columns(0, 0..99)?, loose.columns(1, 0..99)?].concat().into_iter().skip(9).step_by(80).collect();
    let mean = band.iter().sum::<f32>() / band.len() as f32;
    let deviation = (band.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / (band.len() - 1) as f32).sqrt();
    let (means, deviations) = stored.statistics()?;
    assert!((means[9] - mean).abs() < 1e-5 && (deviations[9] - deviation).abs() < 1e-5);

    Exporter::new(&dataset, &Silent).require_room(1 << 20)?;
    assert!(Exporter::new(&dataset, &Silent).require_room(3700 * 256).is_err());
    Ok(())
}

#[test]
fn given_mels_replace_the_computed_ones_if_their_length_fits() -> Result<()> {
    let audio = recordings(22050, &[2560])?;
    let mels = tempfile::tempdir()?;
    let recipe = MelConfig::default();
    let open = || read(audio.path(), &recipe, &Reading { mels: Some(mels.path()), ..<_>::default() });
    assert!(open().err().unwrap().to_string().starts_with("the clip 0 has no mel file"));
    for (columns, frames) in [(8, None), (9, Some(9)), (11, Some(10)), (13, Some(10)), (14, None)] {
        let mel: Vec<f32> = (0..columns * 80).map(|index| (index / 80) as f32).collect();
        write_mel(&mels.path().join("0.npy"), &mel, 80)?;
        let Some(frames) = frames else {
            assert!(open().err().unwrap().to_string().ends_with(&format!("{columns} frames, but its audio has 11")));
            continue;
        };
        let corpus = open()?;
        assert_eq!(corpus.frames(), frames);
        let louder = features(&corpus, &[Span { gain: -1_f32.exp(), ..Span::plain(0, 0, 1..3) }])?;
        let expected = [1.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        assert!(
            louder.mel.host().iter().step_by(80).zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-6)
        );
        assert!(corpus.check_augmentation(&TrainConfig { speed_percent: 5.0, ..TrainConfig::default() }).is_err());
    }
    Ok(())
}
