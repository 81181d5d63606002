//! The containers that need no unpickling: NumPy's `.npy`, and `.safetensors`.

use anyhow::{Context, Result, bail};
use npyz::{DType, Endianness, NpyHeader, TypeChar};
use safetensors::{Dtype, SafeTensors};

use super::strided::{Element, Strided};
use super::{Content, choose};
use crate::matrix::Matrix;

pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";

pub fn parse_npy(mut bytes: &[u8], content: Content) -> Result<Matrix> {
    let header = NpyHeader::from_reader(&mut bytes).ok().context("its .npy header is truncated or damaged")?;
    let DType::Plain(kind) = header.dtype() else { bail!("it holds records, not values of a float type") };
    let element = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Float, 2) => Element::F16,
        (TypeChar::Float, 4) => Element::F32,
        (TypeChar::Float, 8) => Element::F64,
        (TypeChar::Float, 16) if cfg!(target_arch = "x86_64") => Element::Extended,
        (TypeChar::Object, _) => bail!("it holds pickled Python objects, which are never loaded"),
        _ => bail!("its values have the type \"{kind}\", not a float type"),
    };
    let size = |count: u64| usize::try_from(count).unwrap_or(usize::MAX);
    let axes = header.shape().iter().zip(header.strides()).map(|(&length, &stride)| (size(length), size(stride)));
    Strided { bytes, element, big_endian: kind.endianness() == Endianness::Big, offset: 0, axes: axes.collect() }
        .to_matrix(content)
}

/// The length of a JSON header, and its first character.
pub fn is_safetensors(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub fn parse_safetensors(bytes: &[u8], content: Content) -> Result<Matrix> {
    let mut tensors =
        SafeTensors::deserialize(bytes).ok().context("it is a truncated or damaged safetensors file")?.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let tensor = choose(tensors, content)?;
    let element = match tensor.dtype() {
        Dtype::F16 => Element::F16,
        Dtype::BF16 => Element::Bf16,
        Dtype::F32 => Element::F32,
        Dtype::F64 => Element::F64,
        other => bail!("its values have the type {other:?}, not a float type of 16 bits or more"),
    };
    let shape = tensor.shape();
    let stride = |axis: usize| shape[axis + 1..].iter().take(8).copied().fold(1, usize::saturating_mul);
    let axes = shape.iter().enumerate().map(|(axis, &length)| (length, stride(axis))).collect();
    Strided { bytes: tensor.data(), element, big_endian: false, offset: 0, axes }.to_matrix(content)
}
