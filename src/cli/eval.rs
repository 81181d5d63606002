//! `melwave eval`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::args::{ComputeArgs, ConfigArgs, InputArgs, MelArgs, OutputArgs, SamplingArgs, dataset_recipe, merged};
use super::console::Console;
use super::devices::DeviceArgs;
use crate::data::inputs::{Accept, check_names};
use crate::data::{Corpus, Reading, mel_files, read_mels};
use crate::eval::{Comparison, Each, Metrics, Page, Rival, band_edges, read_folders, score};
use crate::mel_array::Matrix;
use crate::model::{Model, Score};
use crate::output::Guard;
use crate::voice::{lacks_recipe, recipe_needed};
use crate::wording::{counted, json_path, shown};
use crate::workers::Workers;

/// Score a model on recordings, and compare it with other vocoders
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave eval models/voice held-out
  melwave eval models/voice held-out --generate --temperature 0.8 --json
  melwave eval universal held-out --against hifigan-wavs --report report
  melwave eval models/voice held-out --mels tts-mels --against universal --report report")]
pub struct Args {
    /// A model file, a checkpoint, a run folder, universal or universal-small
    model: PathBuf,

    /// Audio files, folders of them, datasets or list files
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// Also generate each clip freely, and measure its spectrum, pitch and levels beside Griffin-Lim's
    #[arg(long)]
    generate: bool,

    /// Also measure another model, griffin-lim, or a folder of another vocoder's copies by clip name; repeatable
    #[arg(long, value_name = "MODEL|FOLDER")]
    against: Vec<PathBuf>,

    /// Write DIR/index.html, a page to listen on, with spectrograms and a blind test
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,

    /// Speak a TTS model's mels, named as the clips are, in place of the recordings' own
    #[arg(long, value_name = "DIR")]
    mels: Option<PathBuf>,

    /// Speak mels whose values show that they are on another scale
    #[arg(long, requires = "mels")]
    trust_mels: bool,

    /// The recipe of the mels, where the model speaks several [default: the model's]
    #[arg(long, value_name = "NAME|FILE")]
    recipe: Option<String>,

    #[command(flatten)]
    mel_files: MelArgs,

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
    let recipe_flag = ("mel.recipe", args.recipe.clone().map(Into::into));
    let overlays = args.config.overlays(&[recipe_flag, args.sampling.flag()])?;
    let mut model = Model::load(&args.model)?.configured(&overlays)?;
    let inputs = args.input.find(&args.inputs, Accept::Audio)?;
    let lacks_recipe = lacks_recipe(&args.model, &overlays);
    if lacks_recipe {
        model = model.configured(dataset_recipe(&inputs)?.as_slice())?;
    }
    let recipe = model.spec.mel.clone();
    let sampling = args.sampling.sampling(Some(&model))?;
    let binds_recipe = args.mels.is_some() || overlays.iter().any(|overlay| overlay.section("mel").next().is_some());
    let rivals = args.against.iter().map(|name| Rival::open(name, &recipe, binds_recipe));
    let mut rivals = rivals.collect::<Result<Vec<_>>>()?;
    let selection = args.devices.select()?;

    let reading = Reading { layout: args.mel_files.layout, trust_mels: args.trust_mels, ..args.input.reading() };
    let mut corpus = Corpus::read(&inputs, &recipe, &reading)?;
    read_folders(&mut rivals, &mut corpus, &reading)?;
    let mel_files = args.mels.as_deref().map(|folder| find_mels(folder, &corpus)).transpose()?;
    if let Some(files) = mel_files.as_ref().filter(|_| lacks_recipe) {
        return Err(recipe_needed(&model, Some(Matrix::open(&files[0])?.shape)));
    }
    let given_mels = mel_files.as_ref().map(|files| read_mels(files, &recipe, &reading)).transpose()?;

    let vocoders = || [&args.model].into_iter().chain(&args.against);
    let open_page = |folder: &PathBuf| {
        let mut guard = Guard::default();
        guard.protect(inputs.paths().chain(vocoders().map(|name| Model::file_of(name))));
        guard.protect(rivals.iter().flat_map(Rival::files).chain(mel_files.iter().flatten()));
        Page::open(folder, &guard, vocoders().map(|name| json_path(name)).collect(), &recipe)
    };
    let page = args.report.as_ref().map(open_page).transpose()?;
    let page_path = page.as_ref().map(Page::path);

    let compute = args.compute.choice();
    let workers = Workers::open(&selection, compute)?;
    let (scores, usage) = score(&model, &corpus, &workers, &Console)?;
    let loss = model.spec.model.loss_name();
    // Only a likelihood says much by itself, and only the models that have one generate slowly.
    let has_likelihood = model.spec.baseline_loss().is_some();
    let generates = args.generate || !has_likelihood || !rivals.is_empty() || given_mels.is_some() || page.is_some();
    let observer = &Console;
    let comparison =
        Comparison { corpus: &corpus, given_mels, rivals, page, selection: &selection, compute, sampling, observer };
    let metrics = generates.then(|| comparison.run(model, workers)).transpose()?;

