//! `synth MODEL -`: frames from a pipe, spoken as they come.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

use super::destination::Clipping;
use super::{Spoken, Synth};
use crate::error::{failure, usage};
use crate::observer::Observer;
use melwave_core::Vocoder;

/// The most that one call of the stream takes. More frames at once are spoken more quickly.
const MOST_FRAMES: usize = 1024;

impl Synth<'_> {
    /// Each frame of `input` is `mels` little-endian f32.
    pub fn pipe(self, mut input: impl Read, observer: &'static dyn Observer) -> Result<Spoken> {
        let Self { speakers, destination, guard, trust_mels } = self;
        if !destination.is_one_file()? {
            return Err(usage(
                "frames from stdin have no name in a folder",
                "give --out - or a file that ends in .wav",
            ));
        }
        let paths = destination.paths(&[Path::new("stdin")], &guard)?;
        let recipe = speakers.voice.recipe().clone();
        let vocoder = Vocoder::with_speakers(recipe, trust_mels, Box::new(move || speakers.primary(observer)));
        let vocoder = vocoder.map_err(|error| error.inner)?;
        let mut stream = vocoder.stream().map_err(|error| error.inner)?;
        let began = Instant::now();
        let mut file = destination.start(&paths[0], vocoder.rate(), None)?;
        let frame_bytes = vocoder.mels() * size_of::<f32>();
        let mut buffer = vec![0; MOST_FRAMES * frame_bytes];
        let mut held = 0;
        loop {
            observer.go_on()?;
            match input.read(&mut buffer[held..]) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                read => held += read.context("cannot read stdin")?,
            }
            let whole = held - held % frame_bytes;
            let mel: Vec<f32> = buffer[..whole].as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
            file.write(&stream.push(&mel[..]).map_err(|error| error.inner)?)?;
            buffer.copy_within(whole..held, 0);
            held -= whole;
        }
        file.write(&stream.finish().map_err(|error| error.inner)?)?;
        let remedy = format!("send whole frames of {} little-endian float32 values, with no header", vocoder.mels());
        match (held, file.written) {
            (0, 0) => Err(failure("stdin ended before its first frame", remedy)),
            (0, samples) => {
                let clipping = Clipping::default();
                file.finish(&clipping)?;
                clipping.report(observer);
                Ok(Spoken { paths, samples, elapsed: began.elapsed(), skipped: Vec::new(), usage: None })
            }
            _ => Err(failure(format!("stdin ended {held} bytes into a frame"), remedy)),
        }
    }
}
