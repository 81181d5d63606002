//! A frame, as RFC 9639 lays it out: a header, a subframe for each channel, and a checksum of all of it.

use super::bits::Bits;
use super::lanes::{LANES, Lanes, Row};
use super::{checksum, subframe};

const SYNC: u32 = 0x7ffc;
/// The ways to code two channels, one of which is then their difference.
const LEFT_SIDE: u32 = 8;
const SIDE_RIGHT: u32 = 9;
const MID_SIDE: u32 = 10;

pub struct FrameDecoder {
    depth: u32,
    channels: usize,
    lanes: Lanes,
    /// For each lane, the zero bits that were cut off its samples.
    wasted: [u32; LANES],
}

#[derive(Clone, Copy)]
struct Frame {
    /// In each channel.
    samples: usize,
    /// Which channels its subframes are.
    assignment: u32,
}

impl FrameDecoder {
    pub fn new(channels: usize, depth: u32) -> Option<Self> {
        (depth <= 24).then(|| Self { depth, channels, lanes: Lanes::default(), wasted: [0; LANES] })
    }

    /// Appends as many frames from the start of `bytes` as fill the lanes, and returns their length, if there are any.
    pub fn decode(&mut self, bytes: &[u8], samples: &mut Vec<f32>) -> Option<usize> {
        let (mut frames, mut length) = (Vec::new(), 0);
        while (frames.len() + 1) * self.channels <= LANES
            && let Some((frame, own_length)) = self.read(&bytes[length..], frames.len() * self.channels)
        {
            frames.push(frame);
            length += own_length;
        }
        let widest = self.depth + u32::from(self.channels == 2);
        self.lanes.restore(frames.iter().map(|frame| frame.samples).max()?, widest);
        for (index, frame) in frames.into_iter().enumerate() {
            self.append(frame, index * self.channels, samples);
        }
        Some(length)
    }

    fn read(&mut self, bytes: &[u8], first_lane: usize) -> Option<(Frame, usize)> {
        let mut bits = Bits::new(bytes);
        let frame = self.read_header(&mut bits)?;
        for (channel, lane) in (first_lane..first_lane + self.channels).enumerate() {
            let is_side = matches!((frame.assignment, channel), (LEFT_SIDE | MID_SIDE, 1) | (SIDE_RIGHT, 0));
            (self.lanes.predictors[lane], self.wasted[lane]) =
                subframe::read(&mut bits, self.depth + u32::from(is_side), self.lanes.rows(frame.samples), lane)?;
        }
        let bytes = bytes.get(..bits.bytes_read() + 2)?;
        checksum::is_intact(bytes).then_some((frame, bytes.len()))
    }

    fn read_header(&self, bits: &mut Bits) -> Option<Frame> {
        let [sync, _, size, rate, assignment, depth, _] = [15, 1, 4, 4, 4, 3, 1].map(|width| bits.unsigned(width));
        // The frame's number is coded as in UTF-8.
        for _ in 1..(bits.unsigned(8) as u8).leading_ones() {
            bits.unsigned(8);
        }
        let count = match size {
            0 => return None,
            1 => 192,
            2..=5 => 144 << size,
            6 | 7 => bits.unsigned(8 * (size - 5)) + 1,
            _ => 1 << size,
        };
        let rate_bits = match rate {
            12 => 8,
            13 | 14 => 16,
            _ => 0,
        };
        // The header's own checksum, which follows, adds nothing to the frame's.
        bits.unsigned(rate_bits + 8);
        let channels = if (LEFT_SIDE..=MID_SIDE).contains(&assignment) { 2 } else { assignment as usize + 1 };
        let depth = [self.depth, 8, 12, 0, 16, 20, 24, 32][depth as usize];
        (sync == SYNC && channels == self.channels && depth == self.depth)
            .then_some(Frame { samples: count as usize, assignment })
    }

    fn append(&mut self, frame: Frame, first_lane: usize, samples: &mut Vec<f32>) {
        let (rows, scale) = (self.lanes.rows(frame.samples).iter(), 2.0 / (1 << self.depth) as f32);
        let wasted = self.wasted;
        let value = move |row: &Row, channel: usize| {
            let lane = (first_lane + channel) % LANES;
            row[lane] << wasted[lane]
        };
        let scaled = move |sample: i32| sample as f32 * scale;
        match self.channels {
            1 => samples.extend(rows.map(move |row| scaled(value(row, 0)))),
            2 => samples.extend(rows.flat_map(|row| left_and_right(frame, value(row, 0), value(row, 1)).map(scaled))),
            _ => rows.for_each(|row| samples.extend((0..self.channels).map(|channel| scaled(value(row, channel))))),
        }
    }
}

fn left_and_right(frame: Frame, first: i32, second: i32) -> [i32; 2] {
    match frame.assignment {
        LEFT_SIDE => [first, first.wrapping_sub(second)],
        SIDE_RIGHT => [first.wrapping_add(second), second],
        MID_SIDE => [first.wrapping_add(second - (second >> 1)), first.wrapping_sub(second >> 1)],
        _ => [first, second],
    }
}
