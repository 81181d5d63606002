//! One channel of one frame: a linear predictor, and what it misses.

use super::bits::Bits;
use super::lanes::{LANES, Predictor, Row};
use melwave_kernels::simd::dispatch;

const FIXED_PREDICTORS: [&[i32]; 5] = [&[], &[1], &[2, -1], &[3, -3, 1], &[4, -6, 4, -1]];

/// Fills one `lane` of `rows` for samples of `depth` bits. Also returns how many zero bits were cut off each.
pub fn read(bits: &mut Bits, depth: u32, rows: &mut [Row], lane: usize) -> Option<(Predictor, u32)> {
    let kind = bits.unsigned(7) as usize;
    let wasted = if bits.unsigned(1) == 1 { bits.unary() + 1 } else { 0 };
    let depth = depth.checked_sub(wasted).filter(|&depth| depth > 0)?;
    let mut plain = || fold(bits.signed(depth));
    let mut predictor = Predictor::default();
    match kind {
        0 => {
            let constant = plain();
            rows.iter_mut().for_each(|row| row[lane] = constant);
        }
        1 => rows.iter_mut().for_each(|row| row[lane] = plain()),
        8..=12 | 32..=63 => {
            predictor.order = if kind < 32 { kind - 8 } else { kind - 31 };
            rows.get_mut(..predictor.order)?.iter_mut().for_each(|row| row[lane] = plain());
            let weights = &mut predictor.weights[..predictor.order];
            if kind < 32 {
                weights.copy_from_slice(FIXED_PREDICTORS[predictor.order]);
            } else {
                let precision = bits.unsigned(4) + 1;
                predictor.shift = bits.signed(5).try_into().ok()?;
                weights.fill_with(|| bits.signed(precision));
            }
            // Counting zeros and shifting are several times quicker with the instructions that came with AVX2.
            dispatch!(Isa::best(), |_simd| read_partitions(bits, predictor.order, rows, lane))?;
        }
        _ => return None,
    }
    Some((predictor, wasted))
}

/// Moves the sign to the lowest bit, where a Rice code has it.
fn fold(value: i32) -> i32 {
    value << 1 ^ value >> 31
}

#[inline(always)]
fn read_partitions(bits: &mut Bits, mut start: usize, rows: &mut [Row], lane: usize) -> Option<()> {
    let parameter_bits = *[4, 5].get(bits.unsigned(2) as usize)?;
    let partitions = 1 << bits.unsigned(4);
    let length = Some(rows.len() / partitions).filter(|length| length * partitions == rows.len())?;
    for partition in rows.chunks_mut(length) {
        // The largest parameter announces residuals that are not Rice codes, which encoders all but never write.
        let width = Some(bits.unsigned(parameter_bits)).filter(|width| width + 1 < 1 << parameter_bits)?;
        // A code averages two bits more than its width, and a refill should seldom run out.
        let rows = partition.get_mut(start..)?;
        match width {
            0..=6 => read_codes::<5>(bits, width, rows, lane),
            7..=9 => read_codes::<4>(bits, width, rows, lane),
            10..=14 => read_codes::<3>(bits, width, rows, lane),
            _ => read_codes::<2>(bits, width, rows, lane),
        }
        start = 0;
    }
    Some(())
}

#[inline(always)]
fn read_codes<const AT_ONCE: usize>(source: &mut Bits, width: u32, mut rows: &mut [Row], lane: usize) {
    while !rows.is_empty() {
        // Only `source` is lent out, so that this copy can stay in registers.
        let (mut bits, mut done) = (*source, 0);
        for run in rows.as_chunks_mut::<AT_ONCE>().0 {
            let Some(()) = bits.short_rices(width, run.iter_mut().map(|row| &mut row[lane % LANES])) else { break };
            done += AT_ONCE;
        }
        *source = bits;
        let slow;
        (slow, rows) = rows.split_at_mut(rows.len().min(done + AT_ONCE));
        slow[done..].iter_mut().for_each(|row| row[lane] = source.rice(width) as i32);
    }
}
