//! An array as a file describes it, checked against the bytes that the file really holds.

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};

use super::Content;
use crate::matrix::{MOST_BYTES, Matrix, reserve};

#[derive(Clone, Copy, Debug)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
    /// x86's `long double`: 80 bits, padded to 128.
    Extended,
}

pub struct Strided<'a> {
    pub bytes: &'a [u8],
    pub element: Element,
    pub big_endian: bool,
    pub offset: usize,
    /// Each axis's length and stride, in elements.
    pub axes: Vec<(usize, usize)>,
}

fn from_extended(bits: u128) -> f32 {
    let magnitude = bits as u64 as f64 * 2f64.powi(((bits >> 64) as i32 & 0x7fff) - 16_383 - 63);
    (if bits >> 79 & 1 == 0 { magnitude } else { -magnitude }) as f32
}

impl Strided<'_> {
    /// Drops axes of length 1, such as a batch of one, until two remain. A pitch is one row or column.
    fn two_axes(&self, content: Content) -> Result<[(usize, usize); 2]> {
        ensure!(self.axes.len() <= 8, "it has {} axes", self.axes.len());
        let mut axes = self.axes.clone();
        while let Some(index) = axes.iter().position(|&(length, _)| length == 1).filter(|_| axes.len() > 2) {
            axes.remove(index);
        }
        let shape: Vec<usize> = self.axes.iter().map(|axis| axis.0).collect();
        match axes[..] {
            _ if shape.contains(&0) => bail!("it is empty, with the shape {shape:?}"),
            [row] | [row, (1, _)] | [(1, _), row] if content == Content::F0 => Ok([(1, 0), row]),
            _ if content == Content::F0 => bail!("its shape is {shape:?}, not [frames] or [1, frames]"),
            [rows, columns] => Ok([rows, columns]),
            _ => bail!("its shape is {shape:?}, not [mels, frames], [frames, mels] or [1, mels, frames]"),
        }
    }

    pub fn to_matrix(&self, content: Content) -> Result<Matrix> {
        let axes = self.two_axes(content)?;
        match self.element {
            Element::F16 => self.gather(axes, "float16", |bytes| f16::from_le_bytes(bytes).to_f32()),
            Element::Bf16 => self.gather(axes, "bfloat16", |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Element::F32 => self.gather(axes, "float32", f32::from_le_bytes),
            Element::F64 => self.gather(axes, "float64", |bytes| f64::from_le_bytes(bytes) as f32),
            Element::Extended => self.gather(axes, "longdouble", |bytes| from_extended(u128::from_le_bytes(bytes))),
        }
    }

    fn gather<const N: usize>(
        &self,
        axes: [(usize, usize); 2],
        element: &'static str,
        convert: impl Fn([u8; N]) -> f32,
    ) -> Result<Matrix> {
        let [(rows, row_stride), (columns, column_stride)] = axes;
        let stored = self.bytes.as_chunks::<N>().0;
        let reach = |length: usize, stride: usize| (length - 1).saturating_mul(stride);
        let last = self.offset.saturating_add(reach(rows, row_stride)).saturating_add(reach(columns, column_stride));
        let count = rows.checked_mul(columns).context("its header claims an impossible shape")?;
        let held = stored.len();
        ensure!(last < held, "it is truncated: its header claims {rows} × {columns} values, and it holds {held}");
        // An expanded tensor repeats its values, with a stride of 0.
        ensure!(count as u64 <= MOST_BYTES / 4, "its header claims {rows} × {columns} values, past the limit of 4 GiB");
        let mut values = reserve(count)?;
        for row in 0..rows {
            values.extend((0..columns).map(|column| {
                let mut bytes = stored[self.offset + row * row_stride + column * column_stride];
                if self.big_endian {
                    bytes.reverse();
                }
                convert(bytes)
            }));
        }
        Ok(Matrix { shape: [rows, columns], element, values })
    }
}
