use std::path::Path;

use anyhow::Result;
use proptest::prelude::*;

use super::*;
use crate::audio::testing::{fuzz_cases, mutate};
use crate::error::Problem;
use melwave_kernels::random::Random;

fn resolve(file: &str, sets: &[&str]) -> Result<Config> {
    let sets: Vec<String> = sets.iter().map(|set| set.to_string()).collect();
    Config::resolve(&[Overlay::parse("my.toml", file)?, Overlay::from_assignments(&sets)?])
}

fn refusal(file: &str, sets: &[&str]) -> String {
    let problem: Problem = resolve(file, sets).unwrap_err().downcast().unwrap();
    assert_eq!(problem.exit_status, 2);
    format!("{} / {}", problem.cause, problem.remedy)
}

#[test]
fn every_name_of_a_recipe_gives_just_that_recipe() -> anyhow::Result<()> {
    for name in recipe_names() {
        let config = Config::resolve(&[Overlay::from_assignments(&[format!("mel.recipe={name}")])?])?;
        assert!(RECIPES.contains(&&*config.mel.recipe) && Some(config.mel) == MelConfig::named(name), "{name}");
    }
    assert_eq!(MelConfig::named("chatterbox"), MelConfig::named("cosyvoice2"));
    Ok(())
}

#[test]
fn every_file_of_configs_is_built_in_and_survives_a_round_trip() -> Result<()> {
    for entry in Path::new("configs").read_dir()? {
        let path = entry?.path();
        let config = Config::resolve(&[Overlay::open(&path)?])?;
        assert_eq!(Config::resolve(&[Overlay::open(Path::new(path.file_stem().unwrap()))?])?, config);
        assert_eq!(Config::from_toml(&config.to_toml())?, config);
    }
    Ok(())
}

#[test]
fn the_benchmark_configs_keep_their_shapes() -> Result<()> {
    let wavenet = |layers, dilation_cycle, residual, skip, cond| {
        Architecture::Wavenet(WavenetConfig { layers, dilation_cycle, residual, skip, cond })
    };
    let lstm = |embed, hidden, layers, dropout| {
        Architecture::Lstm(LstmConfig { embed, hidden, layers, dropout, head: 256, cond: 128 })
    };
    for (name, shape) in [
        ("wavenet-small", wavenet(10, 10, 32, 128, 64)),
        ("wavenet-base", wavenet(16, 8, 64, 256, 128)),
        ("wavenet-large", wavenet(24, 8, 128, 256, 256)),
        ("lstm-small", lstm(128, 256, 1, 0.0)),
        ("lstm-large", lstm(300, 600, 3, 0.5)),
    ] {
        assert_eq!(resolve(built_in(name).unwrap(), &[])?.model, shape);
    }
    assert_eq!(resolve("", &[])?.train, TrainConfig::default());
    Ok(())
}

#[test]
fn later_overlays_win_and_values_are_read_as_people_write_them() -> Result<()> {
    let file = "[model]\nkind = 'lstm'\nlayers = 2\n[train]\nsteps = 5\nbatch_size = 3\nclip_norm = 2";
    let config = resolve(file, &["train.steps=1e5", "mel.scale = htk", "train.carry_state=True", "model.dropout=.25"])?;
    let train = &config.train;
    assert_eq!((train.steps, train.batch_size, train.clip_norm, train.carry_state), (100_000, 3, 2.0, true));
    assert_eq!((train.segment_frames, config.mel.scale), (4, MelScale::Htk));
    assert!(matches!(config.model, Architecture::Lstm(LstmConfig { layers: 2, hidden: 256, dropout: 0.25, .. })));
    Ok(())
}

#[test]
fn another_recipe_or_kind_replaces_a_resolved_one() -> Result<()> {
    let resolved = resolve("[mel]\nfmin = 55", &[])?.to_toml();
    let config = resolve(&resolved, &["mel.recipe=whisper", "model.kind=lstm"])?;
    assert_eq!(config.mel, MelConfig { fmin: 55.0, ..MelConfig::named("whisper").unwrap() });
    assert_eq!(config.model, resolve(built_in("lstm-small").unwrap(), &[])?.model);
    Ok(())
}

#[test]
fn a_key_that_was_given_outlasts_a_later_recipe_even_with_the_default_value() -> Result<()> {
    let mel = resolve("[mel]\nfmax = 8000", &["mel.recipe=bigvgan"])?.mel;
    assert_eq!(mel, MelConfig { fmax: 8000.0, ..MelConfig::named("bigvgan").unwrap() });
    Ok(())
}