    let results = Results { args: &args, corpus: &corpus, loss, has_likelihood, scores, metrics };
    let mut result = merged(results.json(), usage);
    let mut lines = results.lines();
    if let Some(path) = page_path {
        result["report"] = json_path(&path).into();
        lines.push(format!("wrote {}", shown(&path)));
    }
    args.output.print(&result, lines.join("\n"))
}

fn find_mels(folder: &Path, corpus: &Corpus) -> Result<Vec<PathBuf>> {
    check_names(corpus.clips.iter().map(|clip| (clip.name.as_path(), clip.path())))?;
    mel_files(folder, &Vec::from_iter(corpus.clips.iter().map(|clip| clip.name.as_path())))
}

struct Results<'a> {
    args: &'a Args,
    corpus: &'a Corpus,
    /// What the model's loss is called.
    loss: &'static str,
    has_likelihood: bool,
    /// Of each clip, as are the metrics.
    scores: Vec<Score>,
    metrics: Option<Vec<Each<Metrics>>>,
}

impl Results<'_> {
    fn json(&self) -> Value {
        let figures = |score: Score, metrics: Option<&Each<Metrics>>| {
            let keys = json!({ self.loss: score.loss(), "samples": score.samples });
            let Some(Each { model, griffin_lim, rivals }) = metrics else { return keys };
            let rivals = self.args.against.iter().zip(rivals);
            let against: Value = rivals.map(|(name, own)| merged(json!({ "name": json_path(name) }), own)).collect();
            merged(merged(keys, model), json!({ "griffin_lim": griffin_lim, "against": against }))
        };
        let of_clip = |clip: usize| {
            let name = json!({ "name": json_path(&self.corpus.clips[clip].name) });
            merged(name, figures(self.scores[clip], self.metrics.as_ref().map(|all| &all[clip])))
        };
        let means = self.metrics.as_deref().map(Each::mean);
        let mut result = figures(self.scores.iter().copied().sum(), means.as_ref());
        if means.is_some() {
            result["bands_hz"] = band_edges(self.corpus.recipe.rate).into();
        }
        result["clips"] = (0..self.scores.len()).map(of_clip).collect();
        result["skipped"] = json!(self.corpus.skipped);
        result
    }

    fn lines(&self) -> Vec<String> {
        let title = if self.has_likelihood { self.loss.to_uppercase() } else { self.loss.into() };
        let unit = if self.has_likelihood { " nats a sample" } else { "" };
        let all: Score = self.scores.iter().copied().sum();
        let mut lines = Vec::new();
        if let Some(metrics) = &self.metrics {
            lines.push(format!("{:8}{:16}Griffin-Lim\n{title:>6}  mel L1    STOI  mel L1    STOI  clip", "", "model"));
            for ((clip, score), each) in self.corpus.clips.iter().zip(&self.scores).zip(metrics) {
                let figures = [&each.model, &each.griffin_lim].into_iter().flat_map(|own| [own.mel_l1, own.stoi]);
                let cells: String = figures.map(|figure| cell(figure, 3)).collect();
                lines.push(format!("{:6.3}{cells}  {}", score.loss(), shown(&clip.name)));
            }
            lines.extend(self.means(metrics));
        }
        let mels = if self.args.mels.is_some() { ", from the recordings' own mels" } else { "" };
        let seconds = self.corpus.seconds();
        lines.push(format!("{title} {:.4}{unit}, over {} samples ({seconds:.1} s){mels}", all.loss(), all.samples));
        lines
    }

    /// A table with a line for each vocoder.
    fn means(&self, clips: &[Each<Metrics>]) -> Vec<String> {
        let edges = band_edges(self.corpus.recipe.rate);
        let bands: String =
            edges[1..].iter().map(|&top| format!("{:>6}", (f64::from(top) / 10.0).round() / 100.0)).collect();
        let line = |name: &Path, pick: &dyn Fn(&Each<Metrics>) -> &Metrics| {
            let mean = Metrics::mean(clips.iter().map(pick));
            let percent = mean.pitch_misses.map(|share| 100.0 * share);
            let cells =
                [cell(mean.mel_l1, 3), cell(mean.stoi, 3), cell(mean.pitch_cents, 1), cell(percent, 1)].concat();
            let levels: String = mean.level_db.iter().map(|level| format!("{level:+6.1}")).collect();
            let remark = match clips.iter().filter(|each| !pick(each).is_in_step()).count() {
                0 => String::new(),
                count => format!(" (only levels for {} out of step with the recording)", counted(count, "clip")),
            };
            format!("{cells} {levels}  {}{remark}", shown(name))
        };
        let mut lines = vec![
            format!("\n{:19}error in pitch  level in dB, by band up to kHz", ""),
            format!("  mel L1    STOI   cents  % miss {bands}"),
            line(&self.args.model, &|each| &each.model),
        ];
        let rivals = self.args.against.iter().enumerate();
        lines.extend(rivals.map(|(rival, name)| line(name, &|each| &each.rivals[rival])));
        let baseline = Path::new("griffin-lim");
        if !self.args.against.iter().any(|name| name == baseline) {
            lines.push(line(baseline, &|each| &each.griffin_lim));
        }
        lines.push(String::new());
        lines
    }
}

fn cell(figure: Option<f64>, decimals: usize) -> String {
    figure.map_or(format!("{:>8}", "-"), |figure| format!("{figure:8.decimals$}"))
}
