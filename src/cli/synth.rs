//! `melwave synth`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use melwave_core::mel::f0;
use serde_json::json;

use super::args::{ComputeArgs, ConfigArgs, InputArgs, MelArgs, OutputArgs, SamplingArgs, dataset_recipe, merged};
use super::console::{Console, note, warn};
use super::devices::DeviceArgs;
use crate::audio::{Encoding, check_output_rate};
use crate::data::Reading;
use crate::data::inputs::{Accept, Inputs, Kind, has_clip_extension};
use crate::device::environment::use_one_work_queue;
use crate::error::usage;
use crate::features::MelBasis;
use crate::mel_array::{Matrix, MelLayout};
use crate::model::Model;
use crate::output::Guard;
use crate::synth::{Destination, Spoken, Synth};
use crate::voice::{Speakers, Voice, lacks_recipe, recipe_needed};
use crate::wording::{json_path, shown};

/// Turn mel files, or the mels of recordings, into speech
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave synth models/voice hello.wav --out copy.wav
  melwave synth models/voice tts-output --out speech --temperature 0.8
  melwave synth universal hello.npy --recipe hifigan --out hello.wav
  melwave synth universal hello.npy --recipe f5 --rate 48000 --float --out hello.wav
  tts | melwave synth models/voice - --out - | aplay")]
pub struct Args {
    /// A model file, a checkpoint or a run folder; universal or universal-small, the built-in voices; or griffin-lim, to do without a model
    model: PathBuf,

    /// Mel files, audio files, folders of them, datasets or list files; or - for float32 frames on stdin
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// A .wav file or - (stdout) for one input, or else a folder
    #[arg(long, value_name = "PATH")]
    out: PathBuf,

    /// The recipe of the mels; a built-in voice needs it for mel files and stdin, and a WaveNet or LSTM refuses any but its own [default: the model's, or tacotron2]
    #[arg(long, value_name = "NAME|FILE")]
    recipe: Option<String>,

    /// Hertz for each frame, or 0 where the model is to find them: a file, or a folder of them by clip name; needs the pitch source
    #[arg(long, value_name = "PATH")]
    f0: Option<PathBuf>,

    /// Resample the speech to so many samples a second [default: the recipe's rate]
    #[arg(long, value_name = "HZ")]
    rate: Option<u32>,

    /// Write 32-bit floats, which are never clipped, in place of 16-bit integers
    #[arg(long)]
    float: bool,

    /// Write bare little-endian samples, with no WAV header
    #[arg(long)]
    raw: bool,

    /// In the folder, also replace files that melwave did not write, though never an input
    #[arg(long)]
    force: bool,

    /// Speak mels whose values show that they are on another scale
    #[arg(long)]
    trust_mels: bool,

    #[command(flatten)]
    mels: MelArgs,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    devices: DeviceArgs,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.rate.map_or(Ok(()), |rate| check_output_rate(rate, "--rate"))?;
    let encoding = if args.float { Encoding::Float32 } else { Encoding::Pcm16 };
    let destination = Destination { out: &args.out, raw: args.raw, encoding, rate: args.rate, force: args.force };
    if destination.is_stdout() && args.output.json {
        return Err(usage("--out - and --json would both write to stdout", "leave one out"));
    }
    let is_piped = args.inputs == [Path::new("-")];
    if is_piped && args.mels.layout == Some(MelLayout::BandsFirst) {
        let remedy = "send one whole frame after another, and leave out --layout, or save the mel as a file";
        return Err(usage("stdin is spoken as it comes, so it cannot have the layout bands-first", remedy));
    }
    let overlays =
        args.config.overlays(&[("mel.recipe", args.recipe.clone().map(Into::into)), args.sampling.flag()])?;
    let mut voice = Voice::open(&args.model, &overlays)?;
    if args.f0.is_some() {
        f0::require_source(voice.is_pitched(), "--f0")?;
    }
    if voice.model().is_none() {
        MelBasis::new(voice.recipe()).warning().inspect(|warning| warn(warning));
    }
    let inputs = (!is_piped).then(|| args.input.find(&args.inputs, Accept::AudioAndMels)).transpose()?;
    if lacks_recipe(&args.model, &overlays)
        && let Voice::Trained(model) = voice
    {
        voice = Voice::Trained(with_recipe_of(inputs.as_ref(), *model)?.into());
    }
    let sampling = args.sampling.sampling(voice.model())?;
    if matches!(&args.inputs[..], [only] if has_clip_extension(only)) {
        use_one_work_queue();
    }
    let workers = voice.workers(&args.devices.select()?, args.compute.choice())?;
    let rate = voice.recipe().rate;
    let mut guard = Guard::default();
    guard.protect(args.config.config.iter().chain([&Model::file_of(&args.model)]));
    guard.protect(&args.recipe);

    let speakers = Speakers::new(voice, workers, sampling);
    let synth = Synth { speakers, destination: &destination, guard, f0: args.f0.as_deref() };
    let Spoken { paths, samples, elapsed, skipped, usage } = if let Some(inputs) = &inputs {
        let reading = Reading { layout: args.mels.layout, trust_mels: args.trust_mels, ..args.input.reading() };
        synth.files(&args.inputs, inputs, &reading)?
    } else {
        synth.pipe(std::io::stdin(), args.trust_mels, &Console)?
    };
    let seconds = samples as f64 / f64::from(rate);
    let elapsed = elapsed.as_secs_f64();
    let speed = format!("{seconds:.1} s of speech in {elapsed:.1} s, {:.1} times real time", seconds / elapsed);
    if destination.is_stdout() {
        note(speed);
        return Ok(());
    }
    let result = json!({
        "files": paths.iter().map(|path| json_path(path)).collect::<Vec<_>>(),
        "seconds": seconds, "samples_per_second": (samples as f64 / elapsed).round(), "skipped": skipped,
    });
    let place = match paths.as_slice() {
        [only] => shown(only),
        _ => format!("{} files in {}", paths.len(), shown(&args.out)),
    };
    args.output.print(&merged(result, usage), format!("{speed}\nwrote {place}"))
}

/// For a built-in voice that was given no recipe. A dataset has one and any suits a recording, but mel files and stdin,
/// which has no `inputs`, come from another program.
fn with_recipe_of(inputs: Option<&Inputs>, voice: Model) -> Result<Model> {
    let inputs = inputs.ok_or_else(|| recipe_needed(&voice, None))?;
    if let Some(mel) = inputs.files.iter().find(|file| file.kind == Kind::Mel) {
        return Err(recipe_needed(&voice, Some(Matrix::open(&mel.path)?.shape)));
    }
    voice.configured(dataset_recipe(inputs)?.as_slice())
}
