//! The end of a FLAC stream. Symphonia takes a frame to reach to the next one or to the end of the file. So if
//! anything follows the last frame, such as a tag or another file, that frame fails its checksum and is dropped.

use symphonia::core::checksum::Crc16Ansi;
use symphonia::core::errors::Error;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::Monitor;
use symphonia::core::packet::Packet;

use super::chunks::ChunkedFile;
use crate::offsets::FileExt;

/// More than 65,535 samples of 32 bits in each of 8 channels.
const MOST_FRAME_BYTES: usize = 3 << 20;
const CHECKSUM_BYTES: usize = 2;

/// Follows Symphonia's packets through the file, to know where the next frame lies.
pub struct FlacFrames {
    source: ChunkedFile,
    next_byte: u64,
    next_sample: i64,
    claimed_samples: Option<u64>,
    /// Known once the last frame had to be found here.
    trailer: Option<Trailer>,
}

#[derive(Clone, Copy)]
enum Trailer {
    Junk,
    AnotherStream,
}

impl FlacFrames {
    /// The stream's marker is at `start`.
    pub fn new(source: ChunkedFile, start: u64, claimed_samples: Option<u64>) -> Self {
        let mut next_byte = start + 4;
        while let Ok(block_header) = source.number::<4>(next_byte) {
            next_byte += 4 + (block_header & 0xff_ffff);
            if block_header >> 31 == 1 {
                break;
            }
        }
        Self { source, next_byte, next_sample: 0, claimed_samples, trailer: None }
    }

    /// As the `container`'s own, but with the last frame, and with none of a second stream's.
    pub fn next_packet(
        &mut self,
        container: &mut dyn FormatReader,
        decodes: impl FnMut(&Packet) -> bool,
    ) -> Result<Option<Packet>, Error> {
        match self.trailer {
            Some(Trailer::Junk) => return Ok(None),
            Some(Trailer::AnotherStream) => return Err(Error::ResetRequired),
            None => {}
        }
        let found = container.next_packet();
        if !matches!(&found, Ok(Some(packet)) if self.goes_on_with(packet)) {
            let rest = self.next_bytes(MOST_FRAME_BYTES);
            let is_joined = rest.windows(8).any(begins_stream);
            if let Some(last) = leading_frame(&rest, decodes) {
                self.trailer = Some(if is_joined { Trailer::AnotherStream } else { Trailer::Junk });
                return Ok(Some(last));
            }
            if is_joined {
                return Err(Error::ResetRequired);
            }
        }
        let Some(packet) = found? else { return Ok(None) };
        if packet.pts.get() == 0 && self.next_sample > 0 {
            return Err(Error::ResetRequired);
        }
        self.next_byte += packet.data.len() as u64;
        self.next_sample = packet.pts.get() + packet.dur.get() as i64;
        Ok(Some(packet))
    }

    fn goes_on_with(&self, packet: &Packet) -> bool {
        let first = packet.pts.get();
        let skips_damage = first > self.next_sample && self.claimed_samples.is_none_or(|all| (first as u64) < all);
        // Every stream begins at sample 0, so there only the bytes tell whose frame it is.
        let follows = first == self.next_sample && first > 0;
        follows || skips_damage || self.next_bytes(packet.data.len()) == *packet.data
    }

    /// Fewer at the end of the file.
    fn next_bytes(&self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.source.length.saturating_sub(self.next_byte).min(count as u64) as usize];
        self.source.file.read_exact_at(&mut bytes, self.next_byte).map_or(Vec::new(), |()| bytes)
    }
}

/// The marker, and the header of the STREAMINFO block.
fn begins_stream(bytes: &[u8]) -> bool {
    matches!(bytes, [b'f', b'L', b'a', b'C', 0 | 0x80, 0, 0, 34, ..])
}

/// A frame does not state its length. It is the fewest bytes that decode, and their checksum.
fn leading_frame(bytes: &[u8], mut decodes: impl FnMut(&Packet) -> bool) -> Option<Packet> {
    let packet = |bytes: &[u8]| Packet::new(0, Default::default(), Default::default(), bytes);
    let mut too_few = 0;
    let mut enough = bytes.len();
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        if decodes(&packet(&bytes[..middle])) { enough = middle } else { too_few = middle }
    }
    let frame = bytes.get(..enough + CHECKSUM_BYTES)?;
    let mut checksum = Crc16Ansi::new(0);
    checksum.process_buf_bytes(frame);
    (checksum.crc() == 0).then(|| packet(frame))
}
