//! Decoding, resampling and WAV output.

mod findings;
mod formats;
mod monitor;
mod reader;
mod resample;
#[cfg(test)]
pub mod testing;
mod wav_writer;

pub use findings::{Fault, Findings, Warnings, abridged};
pub use formats::{Unreadable, holds_audio};
pub use reader::{Recording, decode, decode_channel, read};
pub use resample::{Resampler, resample};
pub use wav_writer::{MOST_WAV_SAMPLES, is_generated, pcm, wav_bytes, wav_header, write_wav};
