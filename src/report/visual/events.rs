//! TensorBoard's event files: checksummed records of the messages in its `event.proto` and `summary.proto`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::Picture;
use crate::audio::wav_bytes;
use crate::protobuf::Message;
use crate::report::metrics::Metric;

const EVENT_FILE_VERSION: u8 = 3;
const EVENT_SUMMARY: u8 = 5;
const EVENT_SESSION_LOG: u8 = 7;
const VALUE_IMAGE: u8 = 4;
const VALUE_AUDIO: u8 = 6;

fn tagged(tag: &str) -> Message {
    Message::default().bytes(1, tag.as_bytes())
}

fn record(data: &[u8]) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), data, &checksum(data)].concat()
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub struct Events(File);

impl Events {
    /// Begins a new file in `folder`. TensorBoard then hides what earlier files say about steps after `step`.
    pub fn resume(folder: &Path, step: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // TensorBoard reads a folder's files in the order of their names.
        let time = now();
        let name = format!("events.out.tfevents.{:010}.{:09}", time.as_secs(), time.subsec_nanos());
        let mut events = Self(File::create_new(folder.join(name))?);
        events.write(0, EVENT_FILE_VERSION, b"brain.Event:2")?;
        let session_start = Message::default().integer(1, 1);
        // A new start also replaces what was logged before step 1.
        events.write(if step == 0 { 0 } else { step + 1 }, EVENT_SESSION_LOG, &session_start.0)?;
        Ok(events)
    }

    pub fn metric(&mut self, metric: &Metric) -> io::Result<()> {
        let scalar = |tag: &str, value: f32| tagged(tag).float(2, value);
        let scalars = match *metric {
            Metric::Training { loss, lr, grad_norm, samples_per_second, .. } => vec![
                scalar("train/loss", loss),
                scalar("train/learning_rate", lr),
                scalar("train/grad_norm", grad_norm),
                scalar("train/samples_per_second", samples_per_second as f32),
            ],
            Metric::Validation(ref own) => vec![scalar(&format!("valid/{}", own.name), own.loss as f32)],
        };
        self.summary(metric.step(), scalars)
    }

    pub fn audio(&mut self, tag: &str, step: u64, rate: u32, samples: &[f32]) -> io::Result<()> {
        let wav = wav_bytes(rate, samples).map_err(io::Error::other)?;
        let format = Message::default().float(1, rate as f32).integer(2, 1).integer(3, samples.len() as u64);
        self.summary(step, [tagged(tag).bytes(VALUE_AUDIO, &format.bytes(4, &wav).bytes(5, b"audio/wav").0)])
    }

    pub fn image(&mut self, tag: &str, step: u64, picture: &Picture) -> io::Result<()> {
        let size = Message::default().integer(1, picture.height.into()).integer(2, picture.width.into());
        self.summary(step, [tagged(tag).bytes(VALUE_IMAGE, &size.integer(3, 3).bytes(4, &picture.png()?).0)])
    }

    fn summary(&mut self, step: u64, values: impl IntoIterator<Item = Message>) -> io::Result<()> {
        let summary = values.into_iter().fold(Message::default(), |summary, value| summary.bytes(1, &value.0));
        self.write(step, EVENT_SUMMARY, &summary.0)
    }

    fn write(&mut self, step: u64, field: u8, content: &[u8]) -> io::Result<()> {
        let event = Message::default().double(1, now().as_secs_f64()).integer(2, step).bytes(field, content);
        self.0.write_all(&record(&event.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::metrics::Validation;

    /// The bytes are what TensorBoard's own `RecordWriter` makes of `Event(step=300, summary=…)`.
    #[test]
    fn a_record_has_tensorboards_bytes() {
        let summary = Message::default().bytes(1, &tagged("a").float(2, 1.5).0);
        let event = Message::default().integer(2, 300).bytes(EVENT_SUMMARY, &summary.0);
        let hex: String = record(&event.0).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "0f000000000000006d532b0910ac022a0a0a080a0161150000c03f2a71b54c");
    }

    #[test]
    fn each_resume_adds_a_file_that_sorts_last() {
        let folder = tempfile::tempdir().unwrap();
        Events::resume(folder.path(), 0).unwrap();
        Events::resume(folder.path(), 5).unwrap().metric(&Metric::Validation(Validation::new(6, "nll", 3.0))).unwrap();
        let mut files: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        let has_metric = |path| fs::read(path).unwrap().windows(9).any(|bytes| bytes == b"valid/nll");
        assert_eq!(files.iter().map(has_metric).collect::<Vec<_>>(), [false, true]);
    }
}
