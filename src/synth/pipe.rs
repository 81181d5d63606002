//! `synth MODEL -`: frames from a pipe, spoken as they come.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

use super::destination::Clipping;
use super::{Spoken, Synth, f0_files};
use crate::data::mel_file::read_f0;
use crate::error::{failure, usage};
use crate::observer::Observer;
use melwave_core::Vocoder;
use melwave_core::mel::f0;

/// The most that one call of the stream takes. More frames at once are spoken more quickly.
const MOST_FRAMES: usize = 1024;

/// The pitch of a whole utterance, whose length shows only as its frames come.
struct Pitch {
    hertz: Vec<f32>,
    taken: usize,
    name: String,
}

impl Pitch {
    fn read(file: &Path) -> Result<Self> {
        let pitch = Self { hertz: read_f0(file)?, taken: 0, name: f0_files::name(file) };
        f0::check(&pitch.hertz, pitch.hertz.len(), &pitch.name).map(|()| pitch)
    }

    /// That of the next so many `frames`.
    fn take(&mut self, frames: usize) -> Result<&[f32]> {
        self.taken += frames;
        if self.taken > self.hertz.len() {
            f0::check_length(self.hertz.len(), self.taken, &self.name)?;
        }
        Ok(&self.hertz[self.taken - frames..self.taken])
    }
}

impl Synth<'_> {
    /// Each frame of `input` is `mels` little-endian f32.
    pub fn pipe(self, mut input: impl Read, trust_mels: bool, observer: &'static dyn Observer) -> Result<Spoken> {
        let Self { speakers, destination, mut guard, f0 } = self;
        if !destination.is_one_file()? {
            return Err(usage(
                "frames from stdin have no name in a folder",
                "give --out - or a file that ends in .wav",
            ));
        }
        let names = [Path::new("stdin")];
        let f0_file = f0.map(|given| f0_files::find_all(given, &names)).transpose()?.and_then(|mut files| files.pop());
        guard.protect(&f0_file);
        let paths = destination.paths(&names, &guard)?;
        let mut pitch = f0_file.as_deref().map(Pitch::read).transpose()?;
        let is_pitched = speakers.voice.is_pitched();
        let recipe = speakers.voice.recipe().clone();
        let vocoder =
            Vocoder::with_speakers(recipe, is_pitched, trust_mels, Box::new(move || speakers.primary(observer)));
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
            let samples = match &mut pitch {
                Some(pitch) => stream.push_with_f0(&mel, pitch.take(whole / frame_bytes)?),
                None => stream.push(&mel),
            };
            file.write(&samples.map_err(|error| error.inner)?)?;
            buffer.copy_within(whole..held, 0);
            held -= whole;
        }
        file.write(&stream.finish().map_err(|error| error.inner)?)?;
        let remedy = format!("send whole frames of {} little-endian float32 values, with no header", vocoder.mels());
        match (held, file.taken) {
            (0, 0) => Err(failure("stdin ended before its first frame", remedy)),
            (0, samples) => {
                pitch.iter().try_for_each(|pitch| f0::check_length(pitch.hertz.len(), pitch.taken, &pitch.name))?;
                let clipping = Clipping::default();
                file.finish(&clipping)?;
                clipping.report(observer);
                Ok(Spoken { paths, samples, elapsed: began.elapsed(), skipped: Vec::new(), usage: None })
            }
            _ => Err(failure(format!("stdin ended {held} bytes into a frame"), remedy)),
        }
    }
}
