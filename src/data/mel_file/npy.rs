//! NumPy's `.npy`, whose header reads `{'descr': '<f4', 'fortran_order': False, 'shape': (80, 12), }`.

use anyhow::{Context, Result, bail};

use super::strided::{Element, Strided};

pub const MAGIC: &[u8] = b"\x93NUMPY";

fn split_header(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match *bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(length as usize)?;
    Some((str::from_utf8(header).ok()?, data))
}

fn fields(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let after = |key: &str| Some(header.split_once(key)?.1.split_once(':')?.1.trim_start());
    let element = after("descr")?.split(['\'', '"']).nth(1)?;
    let lengths = after("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    // Python 2 wrote long integers as `80L`.
    let shape = lengths.filter(|length| !length.is_empty()).map(|length| length.trim_end_matches('L').parse().ok());
    Some((element, after("fortran_order")?.starts_with("True"), shape.collect::<Option<_>>()?))
}

pub fn parse(bytes: &[u8]) -> Result<Strided<'_>> {
    let (header, bytes) = split_header(bytes).context("its .npy header is truncated or damaged")?;
    let (descriptor, fortran_order, shape) = fields(header).context("its .npy header is damaged")?;
    let element = match descriptor.trim_start_matches(['<', '>', '=', '|']) {
        "f2" => Element::F16,
        "f4" => Element::F32,
        "f8" => Element::F64,
        "f16" if cfg!(target_arch = "x86_64") => Element::Extended,
        "O" => bail!("it holds pickled Python objects, which are never loaded"),
        _ => bail!("its values have the type {descriptor:?}, not a float type"),
    };
    let stride = |axis: usize| {
        let faster = if fortran_order { &shape[..axis] } else { &shape[axis + 1..] };
        faster.iter().copied().fold(1, usize::saturating_mul)
    };
    if shape.len() > 8 {
        bail!("it has {} axes", shape.len());
    }
    let axes = shape.iter().enumerate().map(|(axis, &length)| (length, stride(axis))).collect();
    Ok(Strided { bytes, element, big_endian: descriptor.starts_with('>'), offset: 0, axes })
}
