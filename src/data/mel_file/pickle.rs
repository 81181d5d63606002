//! Lists the constants in a Python pickle. No object is built and nothing is called.

/// A tensor's pickle has a few dozen.
const MOST_TOKENS: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A string, or the module or name of a global.
    Text(&'a [u8]),
    Number(usize),
    Flag,
    /// Ends the description of a storage.
    PersistentId,
    /// A dictionary or list.
    Collection,
}

fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.iter().position(|&byte| byte == b'\n')?;
    bytes.split_off(..=length).map(|line| &line[..length])
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number: usize, &byte| number.saturating_mul(256).saturating_add(byte.into()))
}

/// Bytes that follow their count, which is `width` bytes wide.
fn counted<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = little_endian(bytes.split_off(..width)?);
    bytes.split_off(..length)
}

/// Consumes one pickle. Returns `None` if it is damaged or uses an opcode that no saved tensor needs.
pub fn scan<'a>(bytes: &mut &'a [u8]) -> Option<Vec<Token<'a>>> {
    let mut tokens = Vec::new();
    while tokens.len() < MOST_TOKENS {
        match *bytes.split_off_first()? {
            b'.' => return Some(tokens),
            b'c' => tokens.extend([Token::Text(line(bytes)?), Token::Text(line(bytes)?)]),
            b'X' | b'T' | b'B' => tokens.push(Token::Text(counted(bytes, 4)?)),
            b'U' | b'C' | 0x8c => tokens.push(Token::Text(counted(bytes, 1)?)),
            b'K' => tokens.push(Token::Number(little_endian(bytes.split_off(..1)?))),
            b'M' => tokens.push(Token::Number(little_endian(bytes.split_off(..2)?))),
            b'J' => tokens.push(Token::Number(little_endian(bytes.split_off(..4)?))),
            0x8a => tokens.push(Token::Number(little_endian(counted(bytes, 1)?))),
            0x88 | 0x89 => tokens.push(Token::Flag),
            b'Q' => tokens.push(Token::PersistentId),
            b'}' | b']' => tokens.push(Token::Collection),
            // The protocol, the memo, frames and floats.
            0x80 | b'q' | b'h' => _ = bytes.split_off(..1)?,
            b'r' | b'j' => _ = bytes.split_off(..4)?,
            0x95 | b'G' => _ = bytes.split_off(..8)?,
            // These would assemble objects from what came before.
            b'(' | b')' | b't' | b'N' | b'R' | b'a' | b'b' | b'e' | b's' | b'u' | 0x81 | 0x85..=0x87 | 0x93 | 0x94 => {}
            _ => return None,
        }
    }
    None
}
