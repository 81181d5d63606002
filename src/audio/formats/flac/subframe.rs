//! One channel of one frame: a linear predictor, and what it misses.

use super::bits::Bits;
use super::lanes::{LANES, Predictor, Row};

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
            read_partitions(bits, predictor.order, rows, lane)?;
        }
        _ => return None,
    }
    Some((predictor, wasted))
}

/// Moves the sign to the lowest bit, where a Rice code has it.
fn fold(value: i32) -> i32 {
    value << 1 ^ value >> 31
}

fn read_partitions(bits: &mut Bits, mut start: usize, rows: &mut [Row], lane: usize) -> Option<()> {
    let parameter_bits = *[4, 5].get(bits.unsigned(2) as usize)?;
    let partitions = 1 << bits.unsigned(4);
    let length = Some(rows.len() / partitions).filter(|length| length * partitions == rows.len())?;
    for partition in rows.chunks_mut(length) {
        // The largest parameter announces residuals that are not Rice codes, which encoders all but never write.
        let width = Some(bits.unsigned(parameter_bits)).filter(|width| width + 1 < 1 << parameter_bits)?;
        read_codes(bits, width, partition.get_mut(start..)?, lane);
        start = 0;
    }
    Some(())
}

/// A refill nearly always lasts for three codes.
fn read_codes(source: &mut Bits, width: u32, rows: &mut [Row], lane: usize) {
    let (mut bits, (triples, rest)) = (*source, rows.as_chunks_mut::<3>());
    for triple in triples {
        bits.refill();
        triple.iter_mut().for_each(|row| row[lane % LANES] = bits.rice(width) as i32);
    }
    *source = bits;
    rest.iter_mut().for_each(|row| row[lane] = source.rice(width) as i32);
}
