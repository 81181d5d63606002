//! Which of a codec's samples are the recording, and which did the encoder add.

use std::ops::Range;

use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::core::formats::well_known::{
    FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MP1, FORMAT_ID_MP2, FORMAT_ID_MP3, FORMAT_ID_OGG,
};
use symphonia::core::formats::{FormatReader, Track};

use super::chunks::ChunkedFile;
use super::{edit_list, opus};

/// All in frames.
#[derive(Default)]
pub struct Extent {
    delay: u64,
    /// What is dropped after the recording. More may follow, as when MP3 files were joined.
    padding: Range<u64>,
    /// The length of the recording, where a header states it exactly.
    pub claimed: Option<u64>,
}

/// Apple's encoders write hexadecimal numbers: zero, the delay, the padding and the length.
fn itunes_tag(container: &mut dyn FormatReader) -> Option<(u64, u64)> {
    let mut metadata = container.metadata();
    let tag = metadata.skip_to_latest()?.media.tags.iter().find(|tag| tag.raw.key.ends_with("iTunSMPB"))?;
    let text = tag.raw.value.to_string();
    let number = |place| u64::from_str_radix(text.split_whitespace().nth(place)?, 16).ok();
    number(1).zip(number(3))
}

impl Extent {
    /// `source` is the container's file.
    pub fn of(container: &mut dyn FormatReader, track: &Track, rate: u32, source: &ChunkedFile) -> Self {
        let audio = track.codec_params.as_ref().and_then(|parameters| parameters.audio());
        let opus_head = audio.filter(|audio| audio.codec == CODEC_ID_OPUS).and_then(opus::OpusHead::of);
        let opus_delay = opus_head.map_or(0, |head| head.delay.into());
        let delay = track.delay.map_or(0, u64::from);
        let ordinary = Self { delay: opus_delay, ..Self::default() };
        match (container.format_info().format, track.num_frames) {
            (FORMAT_ID_FLAC, claimed) => Self { claimed, ..ordinary },
            (FORMAT_ID_OGG, frames) => {
                Self { claimed: frames.map(|frames| frames.saturating_sub(opus_delay)), ..ordinary }
            }
            // Without the encoder's tag, the length is only an estimate.
            (FORMAT_ID_MP1 | FORMAT_ID_MP2 | FORMAT_ID_MP3, Some(frames)) if delay > 0 => {
                let end = delay + frames;
                Self { delay, padding: end..end + track.padding.map_or(0, u64::from), claimed: Some(frames) }
            }
            (FORMAT_ID_ISOMP4, _) => {
                let stated = itunes_tag(container).or_else(|| edit_list::read(source, track.id, rate));
                stated.map_or(ordinary, |(delay, length)| Self::between(delay, length))
            }
            _ => ordinary,
        }
    }

    /// A length of 0 is unknown.
    fn between(delay: u64, length: u64) -> Self {
        let end = if length == 0 { u64::MAX } else { delay.saturating_add(length) };
        Self { delay, padding: end..u64::MAX, claimed: None }
    }

    /// The parts of the `decoded` frames to keep, counted from the first of them.
    pub fn kept(&self, decoded: Range<u64>) -> impl Iterator<Item = Range<usize>> {
        let parts = [self.delay..self.padding.start, self.padding.end.max(self.delay)..u64::MAX];
        let place = move |frame: u64| (frame.clamp(decoded.start, decoded.end) - decoded.start) as usize;
        parts.into_iter().map(move |part| place(part.start)..place(part.end)).filter(|part| !part.is_empty())
    }
}
