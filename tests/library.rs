//! melwave as another crate sees it.

use std::process::Command;

use melwave::{ErrorKind, MelLayout, Options, Vocoder};

const MODELS: [&str; 3] =
    ["tests/fixtures/models/wavenet.safetensors", "tests/fixtures/models/lstm.safetensors", "griffin-lim"];

fn open(model: &str, seed: u64) -> Vocoder {
    let mut options = Options::default();
    options.seed = seed;
    Vocoder::with_options(model, &options).unwrap()
}

/// A buzz with a pause of digital silence, and then a batch's padding.
fn mel(vocoder: &Vocoder, frames: usize) -> Vec<f32> {
    let is_pause = |time: usize| (8..20).contains(&(time / vocoder.hop()));
    let buzz = (0..frames * vocoder.hop()).map(|time| if is_pause(time) { 0.0 } else { (time % 97) as f32 / 400.0 });
    [vocoder.mel(&buzz.collect::<Vec<_>>()).unwrap(), vec![0.0; 3 * vocoder.mels()]].concat()
}

/// The harness hides what a test prints, but not from another process.
#[test]
fn two_vocoders_speak_on_two_threads_and_print_nothing() {
    const NAME: &str = "two_vocoders_speak_on_two_threads_and_print_nothing";
    if std::env::var_os(NAME).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args([NAME, "--exact", "--nocapture"]).env(NAME, "1").output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("<begin><end>"));
        return;
    }
    print!("<begin>");
    let speak = |model: &str, seed| {
        let vocoder = open(model, seed);
        vocoder.speak(&mel(&vocoder, 30)).unwrap()
    };
    let together = std::thread::scope(|scope| {
        [MODELS[0], MODELS[1]].map(|model| scope.spawn(move || speak(model, 7))).map(|thread| thread.join().unwrap())
    });
    assert!(together == [speak(MODELS[0], 7), speak(MODELS[1], 7)] && together[0] != speak(MODELS[0], 8));
    print!("<end>");
}

#[test]
fn a_stream_in_pieces_of_any_size_is_the_whole_clip_and_keeps_its_lookahead() {
    for (model, frames) in MODELS.into_iter().zip([40, 40, 560]) {
        let vocoder = open(model, 1);
        let mel = mel(&vocoder, frames);
        let hop = vocoder.hop();
        let mels = vocoder.mels();
        let whole = vocoder.speak(&mel).unwrap();
        assert_eq!(whole.len(), mel.len() / mels * hop);
        assert!(whole[whole.len() - 2 * hop..].iter().all(|&sample| sample == 0.0), "{model}");
        for size in [1, 7, 100] {
            let mut stream = vocoder.stream().unwrap();
            let mut samples = Vec::new();
            let mut pushed = 0;
            for piece in mel.chunks(size * mels) {
                samples.extend(stream.push(piece).unwrap());
                pushed += piece.len() / mels;
                assert!(samples.len() >= pushed.saturating_sub(stream.lookahead()) * hop, "{model}");
            }
            samples.extend(stream.finish().unwrap());
            assert!(samples == whole, "{model} in pieces of {size}");
        }
        assert!(vocoder.stream().unwrap().finish().unwrap().is_empty());
    }
}

#[test]
fn errors_have_a_kind_a_cause_and_a_remedy() {
    let missing = Vocoder::open("no-such-voice").err().unwrap();
    assert_eq!(missing.kind(), ErrorKind::Usage);
    assert!(missing.to_string().contains("no-such-voice") && missing.help().is_some());
    assert_eq!(Vocoder::open("Cargo.toml").err().unwrap().kind(), ErrorKind::Failed);

    let vocoder = Vocoder::open("griffin-lim").unwrap();
    let good = mel(&vocoder, 30);
    let mut stream = vocoder.stream().unwrap();
    let decibels: Vec<f32> = good.iter().map(|value| value * 8.686).collect();
    for (bad, cause) in [(&good[1..], "80 mel bands"), (&[f32::NAN; 80], "NaN"), (&decibels, "another scale")] {
        for error in [vocoder.speak(bad).unwrap_err(), stream.push(bad).unwrap_err()] {
            assert!(error.kind() == ErrorKind::Input && error.to_string().contains(cause), "{error}");
        }
    }
    assert!([stream.push(&good).unwrap(), stream.finish().unwrap()].concat() == vocoder.speak(&good).unwrap());
    assert_eq!(vocoder.speak_while(&good, &|| false).unwrap_err().kind(), ErrorKind::Stopped);
}

fn with_recipe(model: &str, recipe: Option<&str>, keys: &[&str]) -> Result<Vocoder, melwave::Error> {
    let mut options = Options::default();
    options.recipe = recipe.map(Into::into);
    options.mel = keys.iter().map(|key| key.to_string()).collect();
    Vocoder::with_options(model, &options)
}

