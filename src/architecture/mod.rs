//! The kinds of model as plain data: all that config, data, training and reports know of one.

mod autoregressive;
mod lstm;
mod wavenet;

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
pub use melwave_core::layout::{Layout, Parameter};
use melwave_core::mel::MelConfig;
pub use melwave_core::spectral::SpectralConfig;
use melwave_core::spectral::constants::{MARGIN, PULSE_SIZE};
use serde::{Deserialize, Serialize};

pub use self::autoregressive::{AudioConfig, CONTEXT, SynthConfig, WINDOW};
pub use self::lstm::LstmConfig;
pub use self::wavenet::WavenetConfig;
use crate::error::usage;

const WIDTH: RangeInclusive<usize> = 1..=4096;
const MOST_PARAMETERS: usize = 1 << 30;

/// The `[model]` section.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Architecture {
    Wavenet(WavenetConfig),
    Lstm(LstmConfig),
    Spectral(SpectralConfig),
}

/// The sizes that the other sections give a model.
#[derive(Clone, Copy, Debug)]
pub struct Dimensions {
    pub mels: usize,
    pub classes: usize,
    pub rate: u32,
    pub n_fft: usize,
    pub hop: usize,
    pub pad: usize,
}

/// What a model reads around an item's own frames, each as `[before, after]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    /// Zeros before a clip's start.
    pub samples: [usize; 2],
    /// Mel columns. Those beyond a clip's ends repeat its edge.
    pub columns: [usize; 2],
    /// All items are equally long instead, with silence in samples and columns beyond the ends of their clip.
    pub is_padded: bool,
}

impl Geometry {
    pub fn samples(&self, frames: usize, hop: usize) -> usize {
        self.samples[0] + frames * hop + self.samples[1]
    }

    pub fn columns(&self, frames: usize) -> usize {
        self.columns[0] + frames + self.columns[1]
    }
}

impl Architecture {
    /// Each kind, and the built-in config that gives its defaults. The first is the default kind.
    pub const KINDS: [(&str, &str); 3] =
        [("wavenet", "wavenet-base"), ("lstm", "lstm-small"), ("spectral", "spectral-base")];

