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
pub use formats::{Length, Unreadable, holds_audio, length};
pub use reader::{Recording, decode, decode_channel, read};
pub use resample::{Resampler, check_output_rate, resample, resampled_len};
pub use wav_writer::{Encoding, is_generated, wav_bytes, write_wav};
