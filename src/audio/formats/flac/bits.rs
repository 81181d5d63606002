//! Reading bits, the highest first. Past the end they are all ones, so that every code ends; the checksum notices.

/// How many bits a refill makes sure of.
const REFILLED: u32 = 56;

#[derive(Clone, Copy)]
pub struct Bits<'a> {
    bytes: &'a [u8],
    /// The first byte that is not counted in `count`.
    next: usize,
    /// Its highest `count` bits come next.
    word: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, next: 0, word: 0, count: 0 }
    }

    /// The bytes read so far, one that has been begun included.
    pub fn bytes_read(&self) -> usize {
        self.next - self.count as usize / 8
    }

    /// Whether or not it is needed: a branch on that could not be predicted.
    #[inline(always)]
    pub fn refill(&mut self) {
        let bytes = match self.bytes.get(self.next..).and_then(<[u8]>::first_chunk) {
            Some(bytes) => *bytes,
            None => near_end(self.bytes, self.next),
        };
        self.word |= u64::from_be_bytes(bytes) >> self.count;
        self.next += (63 - self.count) as usize / 8;
        self.count |= REFILLED;
    }

    #[inline(always)]
    fn skip(&mut self, width: u32) {
        (self.word, self.count) = (self.word << width, self.count - width);
    }

    /// At most 32 bits.
    pub fn unsigned(&mut self, width: u32) -> u32 {
        self.refill();
        let value = (self.word >> 1 >> (63 - width)) as u32;
        self.skip(width);
        value
    }

    /// From 1 to 32 bits.
    pub fn signed(&mut self, width: u32) -> i32 {
        (self.unsigned(width) as i32) << (32 - width) >> (32 - width)
    }

    /// The count of zeros before the next one.
    pub fn unary(&mut self) -> u32 {
        std::iter::repeat_with(|| self.unsigned(1)).take_while(|&bit| bit == 0).count() as u32
    }

    /// A number whose high part is unary, and whose low part has `width` bits. It is quick only after a refill.
    #[inline(always)]
    pub fn rice(&mut self, width: u32) -> u32 {
        let zeros = (self.word | 1).leading_zeros();
        let length = zeros + 1 + width;
        if length > self.count {
            // Only a copy is lent out, so that this one can stay in registers.
            let mut copy = *self;
            let code = copy.long_rice(width);
            *self = copy;
            return code;
        }
        // The one that ends the zeros is left in, and stands for a high part of 1.
        let code = (self.word >> (64 - length)) as u32;
        self.skip(length);
        code.wrapping_add(zeros.wrapping_sub(1).wrapping_mul(1 << width))
    }

    #[cold]
    #[inline(never)]
    fn long_rice(&mut self, width: u32) -> u32 {
        self.unary() << width | self.unsigned(width)
    }
}

#[cold]
#[inline(never)]
fn near_end(bytes: &[u8], start: usize) -> [u8; 8] {
    std::array::from_fn(|index| bytes.get(start + index).copied().unwrap_or(u8::MAX))
}
