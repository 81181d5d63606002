//! The part of an MP4 track that is meant to be heard. Symphonia reads the list that says so, but does not apply it.

use std::ops::Range;

use super::chunks::ChunkedFile;

const MOST_BOXES: usize = 1_000;

/// The contents of the boxes of that name that lie directly `within`.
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

/// The start and the length, in samples, of the track's first edit that is not a pause.
pub fn read(source: &ChunkedFile, track_id: u32, rate: u32) -> Option<(u64, u64)> {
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
