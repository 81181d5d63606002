//! The values that a config may have.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::{Config, ModelConfig, TrainConfig};
use crate::error::usage;

const WIDTH: RangeInclusive<usize> = 1..=4096;
const MOST_PARAMETERS: usize = 1 << 30;
const FRACTION: RangeInclusive<f64> = 0.0..=0.999_999;
const COUNT: RangeInclusive<u64> = 1..=1_000_000_000;

pub(super) fn refusal(key: &str, value: impl Display, rule: &str) -> anyhow::Error {
    usage(format!("{key} is {value}, but must be {rule}"), format!("change it, as in --set {key}=VALUE"))
}

fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(refusal(key, value, &format!("from {} to {}", range.start(), range.end())))
}

fn not_negative(key: &str, value: f64) -> Result<()> {
    if value >= 0.0 && value.is_finite() { Ok(()) } else { Err(refusal(key, value, "a finite number, 0 or more")) }
}

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        self.mel.validate()?;
        within("audio.bits", self.audio.bits, 6..=10)?;
        within("audio.preemphasis", self.audio.preemphasis, FRACTION)?;
        within("synth.temperature", self.synth.temperature, 0.0..=10.0)?;
        within("synth.tail_cut", self.synth.tail_cut, 0.0..=1.0)?;
        self.model.validate()?;
        if self.train.carry_state && matches!(self.model, ModelConfig::Wavenet(_)) {
            let cause = "train.carry_state is true, but a WaveNet has no state to carry";
            return Err(usage(cause, "leave it out, or use an LSTM, as in --config lstm-small"));
        }
        self.train.validate()
    }
}

impl ModelConfig {
    fn validate(&self) -> Result<()> {
        within("model.cond", self.cond(), WIDTH)?;
        self.validate_sizes()?;
        let (count, most) = (self.main_parameters(), MOST_PARAMETERS);
        if count > most {
            let cause = format!("the model would have over {count} parameters, and the limit is {most}");
            return Err(usage(cause, "lower model.layers or the widths"));
        }
        Ok(())
    }

    /// Those of the layers, which outweigh all others in a large model.
    fn main_parameters(&self) -> usize {
        match *self {
            Self::Wavenet(own) => own.layers * own.residual * (4 * own.residual + own.skip + 2 * own.cond),
            Self::Lstm(own) => 4 * own.hidden * (own.embed + (2 * own.layers - 1) * own.hidden),
        }
    }

    fn validate_sizes(&self) -> Result<()> {
        match self {
            Self::Wavenet(shape) => {
                within("model.layers", shape.layers, 1..=256)?;
                within("model.dilation_cycle", shape.dilation_cycle, 1..=16)?;
                within("model.residual", shape.residual, 1..=1024)?;
                within("model.skip", shape.skip, WIDTH)
            }
            Self::Lstm(shape) => {
                within("model.layers", shape.layers, 1..=16)?;
                within("model.embed", shape.embed, WIDTH)?;
                within("model.hidden", shape.hidden, WIDTH)?;
                within("model.head", shape.head, WIDTH)?;
                within("model.dropout", shape.dropout, 0.0..=0.99)
            }
        }
    }
}

impl TrainConfig {
    fn validate(&self) -> Result<()> {
        within("train.steps", self.steps, COUNT)?;
        within("train.batch_size", self.batch_size, 1..=65_536)?;
        within("train.segment_frames", self.segment_frames, 1..=65_536)?;
        within("train.micro_batches", self.micro_batches, 0..=65_536)?;
        not_negative("train.learning_rate", self.learning_rate)?;
        within("train.warmup_steps", self.warmup_steps, 0..=*COUNT.end())?;
        within("train.weight_decay", self.weight_decay, 0.0..=10.0)?;
        not_negative("train.clip_norm", self.clip_norm)?;
        within("train.ema_decay", self.ema_decay, FRACTION)?;
        within("train.speed_percent", self.speed_percent, 0.0..=25.0)?;
        within("train.input_noise", self.input_noise, 0.0..=64.0)?;
        within("train.gain_db", self.gain_db, 0.0..=60.0)
    }
}
