//! Uncompressed samples.

use std::fmt;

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

/// ITU-T G.711.
fn expand_a_law(byte: u8) -> i16 {
    let code = i16::from(byte ^ 0x55);
    let (exponent, mantissa) = (code >> 4 & 7, (code & 15) << 4 | 8);
    let magnitude = if exponent == 0 { mantissa } else { (mantissa + 256) << (exponent - 1) };
    if code & 0x80 == 0 { -magnitude } else { magnitude }
}

fn expand_mu_law(byte: u8) -> i16 {
    let code = i16::from(!byte);
    let magnitude = ((((code & 15) << 3) + 132) << (code >> 4 & 7)) - 132;
    if code & 0x80 == 0 { magnitude } else { -magnitude }
}

fn convert<const N: usize>(bytes: &[u8], samples: &mut Vec<f32>, sample: impl Fn([u8; N]) -> f32) {
    samples.extend(bytes.as_chunks().0.iter().map(|&bytes| sample(bytes)));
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

    /// Appends the samples in little-endian `bytes`, with full scale at ±1.
    pub fn decode(self, bytes: &[u8], samples: &mut Vec<f32>) {
        let from_16 = |value: i16| f32::from(value) / 32_768.0;
        let from_32 = |bytes: [u8; 4]| i32::from_le_bytes(bytes) as f32 / 2_147_483_648.0;
        match self {
            Self::Unsigned8 => convert(bytes, samples, |[byte]| (f32::from(byte) - 128.0) / 128.0),
            Self::Signed(1) => convert(bytes, samples, |[byte]| f32::from(byte as i8) / 128.0),
            Self::Signed(2) => convert(bytes, samples, |bytes| from_16(i16::from_le_bytes(bytes))),
            Self::Signed(3) => convert(bytes, samples, |[low, middle, high]| from_32([0, low, middle, high])),
            Self::Signed(width) => {
                samples.extend(bytes.chunks_exact(width).filter_map(<[u8]>::last_chunk).map(|&top| from_32(top)));
            }
            Self::Low24 => convert(bytes, samples, |[low, middle, high, _]| from_32([0, low, middle, high])),
            Self::Float32 => convert(bytes, samples, f32::from_le_bytes),
            Self::Float64 => convert(bytes, samples, |bytes| f64::from_le_bytes(bytes) as f32),
            Self::ALaw => convert(bytes, samples, |[byte]| from_16(expand_a_law(byte))),
            Self::MuLaw => convert(bytes, samples, |[byte]| from_16(expand_mu_law(byte))),
        }
    }
}
