//! Every container that Symphonia reads. Damaged packets are left out, and reported.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::FORMAT_ID_MKV;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;

use super::chunks::ChunkedFile;
use super::codec::Codec;
use super::extent::Extent;
use super::flac::FlacFrames;
use super::{Decoder, Format, Opened, Unreadable, shortfall, unreadable};

const NOT_AUDIO: &str = "not a known audio format";

struct PacketDecoder {
    container: Box<dyn FormatReader>,
    flac: Option<FlacFrames>,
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
    Ok(contained(|| PacketDecoder::new(&source, part, is_recognized))?.opened())
}

/// The stream's marker is at `start`.
pub fn open_flac(file: File, start: u64) -> Result<Opened, Unreadable> {
    let source = ChunkedFile::new(file, true)?;
    let decoder = contained(|| PacketDecoder::new(&source, None, true))?;
    let flac = Some(FlacFrames::new(source, start, decoder.extent.claimed));
    Ok(PacketDecoder { flac, ..decoder }.opened())
}

impl PacketDecoder {
    fn new(source: &ChunkedFile, part: Option<Range<u64>>, is_recognized: bool) -> Result<Self, Unreadable> {
        let mut container = find_container(source, part)
            .map_err(|error| Unreadable(if is_recognized { explain(&error) } else { NOT_AUDIO.into() }))?;
        let track = container.default_track(TrackType::Audio).cloned();
        let audio = track.as_ref().and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)));
        let Some((track, parameters)) = audio else { return unreadable("the file has no audio track of a known kind") };
        let (codec, format) = Codec::new(parameters)?;
        let extent = Extent::of(container.as_mut(), track, format.rate, source);
        format.check_length(extent.claimed.unwrap_or(0))?;
        Ok(Self {
            container,
            flac: None,
            track: track.id,
            codec,
            format,
            extent,
            is_recognized,
            packet: Vec::new(),
            decoded_frames: 0,
            kept_frames: 0,
            damage: None,
        })
    }

    fn opened(self) -> Opened {
        let format = self.format.clone();
        (Box::new(self), format)
    }

    fn next_packet(&mut self) -> Result<Option<Packet>, Error> {
        let Some(flac) = &mut self.flac else { return self.container.next_packet() };
        let decodes = |packet: &Packet| self.codec.decode(packet, &self.format, &mut self.packet).is_ok();
        flac.next_packet(self.container.as_mut(), decodes)
    }

    /// Browsers write WebM that does not mark its end.
    fn is_live_recording(&self) -> bool {
        self.container.format_info().format == FORMAT_ID_MKV && self.container.media_info().duration.is_none()
    }

    /// Returns false at the end.
    fn decode_packet(&mut self, samples: &mut Vec<f32>) -> bool {
        let packet = match self.next_packet() {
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

    fn claimed_frames(&self) -> Option<u64> {
        self.extent.claimed
    }

    fn damage(&self) -> Option<String> {
        self.damage.clone().or_else(|| shortfall(self.kept_frames, self.extent.claimed?))
    }
}
