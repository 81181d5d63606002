//! Reading frames that lie in a file as they are.

use std::os::unix::fs::FileExt;

use super::chunks::{ChunkedFile, Sequel};
use super::pcm::Encoding;
use super::{Decoder, Format, Opened, Unreadable, shortfall};

const FRAMES_PER_READ: u64 = 1 << 14;

struct FrameDecoder {
    source: ChunkedFile,
    encoding: Encoding,
    frame_bytes: u64,
    offset: u64,
    end: u64,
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
    let end = start + frames * frame_bytes;
    let decoder = FrameDecoder { source, encoding, frame_bytes, offset: start, end, bytes: Vec::new(), damage };
    Ok((Box::new(decoder), format))
}

impl Decoder for FrameDecoder {
    fn decode(&mut self, samples: &mut Vec<f32>) -> Result<bool, Unreadable> {
        let length = (self.end - self.offset).min(FRAMES_PER_READ * self.frame_bytes);
        self.bytes.resize(length as usize, 0);
        self.source.file.read_exact_at(&mut self.bytes, self.offset)?;
        self.offset += length;
        if self.source.big_endian {
            self.bytes.chunks_exact_mut(self.encoding.bytes()).for_each(<[u8]>::reverse);
        }
        self.encoding.decode(&self.bytes, samples);
        Ok(self.offset < self.end)
    }

    fn damage(&self) -> Option<String> {
        self.damage.clone()
    }
}
