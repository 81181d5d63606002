//! The ZIP archives of `numpy.savez` and `torch.save`.

use std::borrow::Cow;
use std::io::{Cursor, Read};

use anyhow::{Context, Result, ensure};
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use crate::matrix::{MOST_BYTES, reserve};

const DAMAGED: &str = "it is a truncated or damaged archive";

pub struct Archive<'a> {
    bytes: &'a [u8],
    zip: ZipArchive<Cursor<&'a [u8]>>,
    pub names: Vec<String>,
}

impl<'a> Archive<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let zip = ZipArchive::new(Cursor::new(bytes)).ok().context(DAMAGED)?;
        let names = zip.file_names_raw().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
        Ok(Self { bytes, zip, names })
    }

    /// An entry that is stored as it is, as most are, is not copied.
    pub fn read(&mut self, name: &str) -> Result<Cow<'a, [u8]>> {
        let index = self.names.iter().position(|own| own == name).context(DAMAGED)?;
        let entry = self.zip.by_index_raw(index).ok().context(DAMAGED)?;
        let stored = || self.bytes.get(entry.data_start()? as usize..)?.get(..entry.compressed_size() as usize);
        let stored = stored().context(DAMAGED)?;
        if entry.compression() == CompressionMethod::Stored {
            return Ok(stored.into());
        }
        ensure!(entry.size() <= MOST_BYTES, "it unpacks to more than the limit of 4 GiB");
        let mut unpacked = reserve(entry.size().try_into()?)?;
        DeflateDecoder::new(stored).take(entry.size()).read_to_end(&mut unpacked).ok().context(DAMAGED)?;
        Ok(unpacked.into())
    }
}