#[test]
fn a_recipe_is_a_name_a_file_or_keys() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mel.toml");
    std::fs::write(&file, "[mel]\nrecipe = 'hifigan'\nrate = 16000\nfmin = 55\n[train]\nsteps = 1").unwrap();
    let expected = mel(&with_recipe("universal", file.to_str(), &[]).unwrap(), 30);
    for (recipe, keys) in
        [(Some("hifigan"), &["rate=16000", "fmin = 55"][..]), (None, &["recipe=hifigan", "mel.rate=16e3", "fmin=55"])]
    {
        let vocoder = with_recipe("universal", recipe, keys).unwrap();
        assert!(vocoder.rate() == 16000 && mel(&vocoder, 30) == expected);
    }
    assert!(mel(&with_recipe("universal", Some("hifigan"), &["rate=16000"]).unwrap(), 30) != expected);
}

#[test]
fn remedies_name_options_and_no_flags() {
    let vocoder = Vocoder::open("griffin-lim").unwrap();
    for (error, expected) in [
        (
            Vocoder::open("universal").err(),
            r#"options.recipe = Some("tacotron2".into()) (these fit: tacotron2, nv-wavenet, hifigan"#,
        ),
        (
            with_recipe("universal", None, &["n_fft=4096", "hop=1024"]).err(),
            r#"options.mel.push("n_fft=VALUE".into())"#,
        ),
        (with_recipe("universal", Some("hifigun"), &[]).err(), "did you mean hifigan?"),
        (with_recipe("universal", None, &["fmax=1e6"]).err(), r#"options.mel.push("fmax=VALUE".into())"#),
        (with_recipe("universal", None, &["fmax"]).err(), r#"options.mel.push("fmax=7600".into())"#),
        (vocoder.speak(&[9.0; 80]).err(), "options.trust_mels = true"),
        (vocoder.frames(vec![0.0; 6], &[2, 3], None).err(), "options.recipe"),
    ] {
        let help = error.as_ref().and_then(|error| error.help()).unwrap();
        assert!(help.contains(expected) && !help.replace("--audio CLIP", "").contains("--"), "{help}");
    }
}

#[test]
fn a_short_stream_on_another_scale_is_refused_at_its_end() {
    let mut stream = Vocoder::open("griffin-lim").unwrap().stream().unwrap();
    assert!(stream.push(&[9.0; 160]).unwrap().is_empty());
    assert_eq!(stream.finish().unwrap_err().kind(), ErrorKind::Input);
}

#[test]
fn a_square_that_shows_nothing_is_bands_first() {
    let vocoder = Vocoder::open("griffin-lim").unwrap();
    let square: Vec<f32> = (0..6400).map(|at| -3.0 - (at / 80) as f32 / 20.0).collect();
    let read = |layout| vocoder.frames(square.clone(), &[80, 80], layout).unwrap();
    assert!(read(None) == read(Some(MelLayout::BandsFirst)) && read(Some(MelLayout::FramesFirst)) == square);
}

#[test]
fn a_given_pitch_is_spoken_alike_whole_and_in_pieces_and_needs_the_pitch_source() {
    let mut options = Options::default();
    options.recipe = Some("cosyvoice2".into());
    let vocoder = Vocoder::with_options("tests/fixtures/models/pitched.safetensors", &options).unwrap();
    assert_eq!((vocoder.rate(), vocoder.hop()), (24000, 480));
    let mel = mel(&vocoder, 27);
    let f0 = Vec::from_iter((0..30).map(|frame| 150.0 + 3.0 * frame as f32));
    let whole = vocoder.speak_with_f0(&mel, &f0).unwrap();
    assert!(whole != vocoder.speak(&mel).unwrap());

    let mut stream = vocoder.stream().unwrap();
    let mut samples = Vec::new();
    for (index, (frame, hertz)) in mel.chunks(80).zip(f0.chunks(1)).enumerate() {
        for wrong in [&[][..], &[-1.0], &[f32::INFINITY]] {
            assert_eq!(stream.push_with_f0(frame, wrong).unwrap_err().kind(), ErrorKind::Input);
        }
        samples.extend(stream.push_with_f0(frame, hertz).unwrap());
        assert!(samples.len() >= (index + 1).saturating_sub(stream.lookahead()) * 480);
    }
    // Its two stages, and four frames.
    assert_eq!(stream.lookahead(), 6);
    samples.extend(stream.finish().unwrap());
    let error: f32 = samples.iter().zip(&whole).map(|(a, b)| (a - b).powi(2)).sum();
    assert!(samples.len() == whole.len() && error < 1e-8 * whole.iter().map(|sample| sample * sample).sum::<f32>());

    let refusal = open("griffin-lim", 0).speak_with_f0(&mel, &f0).unwrap_err();
    assert!(refusal.kind() == ErrorKind::Usage && refusal.to_string().contains("no pitch source"));
}
