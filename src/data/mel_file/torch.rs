//! One tensor saved by `torch.save`: as a ZIP archive, or in the bare form of PyTorch before 1.6.

use std::io::Cursor;

use anyhow::{Context, Result, bail};
use zip::{CompressionMethod, ZipArchive};

use super::pickle::{Token, scan};
use super::strided::{Element, Strided};

const NOT_A_TENSOR: &str = "it holds something other than one plain tensor, and is never executed";

/// Reads `_rebuild_tensor_v2(('storage', torch.FloatStorage, key, device, count), offset, shape, strides, flag, …)`.
/// Returns the storage's key, and the tensor without its bytes.
fn describe<'a>(mut pickle: &'a [u8]) -> Result<(&'a [u8], Strided<'a>)> {
    use Token::{Collection, Number, PersistentId, Text};
    let tokens = scan(&mut pickle).context(NOT_A_TENSOR)?;
    let tensor = match tokens[..] {
        [Collection, ..] => bail!("it holds a dictionary or a list, not one tensor"),
        [Text(b"torch._utils"), Text(b"_rebuild_parameter"), ..] => &tokens[2..],
        _ => &tokens[..],
    };
    let [Text(b"torch._utils"), Text(b"_rebuild_tensor_v2"), Text(b"storage"), Text(b"torch"), ref rest @ ..] = *tensor
    else {
        bail!(NOT_A_TENSOR);
    };
    let [Text(storage), Text(key), Text(_), Number(_), PersistentId, Number(offset), ref rest @ ..] = *rest else {
        bail!(NOT_A_TENSOR);
    };
    let element = match storage {
        b"HalfStorage" => Element::F16,
        b"BFloat16Storage" => Element::Bf16,
        b"FloatStorage" => Element::F32,
        b"DoubleStorage" => Element::F64,
        _ => bail!("its values are in a {}, not of a float type", storage.escape_ascii()),
    };
    let numbers: Vec<usize> =
        rest.iter().map_while(|token| if let Number(n) = token { Some(*n) } else { None }).collect();
    let (shape, strides) = numbers.split_at(numbers.len() / 2);
    let axes = shape.iter().copied().zip(strides.iter().copied()).collect();
    Ok((key, Strided { bytes: &[], element, big_endian: false, offset, axes }))
}

/// PyTorch stores its entries uncompressed, in one folder that is named after the file.
fn entry<'a>(bytes: &'a [u8], archive: &mut ZipArchive<Cursor<&[u8]>>, name: &[u8]) -> Option<&'a [u8]> {
    let index = archive.file_names_raw().position(|path| path.splitn(2, |&byte| byte == b'/').nth(1) == Some(name))?;
    let file = archive.by_index_raw(index).ok().filter(|file| file.compression() == CompressionMethod::Stored)?;
    bytes.get(file.data_start()? as usize..)?.get(..file.size() as usize)
}

fn parse_archive(bytes: &[u8]) -> Result<Strided<'_>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).ok().context("it is a truncated or damaged archive")?;
    let pickle = entry(bytes, &mut archive, b"data.pkl").context("it is an archive that torch.save did not write")?;
    let (key, tensor) = describe(pickle)?;
    Ok(Strided {
        bytes: entry(bytes, &mut archive, &[b"data/", key].concat()).context("the tensor's values are missing")?,
        big_endian: entry(bytes, &mut archive, b"byteorder") == Some(b"big"),
        ..tensor
    })
}

/// Pickles of a magic number, a version, the machine, the tensor and its keys; then a count and the values.
fn parse_bare(mut bytes: &[u8]) -> Result<Strided<'_>> {
    const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    let skip_pickles = |bytes: &mut &[u8], count| (0..count).try_for_each(|_| scan(bytes).map(drop));
    if !bytes.windows(MAGIC.len()).take(16).any(|window| window == MAGIC) {
        bail!("it is neither a .npy file nor one from torch.save");
    }
    skip_pickles(&mut bytes, 3).context("it is truncated or damaged")?;
    let (_, tensor) = describe(bytes)?;
    let values = skip_pickles(&mut bytes, 2).and(bytes.get(8..)).context("it is truncated or damaged")?;
    Ok(Strided { bytes: values, ..tensor })
}

pub fn parse(bytes: &[u8]) -> Result<Strided<'_>> {
    if bytes.starts_with(b"PK") { parse_archive(bytes) } else { parse_bare(bytes) }
}
