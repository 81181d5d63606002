//! A frame's CRC-16, eight bytes at a time.

use symphonia::core::checksum::Crc16Ansi;
use symphonia::core::io::Monitor;

/// The polynomial is x¹⁶ + x¹⁵ + x² + 1. It divides its own 64th power, which has the same
/// terms with every exponent counted in words of 64 bits.
const DEGREE: usize = 16;

/// Whether `bytes` end with their own checksum.
pub fn is_intact(bytes: &[u8]) -> bool {
    let (words, tail) = bytes.as_chunks::<8>();
    // A long division by that power, word by word, leaves a short remainder with the same checksum.
    let mut words: Vec<u64> = words.iter().map(|&word| u64::from_ne_bytes(word)).collect();
    let divided = words.len().saturating_sub(DEGREE);
    let mut quotient = 0;
    for index in 0..divided {
        quotient ^= words[index];
        words[index + DEGREE - 2] ^= quotient;
        words[index + DEGREE] ^= quotient;
    }
    if let Some(first) = words.get_mut(divided) {
        *first ^= quotient;
    }
    let mut checksum = Crc16Ansi::new(0);
    checksum.process_buf_bytes(bytemuck::cast_slice(&words[divided..]));
    checksum.process_buf_bytes(tail);
    checksum.crc() == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    #[test]
    fn a_flipped_bit_is_found_at_any_length() {
        let mut random = Random::new("checksum", &[]);
        for length in (0..400).chain([5003]) {
            let mut bytes: Vec<u8> = (0..length).map(|_| random.below(256) as u8).collect();
            let mut checksum = Crc16Ansi::new(0);
            checksum.process_buf_bytes(&bytes);
            bytes.extend(checksum.crc().to_be_bytes());
            assert!(is_intact(&bytes), "{length}");
            bytes[random.below(length + 2)] ^= 1 << random.below(8);
            assert!(!is_intact(&bytes), "{length}");
        }
    }
}
