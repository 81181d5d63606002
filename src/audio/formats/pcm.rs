//! Uncompressed samples, once a header has said where they lie. Symphonia decodes them.

use std::fmt;
use std::ops::Range;

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters, AudioDecoder, well_known};
use symphonia::core::packet::PacketRef;

use super::chunks::{ChunkedFile, Sequel};
use super::{Decoder, Format, Opened, Unreadable, shortfall};
use crate::offsets::FileExt;

const FRAMES_PER_READ: u64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Unsigned8,
    /// Two's complement, aligned to the top of 1 to 8 bytes.
    Signed(usize),
    /// The low three of four bytes, as `arecord -f S24_LE` writes them.
    Low24,
    Float32,
    Float64,
    ALaw,
    MuLaw,
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsigned8 | Self::Signed(_) => write!(f, "{}-bit", 8 * self.bytes()),
            Self::Float32 | Self::Float64 => write!(f, "{}-bit float", 8 * self.bytes()),
            Self::Low24 => f.write_str("24-bit"),
            Self::ALaw => f.write_str("A-law"),
            Self::MuLaw => f.write_str("mu-law"),
        }
    }
}

impl Encoding {
    pub fn bytes(self) -> usize {
        match self {
            Self::Unsigned8 | Self::ALaw | Self::MuLaw => 1,
            Self::Signed(bytes) => bytes,
            Self::Low24 | Self::Float32 => 4,
            Self::Float64 => 8,
        }
    }

    fn codec(self) -> AudioCodecId {
        match self {
            Self::Unsigned8 => well_known::CODEC_ID_PCM_U8,
            Self::Signed(1) => well_known::CODEC_ID_PCM_S8,
            Self::Signed(2) => well_known::CODEC_ID_PCM_S16LE,
            Self::Signed(3) | Self::Low24 => well_known::CODEC_ID_PCM_S24LE,
            Self::Signed(_) => well_known::CODEC_ID_PCM_S32LE,
            Self::Float32 => well_known::CODEC_ID_PCM_F32LE,
            Self::Float64 => well_known::CODEC_ID_PCM_F64LE,
            Self::ALaw => well_known::CODEC_ID_PCM_ALAW,
            Self::MuLaw => well_known::CODEC_ID_PCM_MULAW,
        }
    }

    /// The bytes of a little-endian sample that its codec takes, if not all. No codec has integers over 32 bits.
    fn narrowed(self) -> Option<Range<usize>> {
        match self {
            Self::Low24 => Some(0..3),
            Self::Signed(width @ 5..) => Some(width - 4..width),
            _ => None,
        }
    }
}

struct PcmDecoder {
    source: ChunkedFile,
    encoding: Encoding,
    codec: Box<dyn AudioDecoder>,
    frames: u64,
    frame_bytes: u64,
    unread: Range<u64>,
    bytes: Vec<u8>,
    damage: Option<String>,
}

/// The frames begin at `start`. Without `claimed_bytes`, they go on to the end of the file.
pub fn open(
    source: ChunkedFile,
    format: Format,
    encoding: Encoding,
    start: u64,
    claimed_bytes: Option<u64>,
    sequel: Sequel,
) -> Result<Opened, Unreadable> {
    let frame_bytes = (encoding.bytes() * format.channels) as u64;
    let present = source.length.saturating_sub(start) / frame_bytes;
    let claimed = claimed_bytes.map_or(present, |bytes| bytes / frame_bytes);
    let (frames, damage) = match sequel {
        _ if present <= claimed => (present, shortfall(present, claimed)),
        Sequel::Metadata => (claimed, None),
        Sequel::MoreSamples => {
            (present, Some(format!("its header counts {claimed} samples, but it holds {present}; all are used")))
        }
        Sequel::AnotherFile => (claimed, Some("several files were joined, and only the first is read".into())),
    };
    format.check_length(frames)?;
    // Taken as one channel, the samples stay interleaved.
    let mut parameters = AudioCodecParameters::new();
    parameters.for_codec(encoding.codec()).with_sample_rate(format.rate).with_channels(Channels::Discrete(1));
    let codec = symphonia::default::get_codecs().make_audio_decoder(&parameters, &Default::default())?;
    let unread = start..start + frames * frame_bytes;
    Ok((
        Box::new(PcmDecoder { source, encoding, codec, frames, frame_bytes, unread, bytes: Vec::new(), damage }),
        format,
    ))
}

impl Decoder for PcmDecoder {
    fn decode(&mut self, samples: &mut Vec<f32>) -> Result<bool, Unreadable> {
        let length = (self.unread.end - self.unread.start).min(FRAMES_PER_READ * self.frame_bytes);
        self.bytes.resize(length as usize, 0);
        self.source.file.read_exact_at(&mut self.bytes, self.unread.start)?;
        self.unread.start += length;

        let width = self.encoding.bytes();
        if self.source.big_endian {
            self.bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        if let Some(kept) = self.encoding.narrowed() {
            self.bytes = self.bytes.chunks_exact(width).flat_map(|sample| &sample[kept.clone()]).copied().collect();
        }
        let decoded = self.codec.decode_ref(&PacketRef::new(0, Default::default(), Default::default(), &self.bytes))?;
        let earlier = samples.len();
        samples.resize(earlier + decoded.frames(), 0.0);
        decoded.copy_to_slice_interleaved(&mut samples[earlier..]);
        Ok(!self.unread.is_empty())
    }

    fn claimed_frames(&self) -> Option<u64> {
        Some(self.frames)
    }

    fn damage(&self) -> Option<String> {
        self.damage.clone()
    }
}
