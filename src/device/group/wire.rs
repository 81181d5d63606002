//! Frames on a socket between two ranks.

use std::io::{self, Read, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Greeting,
    Message,
    Heartbeat,
    Failure,
    Goodbye,
    /// A heartbeat from a rank that has made progress since its last one.
    Progress,
}

const KINDS: [Kind; 6] = [Kind::Greeting, Kind::Message, Kind::Heartbeat, Kind::Failure, Kind::Goodbye, Kind::Progress];
const MAGIC: &[u8; 3] = b"MW1";

#[derive(Debug, PartialEq)]
pub struct Packet {
    pub kind: Kind,
    pub from: usize,
    pub to: usize,
    pub body: Vec<u8>,
}

/// The header is the magic, the kind, two 16-bit ranks and a 64-bit length, little-endian.
pub fn write(socket: &mut impl Write, kind: Kind, (from, to): (usize, usize), body: &[u8]) -> io::Result<()> {
    let [from, to] = [from, to].map(|rank| (rank as u16).to_le_bytes());
    socket.write_all(&[&MAGIC[..], &[kind as u8], &from, &to, &(body.len() as u64).to_le_bytes()].concat())?;
    socket.write_all(body)
}

/// Memory grows with the bytes that arrive, never with the length that a header claims.
pub fn read(socket: &mut impl Read, longest: u64) -> io::Result<Packet> {
    let mut header = [0; 16];
    socket.read_exact(&mut header)?;
    let [m0, m1, m2, kind, from0, from1, to0, to1, length @ ..] = header;
    let length = u64::from_le_bytes(length);
    let kind = KINDS.get(usize::from(kind)).filter(|_| &[m0, m1, m2] == MAGIC && length <= longest);
    let &kind =
        kind.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it does not speak melwave's protocol"))?;
    let mut body = Vec::new();
    if socket.take(length).read_to_end(&mut body)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let [from, to] = [[from0, from1], [to0, to1]].map(|rank| usize::from(u16::from_le_bytes(rank)));
    Ok(Packet { kind, from, to, body })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_frame_comes_back_whole_or_not_at_all(kind in 0..KINDS.len(), from in 0..65536usize, body in vec(any::<u8>(), 0..40)) {
            let kind = KINDS[kind];
            let mut bytes = Vec::new();
            write(&mut bytes, kind, (from, 7), &body)?;
            prop_assert!((0..bytes.len()).all(|cut| read(&mut &bytes[..cut], 40).is_err()));
            prop_assert_eq!(read(&mut &bytes[..], 40)?, Packet { kind, from, to: 7, body });
        }

        #[test]
        fn a_length_that_no_memory_could_hold_is_only_a_short_read(length in 1u64 << 56.., body in vec(any::<u8>(), 0..40)) {
            let bytes = [&b"MW1\x01\0\0\0\0"[..], &length.to_le_bytes(), &body].concat();
            prop_assert_eq!(read(&mut &bytes[..], u64::MAX).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
            prop_assert_eq!(read(&mut &bytes[..], length - 1).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
