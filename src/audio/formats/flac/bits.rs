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
    fn refill(&mut self) {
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
        let mut count = 0;
        loop {
            self.refill();
            let zeros = self.word.leading_zeros().min(REFILLED);
            count = zeros.wrapping_add(count);
            self.skip(zeros + u32::from(zeros < REFILLED));
            if zeros < REFILLED {
                return count;
            }
        }
    }

    /// A number whose high part is unary, and whose low part has `width` bits.
    pub fn rice(&mut self, width: u32) -> u32 {
        self.unary() << width | self.unsigned(width)
    }

    /// Reads a [`Self::rice`] into each place, or nothing valid if one refill does not last for them all.
    #[inline(always)]
    pub fn short_rices<'b>(&mut self, width: u32, places: impl Iterator<Item = &'b mut i32>) -> Option<()> {
        self.refill();
        let (mut word, mut used) = (self.word, 0);
        for place in places {
            let zeros = word.leading_zeros();
            let length = zeros + (1 + width);
            // The one that ends the zeros is left in, and stands for a high part of 1.
            *place = (word.wrapping_shr(length.wrapping_neg()) as i32).wrapping_add((zeros as i32 - 1) << width);
            (word, used) = (word.wrapping_shl(length), used + length);
        }
        (self.word, self.count) = (word, self.count.checked_sub(used)?);
        Some(())
    }
}

#[cold]
#[inline(never)]
fn near_end(bytes: &[u8], start: usize) -> [u8; 8] {
    std::array::from_fn(|index| bytes.get(start + index).copied().unwrap_or(u8::MAX))
}
