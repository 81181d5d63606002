//! Which of a codec's samples are the recording, and which did the encoder add.

use std::ops::Range;

use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::core::formats::well_known::{
    FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MP1, FORMAT_ID_MP2, FORMAT_ID_MP3, FORMAT_ID_OGG,
};
use symphonia::core::formats::{FormatReader, Track};

use super::chunks::ChunkedFile;
use super::codec::OpusHead;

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
        let opus_head = audio.filter(|audio| audio.codec == CODEC_ID_OPUS).and_then(OpusHead::of);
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
                let stated = itunes_tag(container).or_else(|| first_edit(source, track.id, rate));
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

const MOST_BOXES: usize = 1_000;

/// The contents of the MP4 boxes of that name that lie directly `within`.
fn boxes<'a>(source: &'a ChunkedFile, name: &'a [u8; 4], within: Range<u64>) -> impl Iterator<Item = Range<u64>> + 'a {
    let box_at = move |offset: u64| {
        let (header, length) = match source.number::<4>(offset).ok().filter(|_| offset < within.end)? {
            0 => (8, within.end - offset),
            1 => (16, source.number::<8>(offset + 8).ok()?),
            length => (8, length),
        };
        let content = offset + header..offset.checked_add(length).filter(|_| length >= header)?;
        Some((source.bytes::<4>(offset + 4).ok()?, content))
    };
    let all = std::iter::successors(box_at(within.start), move |(_, content)| box_at(content.end));
    all.take(MOST_BOXES).filter(move |(own, _)| own == name).map(|(_, content)| content)
}

/// The start and the length, in samples, of an MP4 track's first edit that is not a pause. Symphonia reads the edit
/// list, but does not apply it.
fn first_edit(source: &ChunkedFile, track_id: u32, rate: u32) -> Option<(u64, u64)> {
    let child = |name, parent: &Range<u64>| boxes(source, name, parent.clone()).next();
    let width_in = |content: &Range<u64>| Some(if source.number::<1>(content.start).ok()? == 1 { 8 } else { 4 });
    // In a movie's or a medium's header this is the timescale, and in a track's it is the id.
    let after_dates = |content: Range<u64>| source.number::<4>(content.start + 4 + 2 * width_in(&content)?).ok();

    let movie = child(b"moov", &(0..source.length))?;
    let is_wanted = |track: &Range<u64>| child(b"tkhd", track).and_then(after_dates) == Some(track_id.into());
    let track = boxes(source, b"trak", movie.clone()).find(is_wanted)?;
    let movie_scale = after_dates(child(b"mvhd", &movie)?)?;
    let medium = child(b"mdhd", &child(b"mdia", &track)?)?;
    let medium_scale = after_dates(medium.clone())?;
    let medium_width = width_in(&medium)?;
    let list = child(b"elst", &child(b"edts", &track)?)?;

    let width = width_in(&list)?;
    let time_at =
        |offset, width| if width == 8 { source.number::<8>(offset).ok() } else { source.number::<4>(offset).ok() };
    let entries = (list.start + 8..list.end).step_by(2 * width as usize + 4).take(MOST_BOXES);
    let is_pause = |start: u64| start >> (8 * width - 1) == 1;
    let mut edits = entries.map_while(|entry| Some((time_at(entry, width)?, time_at(entry + width, width)?)));
    let (length, start) = edits.find(|&(_, start)| !is_pause(start))?;
    let samples = |ticks: u64, scale: u64| ticks.checked_mul(rate.into())?.checked_div(scale);
    let start = samples(start, medium_scale)?;
    let length = samples(length, movie_scale)?;
    let tick = samples(1, movie_scale)?;
    // The edit's length is often rounded to milliseconds, where the medium's is exact.
    let rest =
        samples(time_at(medium.start + 8 + 2 * medium_width, medium_width)?, medium_scale)?.saturating_sub(start);
    Some((start, if tick > 1 && rest.abs_diff(length) <= tick + 1 { rest } else { length }))
}
