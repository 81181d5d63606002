//! Every container that Symphonia reads. Damaged packets are left out, and reported.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::{FORMAT_ID_FLAC, FORMAT_ID_MKV};
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};

use super::chunks::ChunkedFile;
use super::codec::Codec;
use super::extent::Extent;
use super::{Decoder, Format, Opened, Unreadable, shortfall, unreadable};

const NOT_AUDIO: &str = "not a known audio format";

struct PacketDecoder {
    container: Box<dyn FormatReader>,
    track: u32,
    codec: Codec,
    format: Format,
    extent: Extent,
    /// Symphonia finds something like an MP3 frame in most any file, so only a recognized one is salvaged.
    is_recognized: bool,
    packet: Vec<f32>,
    decoded_frames: u64,
    kept_frames: u64,
    damage: Option<String>,
}

/// A panic in a decoding library is one more unreadable file.
fn contained<T>(work: impl FnOnce() -> Result<T, Unreadable>) -> Result<T, Unreadable> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| unreadable("the file is damaged: its decoder gave up"))
}

fn explain(error: &Error) -> String {
    match error {
        Error::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => "truncated: it ends too early".into(),
        Error::ResetRequired => "it chains several streams, and only the first is read".into(),
        Error::Unsupported(what) => format!("a form that is not supported, or a truncated file ({what})"),
        _ => format!("truncated or damaged ({error})"),
    }
}

/// Where the ID3v1 tag that closes a file begins.
fn closing_id3_tag(source: &ChunkedFile) -> Option<u64> {
    source.length.checked_sub(128).filter(|&start| source.bytes(start) == Ok(*b"TAG"))
}

/// Where the APE tag that ends at `end` begins. Its footer has its length, which leaves out the optional header.
fn closing_ape_tag(source: &ChunkedFile, end: u64) -> Option<u64> {
    let is_mark = |offset: &u64| source.bytes(*offset) == Ok(*b"APETAGEX");
    let footer = end.checked_sub(32).filter(is_mark)?;
    let items = end.checked_sub(u32::from_le_bytes(source.bytes(footer + 12).ok()?).into())?;
    Some(items.checked_sub(32).filter(is_mark).unwrap_or(items))
}

/// Symphonia would take a closing tag for a part of the last frame, which would then fail its checksum.
pub fn open_flac(file: File) -> Result<Opened, Unreadable> {
    let source = ChunkedFile::new(file, true)?;
    let end = closing_id3_tag(&source).unwrap_or(source.length);
    let end = closing_ape_tag(&source, end).unwrap_or(end);
    open(source.file, Some(0..end), true)
}

fn find_container(source: &ChunkedFile, part: Option<Range<u64>>) -> Result<Box<dyn FormatReader>, Error> {
    let mut file = source.file.try_clone()?;
    let content: Box<dyn MediaSource> = match part.or_else(|| Some(0..closing_id3_tag(source)?)) {
        Some(part) => {
            file.seek(SeekFrom::Start(part.start))?;
            Box::new(ReadOnlySource::new(file.take(part.end - part.start)))
        }
        None => Box::new(file),
    };
    let stream = MediaSourceStream::new(content, Default::default());
    symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default())
}

/// `part` is where the stream lies, if it is not the whole file.
pub fn open(file: File, part: Option<Range<u64>>, is_recognized: bool) -> Result<Opened, Unreadable> {
    let source = ChunkedFile::new(file, true)?;
    contained(|| {
        let mut container = find_container(&source, part)
            .map_err(|error| Unreadable(if is_recognized { explain(&error) } else { NOT_AUDIO.into() }))?;
        let track = container.default_track(TrackType::Audio).cloned();
        let audio = track.as_ref().and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)));
        let Some((track, parameters)) = audio else { return unreadable("the file has no audio track of a known kind") };
        let (codec, format) = Codec::new(parameters)?;
        let extent = Extent::of(container.as_mut(), track, format.rate, &source);
        format.check_length(extent.claimed.unwrap_or(0))?;
        let decoder = PacketDecoder {
            container,
            track: track.id,
            codec,
            format: format.clone(),
            extent,
            is_recognized,
            packet: Vec::new(),
            decoded_frames: 0,
            kept_frames: 0,
            damage: None,
        };
        Ok((Box::new(decoder) as Box<dyn Decoder>, format))
    })
}

impl PacketDecoder {
    /// Browsers write WebM that does not mark its end.
    fn is_live_recording(&self) -> bool {
        self.container.format_info().format == FORMAT_ID_MKV && self.container.media_info().duration.is_none()
    }

    /// Returns false at the end.
    fn decode_packet(&mut self, samples: &mut Vec<f32>) -> bool {
        let packet = match self.container.next_packet() {
            Ok(Some(packet)) if packet.track_id == self.track => packet,
            Ok(other) => return other.is_some(),
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof && self.is_live_recording() => {
                return false;
            }
            Err(error) => {
                self.damage.get_or_insert_with(|| explain(&error));
                return false;
            }
        };
        // Symphonia would go on with some of the frames of a second FLAC file.
        if self.container.format_info().format == FORMAT_ID_FLAC && packet.pts.get() == 0 && self.decoded_frames > 0 {
            self.damage.get_or_insert_with(|| explain(&Error::ResetRequired));
            return false;
        }
        if let Err(cause) = self.codec.decode(&packet, &self.format, &mut self.packet) {
            let seconds = self.kept_frames as f64 / f64::from(self.format.rate);
            self.damage.get_or_insert_with(|| format!("damaged parts are left out, from {seconds:.1} s on ({cause})"));
            return true;
        }
        let channels = self.format.channels;
        let first = self.decoded_frames;
        self.decoded_frames += (self.packet.len() / channels) as u64;
        for frames in self.extent.kept(first..self.decoded_frames) {
            samples.extend_from_slice(&self.packet[frames.start * channels..frames.end * channels]);
            self.kept_frames += frames.len() as u64;
        }
        true
    }
}

impl Decoder for PacketDecoder {
    fn decode(&mut self, samples: &mut Vec<f32>) -> Result<bool, Unreadable> {
        let goes_on = contained(|| Ok(self.decode_packet(samples)))?;
        if self.damage.is_some() && !self.is_recognized { unreadable(NOT_AUDIO) } else { Ok(goes_on) }
    }

    fn damage(&self) -> Option<String> {
        self.damage.clone().or_else(|| shortfall(self.kept_frames, self.extent.claimed?))
    }
}
