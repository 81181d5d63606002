//! The tensors of `torch.save`: in a ZIP archive, or in the bare form of PyTorch before 1.6.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use super::archive::Archive;
use super::pickle::{Object, Pickle};
use super::strided::{Element, Strided};
use super::{Content, choose};
use crate::matrix::Matrix;

const BARE_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const DAMAGED: &str = "it is truncated or damaged";

struct Storage<'a> {
    /// Such as `FloatStorage`.
    class: &'a [u8],
    key: &'a [u8],
}

struct Tensor<'a> {
    storage: Storage<'a>,
    offset: usize,
    axes: Vec<(usize, usize)>,
    negated: bool,
}

/// `('storage', torch.FloatStorage, key, device, count)`.
fn storage<'a>(pickle: &Pickle<'a>, index: usize) -> Option<Storage<'a>> {
    let Object::Persistent(id) = pickle.objects[index] else { return None };
    let [_, class, key, ..] = *pickle.items(id) else { return None };
    let Object::Global(_, class) = pickle.objects[class] else { return None };
    Some(Storage { class, key: pickle.text(key)? })
}

/// `_rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks, metadata)`, in whatever wraps it.
fn tensor<'a>(pickle: &Pickle<'a>, index: usize) -> Option<Tensor<'a>> {
    let call = |index: usize| match pickle.objects[index] {
        Object::Call(function, arguments) => Some((&pickle.objects[function], pickle.items(arguments))),
        _ => None,
    };
    let mut called = call(index)?;
    if let (Object::Global(b"torch._utils", b"_rebuild_parameter" | b"_rebuild_parameter_with_state"), &[data, ..]) =
        called
    {
        called = call(data)?;
    }
    if let (Object::Global(b"torch._tensor", b"_rebuild_from_type_v2"), &[function, _, arguments, _]) = called {
        called = (&pickle.objects[function], pickle.items(arguments));
    }
    let (Object::Global(b"torch._utils", b"_rebuild_tensor_v2"), &[values, offset, shape, strides, ref rest @ ..]) =
        called
    else {
        return None;
    };
    let axes = pickle.items(shape).iter().zip(pickle.items(strides));
    let is_neg = |pair: &[usize; 2]| pickle.text(pair[0]) == Some(b"neg") && pickle.number(pair[1]) == Some(1);
    Some(Tensor {
        storage: storage(pickle, values)?,
        offset: pickle.number(offset)?,
        axes: axes.map(|(&length, &stride)| pickle.number(length).zip(pickle.number(stride))).collect::<Option<_>>()?,
        negated: rest.get(2).is_some_and(|&metadata| pickle.items(metadata).as_chunks().0.iter().any(is_neg)),
    })
}

fn tensor_of<'a>(pickle: &Pickle<'a>, content: Content) -> Result<Tensor<'a>> {
    let name = |key: usize| String::from_utf8_lossy(pickle.text(key).unwrap_or_default()).into_owned();
    let candidates: Vec<(String, usize)> = match &pickle.objects[pickle.root] {
        Object::Dictionary(items) => items.as_chunks().0.iter().map(|&[key, value]| (name(key), value)).collect(),
        Object::Sequence(items) => items.iter().enumerate().map(|(place, &item)| (place.to_string(), item)).collect(),
        _ => vec![(String::new(), pickle.root)],
    };
    let is_odd = |(name, index): &(String, usize)| name == content.name() && tensor(pickle, *index).is_none();
    if candidates.iter().any(is_odd) {
        bail!("its entry {:?} is not a plain tensor, and is never executed", content.name());
    }
    let tensors: Vec<_> =
        candidates.into_iter().filter_map(|(name, index)| Some((name, tensor(pickle, index)?))).collect();
    if tensors.is_empty() {
        bail!("it holds something other than plain tensors, and is never executed");
    }
    choose(tensors, content)
}

impl Tensor<'_> {
    fn read(self, bytes: &[u8], big_endian: bool, content: Content) -> Result<Matrix> {
        let element = match self.storage.class {
            b"HalfStorage" => Element::F16,
            b"BFloat16Storage" => Element::Bf16,
            b"FloatStorage" => Element::F32,
            b"DoubleStorage" => Element::F64,
            class => bail!("its values are in a {}, not of a float type", class.escape_ascii()),
        };
        let mut matrix =
            Strided { bytes, element, big_endian, offset: self.offset, axes: self.axes }.to_matrix(content)?;
        matrix.values.iter_mut().filter(|_| self.negated).for_each(|value| *value = -*value);
        Ok(matrix)
    }
}

/// `folder` holds all the entries, and is named after the file.
pub fn parse_archive(archive: &mut Archive, folder: &str, content: Content) -> Result<Matrix> {
    let description = archive.read(&format!("{folder}/data.pkl"))?;
    let tensor = tensor_of(&Pickle::read(&mut &description[..]).context(DAMAGED)?, content)?;
    let big_endian = archive.read(&format!("{folder}/byteorder")).is_ok_and(|order| *order == *b"big");
    let values = archive.read(&format!("{folder}/data/{}", tensor.storage.key.escape_ascii()))?;
    tensor.read(&values, big_endian, content)
}

pub fn is_bare(head: &[u8]) -> bool {
    head.starts_with(b"\x80") && head.windows(BARE_MAGIC.len()).take(16).any(|window| window == BARE_MAGIC)
}

/// Pickles of a magic number, a version, the machine, the content and its storages' keys; then each storage's count
/// and values.
pub fn parse_bare(mut bytes: &[u8], wanted: Content) -> Result<Matrix> {
    let [_, _, _, content, keys] = [(); 5].map(|()| Pickle::read(&mut bytes));
    let (content, keys) = content.zip(keys).context(DAMAGED)?;
    let tensor = tensor_of(&content, wanted)?;
    let storages = (0..content.objects.len()).filter_map(|index| storage(&content, index));
    let classes: HashMap<_, _> = storages.map(|storage| (storage.key, storage.class)).collect();
    let mut find = || {
        for key in keys.items(keys.root).iter().map(|&key| keys.text(key)) {
            let width = match *classes.get(key?)? {
                b"ComplexDoubleStorage" => 16,
                b"DoubleStorage" | b"LongStorage" | b"ComplexFloatStorage" => 8,
                b"FloatStorage" | b"IntStorage" => 4,
                b"HalfStorage" | b"BFloat16Storage" | b"ShortStorage" => 2,
                _ => 1,
            };
            let count = u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?) as usize;
            let values = bytes.split_off(..count.checked_mul(width)?)?;
            if key? == tensor.storage.key {
                return Some(values);
            }
        }
        None
    };
    let values = find().context(DAMAGED)?;
    tensor.read(values, false, wanted)
}
