//! What `synth`, `eval` and `bench synth` share: a model on several devices, each with its share of the work.

use std::path::Path;
use std::thread;

use anyhow::Result;
use serde_json::{Value, json};

use super::args::{ComputeArgs, ConfigArgs, Flag};
use crate::config::MelConfig;
use crate::data::inputs::Inputs;
use crate::data::{Corpus, Loading, Span, scatter};
use crate::device::{Device, Member, Selection};
use crate::kernels::Precision;
use crate::model::{Model, Opened, open_stepper};
use crate::report::{self, Progress};
use crate::synth::Speaker;

pub const MOST_STREAMS: i64 = 4096;

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Generation")]
pub struct SamplingArgs {
    /// The same seed repeats the same samples
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,

    /// Below 1 is cleaner and duller; 0 always takes the likeliest class [default: the model's own]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub temperature: Option<f64>,

    /// Pieces that a device generates at once; 1 makes each clip one unbroken sequence [default: what fills the device]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_STREAMS))]
    pub streams: Option<u16>,
}

impl SamplingArgs {
    /// The model, with the command's `[synth]` keys in place of its own.
    pub fn load(&self, path: &Path, config: &ConfigArgs, flags: &[Flag]) -> Result<Model> {
        let mut model = Model::load(path)?;
        let flags = [flags, &[("synth.temperature", self.temperature.map(Into::into))]].concat();
        model.spec.synth = config.resolve(Some(&model.spec), &flags)?.synth;
        Ok(model)
    }
}

/// The open devices of a command.
pub struct Crew {
    selection: Selection,
    devices: Vec<Device>,
    pub compute: ComputeArgs,
}

/// What one device did.
pub struct Share<T> {
    pub result: T,
    kernels: &'static str,
    precision: Precision,
    device: usize,
    clips: usize,
}

impl<T> Share<T> {
    /// The keys that say how it was computed.
    pub fn describe(&self, result: &mut Value) {
        result["kernels"] = self.kernels.into();
        result["precision"] = self.precision.name().into();
    }

    pub fn method(&self) -> String {
        format!("{} kernels, {}", self.kernels, self.precision.name())
    }
}

impl Crew {
    pub fn open(selection: Selection, compute: ComputeArgs) -> Result<Self> {
        Ok(Self { devices: selection.open_all()?, selection, compute })
    }

    pub fn size(&self) -> usize {
        self.devices.len()
    }

    /// Deals `spans` to the devices by length. Each that gets some opens its kernels and works on a thread of its own.
    pub fn share<K: ?Sized, T: Send>(
        &self,
        spans: &[Span],
        open: impl Fn(&Device) -> Result<Opened<K>> + Sync,
        work: impl Fn(&Device, &mut K, &[Span]) -> Result<T> + Sync,
    ) -> Result<Vec<Share<T>>> {
        let warning = std::sync::Once::new();
        let run = |device: usize, spans: Vec<Span>| {
            let Opened { mut stage, kernels, precision, fallback } = open(&self.devices[device])?;
            fallback.inspect(|fallback| warning.call_once(|| report::warn(fallback)));
            let result = work(&self.devices[device], &mut *stage, &spans)?;
            Ok(Share { result, kernels, precision, device, clips: spans.chunk_by(|a, b| a.clip == b.clip).count() })
        };
        let (run, lists) = (&run, scatter(spans, self.size()).into_iter().enumerate());
        thread::scope(|scope| {
            let busy = lists.filter(|(_, spans)| !spans.is_empty());
            let threads: Vec<_> = busy.map(|(device, spans)| scope.spawn(move || run(device, spans))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// Speaks `mels`, which are `[frames, mels]`. Each device makes a sink, which takes the samples of one clip after another.
    pub fn speak<S: FnMut(usize, &[f32]) -> Result<()>>(
        &self,
        model: &Model,
        sampling: SamplingArgs,
        mels: &[&[f32]],
        sink: impl Fn() -> S + Sync,
    ) -> Result<Vec<Share<()>>> {
        let spec = &model.spec;
        let whole = |(clip, mel): (usize, &&[f32])| Span::plain(clip, clip, 0..mel.len() / spec.mel.mels);
        let spans: Vec<Span> = mels.iter().enumerate().map(whole).collect();
        let bar = Progress::new("generate", spans.iter().map(|span| span.frames as u64).sum(), "frames");
        let open = |device: &Device| open_stepper(model, device, self.compute.kernels, self.compute.precision());
        self.share(&spans, open, |_, stepper, spans| {
            let (own, mut sink): (Vec<_>, _) = (spans.iter().map(|span| mels[span.clip]).collect(), sink());
            let mut speaker =
                Speaker { spec, stepper, seed: sampling.seed, progress: &|frames| bar.advance(frames as u64) };
            speaker.speak_all(&own, sampling.streams.map(usize::from), &mut |index, samples| {
                sink(spans[index].clip, samples)
            })
        })
    }

    /// Adds to `result` how the primary device computed, and how many clips each device worked on.
    pub fn describe<T>(&self, shares: &[Share<T>], result: &mut Value) {
        let of = |device: usize| shares.iter().find(|share| share.device == device);
        of(self.selection.primary).or(shares.first()).inspect(|share| share.describe(result));
        let entry = |(device, member): (usize, &Member)| json!({ "id": member.id, "clips": of(device).map_or(0, |share| share.clips) });
        result["devices"] = self.selection.members.iter().enumerate().map(entry).collect();
    }
}

/// Decodes the audio among `inputs` under a progress bar, and shows what was noticed in it.
pub fn read_clips(inputs: &Inputs, recipe: &MelConfig, strict: bool) -> Result<Corpus> {
    let bar = Progress::new("read", inputs.files.len() as u64, "clips");
    let loading = Loading { strict, mels: None, progress: &|_, _| bar.advance(1) };
    let corpus = Corpus::from_inputs(inputs, recipe, &loading)?;
    corpus.warnings.iter().for_each(report::warn);
    Ok(corpus)
}