    /// The keys that shape no tensor, which a trained model may therefore be given anew.
    pub const OPEN_KEYS: [&str; 14] = [
        "model.dropout",
        "model.treble_db",
        "model.rumble_gain",
        "model.pulse_weight",
        "model.pulse_coupling",
        "model.unvoiced",
        "model.refine",
        "model.short_windows",
        "model.fundamental",
        "model.band_weight",
        "model.top_weight",
        "model.steady_weight",
        "model.roughness_weight",
        "model.shortfall",
    ];

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Wavenet(_) => "wavenet",
            Self::Lstm(_) => "lstm",
            Self::Spectral(_) => "spectral",
        }
    }

    /// The kind and its sizes, in one line.
    pub fn describe(&self) -> String {
        match self {
            Self::Wavenet(shape) => shape.to_string(),
            Self::Lstm(shape) => shape.to_string(),
            Self::Spectral(shape) => shape.to_string(),
        }
    }

    /// Why a key of another section means nothing to this kind, if so. Such a key must keep its default.
    pub fn lacks(&self, key: &str) -> Option<&'static str> {
        match self {
            Self::Wavenet(_) | Self::Lstm(_) if ["train.tones", "train.vowels", "train.pauses"].contains(&key) => {
                Some("only a spectral model trains on synthetic sounds")
            }
            Self::Wavenet(_) | Self::Lstm(_) if key == "train.recipes" => {
                Some("only a spectral model reads other bands")
            }
            Self::Wavenet(_) => (key == "train.carry_state").then_some("a WaveNet has no state to carry"),
            Self::Lstm(_) => None,
            Self::Spectral(_) => {
                let is_foreign = ["audio", "synth", "train.carry_state", "train.input_noise"]
                    .iter()
                    .any(|start| key.starts_with(start));
                is_foreign.then_some("a spectral model makes all samples at once, and draws no mu-law classes")
            }
        }
    }

    /// The built-in config whose `[train]` keys are the defaults with `--init`.
    pub fn fine_tuning(&self) -> &'static str {
        match self {
            Self::Wavenet(_) => "fine-tune-wavenet",
            Self::Lstm(_) => "fine-tune-lstm",
            Self::Spectral(_) => "fine-tune",
        }
    }

    /// The version of the model file.
    pub fn file_format(&self) -> u64 {
        match self {
            Self::Wavenet(_) | Self::Lstm(_) => 1,
            Self::Spectral(shape) if shape.is_pitched() => 3,
            Self::Spectral(_) => 2,
        }
    }

    /// Whether the weights read mel bands. Those that do keep the bands' statistics, and speak only their own recipe.
    pub fn reads_mel_bands(&self) -> bool {
        match self {
            Self::Wavenet(_) | Self::Lstm(_) => true,
            Self::Spectral(_) => false,
        }
    }

    /// Whether it has the pitch source, with which it takes a given pitch, and frames of any size.
    pub fn is_pitched(&self) -> bool {
        matches!(self, Self::Spectral(shape) if shape.is_pitched())
    }

    /// The fewest frames that an item may have.
    pub fn least_frames(&self, dimensions: Dimensions) -> usize {
        match self {
            Self::Wavenet(_) | Self::Lstm(_) => 1,
            Self::Spectral(shape) => {
                // The loss needs two frames of its longest STFT, and one window of its pulse term.
                let pulses = (PULSE_SIZE - 1) * (PULSE_SIZE / 4) + PULSE_SIZE;
                (5 * shape.loss_window(dimensions.n_fft, dimensions.rate) / 2).max(pulses).div_ceil(dimensions.hop)
            }
        }
    }

    pub fn validate(&self, recipe: &MelConfig, dimensions: Dimensions) -> Result<()> {
        match self {
            Self::Wavenet(shape) => shape.validate()?,
            Self::Lstm(shape) => shape.validate()?,
            Self::Spectral(shape) => shape.validate(recipe)?,
        }
        let count = self.layout(dimensions, 0..self.layers()).len();
        if count > MOST_PARAMETERS {
            let cause = format!("the model would have {count} parameters, and the limit is {MOST_PARAMETERS}");
            return Err(usage(cause, "choose fewer or narrower layers in [model]"));
        }
        Ok(())
    }

    /// What `--split layers` deals to the devices.
    pub fn layers(&self) -> usize {
        match self {
            Self::Wavenet(shape) => shape.layers,
            Self::Lstm(shape) => shape.layers,
            Self::Spectral(shape) => shape.stages,
        }
    }

    /// The tensors of a contiguous group of layers.
    pub fn layout(&self, dimensions: Dimensions, layers: Range<usize>) -> Layout {
        let mut layout = Layout::empty(layers, self.layers());
        match self {
            Self::Wavenet(shape) => shape.push_tensors(&mut layout, dimensions),
            Self::Lstm(shape) => shape.push_tensors(&mut layout, dimensions),
            Self::Spectral(shape) => return shape.layout(dimensions.n_fft, layout.layers),
        }
        layout
    }

    pub fn geometry(&self, dimensions: Dimensions) -> Geometry {
        match self {
            Self::Wavenet(_) | Self::Lstm(_) => autoregressive::GEOMETRY,
            Self::Spectral(_) => {
                let Dimensions { n_fft, hop, pad, .. } = dimensions;
                let samples = [MARGIN * hop + pad, (MARGIN - 1) * hop + n_fft - pad];
                Geometry { samples, columns: [MARGIN; 2], is_padded: true }
            }
        }
    }

    /// As in the JSON keys `nll` and `valid_nll`.
    pub fn loss_name(&self) -> &'static str {
        match self {
            Self::Wavenet(_) | Self::Lstm(_) => "nll",
            Self::Spectral(_) => "loss",
        }
    }

    /// The loss of a model that only guesses, where that is known.
    pub fn baseline_loss(&self, dimensions: Dimensions) -> Option<f64> {
        match self {
            Self::Wavenet(_) | Self::Lstm(_) => Some((dimensions.classes as f64).ln()),
            Self::Spectral(_) => None,
        }
    }

    /// Width of the conditioner's hidden layer; 0 without one.
    #[cfg(feature = "cuda")]
    pub fn cond(&self) -> usize {
        match self {
            Self::Wavenet(shape) => shape.cond,
            Self::Lstm(shape) => shape.cond,
            Self::Spectral(_) => 0,
        }
    }

    /// How many earlier samples one prediction sees, if it sees any and there is a limit.
    pub fn receptive_field(&self) -> Option<usize> {
        match self {
            Self::Wavenet(shape) => Some(shape.receptive_field()),
            Self::Lstm(_) | Self::Spectral(_) => None,
        }
    }

    /// The values that each layer can carry from an item to the next of its clip.
    pub fn state_width(&self) -> usize {
        match self {
            Self::Wavenet(_) | Self::Spectral(_) => 0,
            Self::Lstm(shape) => 2 * shape.hidden,
        }
    }

    /// The items, and the frames of each, that the comparison with PyTorch uses.
    pub fn bench_shape(&self, on_gpu: bool) -> (usize, usize) {
        let [gpu, cpu] = match self {
            Self::Wavenet(_) => [(8, 64), (4, 16)],
            Self::Lstm(_) => [(64, 4), (16, 2)],
            Self::Spectral(_) => [(16, 56), (2, 24)],
        };
        if on_gpu { gpu } else { cpu }
    }
}