#[test]
fn the_window_follows_the_fft_unless_it_was_given() -> Result<()> {
    assert_eq!(resolve("", &["mel.n_fft=512"])?.mel.win, 512);
    assert_eq!(resolve("[mel]\nwin = 800", &["mel.n_fft=2048"])?.mel.win, 800);
    Ok(())
}

#[test]
fn a_mistake_is_named_with_its_remedy() {
    for (file, set, expected) in [
        ("", "train.step=1", "unknown config key train.step in --set / did you mean train.steps?"),
        ("[train]\nlr = 1", "train.seed=0", "key train.lr in my.toml / did you mean train.learning_rate?"),
        ("", "steps=1", "did you mean train.steps?"),
        ("[trian]\nsteps = 1", "train.seed=0", "did you mean train.steps?"),
        ("", "audio.sample_rate=8000", "did you mean mel.rate?"),
        ("", "mel.hop_length=200", "did you mean mel.hop?"),
        ("", "model.hidden=8", "a wavenet has model.cond, "),
        ("", "mel.recipe=hifi-gan", "did you mean hifigan?"),
        ("", "model.kind=gru", "use one of wavenet, lstm"),
        ("", "mel.scale=bark", "mel.scale in --set is \"bark\" / it must be slaney or htk"),
        ("", "train.steps=-1", "train.steps in --set is -1 / it must be a whole number"),
        ("", "model.layers=0", "model.layers is 0, but must be from 1 to 256"),
        ("[model]\nlayers = 256", "model.residual=1024", "parameters, and the limit is 1073741824"),
        ("", "audio.bits=16", "audio.bits is 16, but must be from 6 to 10"),
        ("", "train.learning_rate=nan", "train.learning_rate is NaN"),
        ("", "train.learning_rate=inf", "train.learning_rate is inf, but must be a finite number"),
        ("", "mel.hop=2000", "mel.hop is 2000"),
        ("", "train.steps", "--set train.steps has no value"),
        ("[train]\n\nsteps: 5", "train.seed=0", "my.toml, line 3 (steps: 5)"),
    ] {
        let message = refusal(file, &[set]);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let text = "\u{feff}# Grüße\r\n\r\n[train]\r\nsteps = 7\r\n";
    let forms: [Vec<u8>; 4] = [
        text.into(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        b"# Gr\xfc\xdfe\r[train]\rsteps = 7".into(),
    ];
    for bytes in forms {
        let path = folder.path().join("my.toml");
        std::fs::write(&path, bytes)?;
        assert_eq!(Config::resolve(&[Overlay::open(&path)?])?.train.steps, 7);
    }
    Ok(())
}

#[test]
fn differences_name_the_key_and_both_values() -> Result<()> {
    let found = differences(&resolve("", &[])?, &resolve("", &["audio.bits=9"])?);
    assert_eq!(found.iter().map(|d| [&d.key, &d.left, &d.right]).collect::<Vec<_>>(), [["audio.bits", "8", "9"]]);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_value_is_kept_or_refused_as_wrong_usage(
        key in prop::sample::select(resolve("", &[]).unwrap().keys()),
        value in "-?[0-9]{1,21}|-?[0-9]\\.[0-9]e-?[0-9]{1,3}|nan|inf|true|\\[1\\]|\\{a=1\\}|\\PC{0,6}",
    ) {
        for outcome in [resolve("", &[&format!("{key}={value}")]), resolve(&format!("{key} = {value}"), &[])] {
            match outcome {
                Ok(config) => prop_assert_eq!(Config::from_toml(&config.to_toml()).unwrap(), config),
                Err(error) => prop_assert_eq!(error.downcast::<Problem>().unwrap().exit_status, 2),
            }
        }
    }
}

#[test]
fn fuzzed_files_are_kept_or_refused_as_wrong_usage() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut random = Random::new("config", &[]);
    let path = folder.path().join("my.toml");
    let text = built_in("voice").unwrap();
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        for _ in 0..fuzz_cases(300) {
            std::fs::write(&path, mutate(bytes, &mut random))?;
            match Overlay::open(&path).and_then(|overlay| Config::resolve(&[overlay])) {
                Ok(config) => assert_eq!(Config::from_toml(&config.to_toml())?, config),
                Err(error) => assert_eq!(error.downcast::<Problem>()?.exit_status, 2),
            }
        }
    }
    Ok(())
}
