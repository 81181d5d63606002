//! A growing array that moves from the heap to a temporary file once it is large.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use memmap2::MmapMut;

use crate::device::heap::map_unlinked;
use crate::output::cannot_write;

/// Three minutes of audio at 22,050 Hz.
const HEAP_VALUES: usize = 1 << 22;

pub struct Spool {
    folder: PathBuf,
    values: Vec<f32>,
    spilled: Option<File>,
    mapped: Option<MmapMut>,
}

impl Spool {
    /// The temporary file, if one is needed, is made in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), values: Vec::new(), spilled: None, mapped: None }
    }

    pub fn clear(&mut self) {
        self.values.clear();
        (self.spilled, self.mapped) = (None, None);
    }

    pub fn extend(&mut self, values: &[f32]) -> Result<()> {
        if self.values.len() + values.len() > HEAP_VALUES {
            self.spill().map_err(|error| cannot_write(&self.folder, error))?;
        }
        self.values.extend_from_slice(values);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.spilled {
            Some(file) => file,
            None => self.spilled.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.write_all(bytemuck::cast_slice(&self.values))?;
        self.values.clear();
        Ok(())
    }

    /// Ends the array; only `clear` starts another.
    pub fn finish(&mut self) -> Result<&mut [f32]> {
        if self.spilled.is_some() {
            let mapped = self.spill().and_then(|()| self.spilled.take().map(map_unlinked).transpose());
            self.mapped = mapped.map_err(|error| cannot_write(&self.folder, error))?;
        }
        Ok(self.mapped.as_mut().map_or(&mut self.values[..], |mapped| bytemuck::cast_slice_mut(mapped)))
    }
}

/// Many mels, or the samples of many clips, in one spool.
pub struct SpooledClips {
    spool: Spool,
    /// Where each mel starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl SpooledClips {
    /// Stops at the first error.
    pub fn collect(mels: impl Iterator<Item = Result<Vec<f32>>>) -> Result<Self> {
        Self::collect_parts(mels.map(std::iter::once))
    }

    pub fn collect_parts(mels: impl Iterator<Item = impl Iterator<Item = Result<Vec<f32>>>>) -> Result<Self> {
        let mut spool = Spool::new(&std::env::temp_dir());
        let mut bounds = vec![0];
        let mut end = 0;
        for parts in mels {
            for part in parts {
                let part = part?;
                spool.extend(&part)?;
                end += part.len();
            }
            bounds.push(end);
        }
        spool.finish()?;
        Ok(Self { spool, bounds })
    }

    /// To be filled through [`Self::all_mut`].
    pub fn zeros(lengths: impl Iterator<Item = usize>) -> Result<Self> {
        let blocks = |length| (0..length).step_by(HEAP_VALUES).map(move |start| HEAP_VALUES.min(length - start));
        Self::collect_parts(lengths.map(|length| blocks(length).map(|block| Ok(vec![0.0; block]))))
    }

    pub fn all_mut(&mut self) -> Result<Vec<&mut [f32]>> {
        let mut rest = self.spool.finish()?;
        Ok(self.bounds.windows(2).filter_map(|ends| rest.split_off_mut(..ends[1] - ends[0])).collect())
    }

    pub fn get(&self, index: usize) -> &[f32] {
        let Spool { mapped, values, .. } = &self.spool;
        &mapped.as_ref().map_or(&values[..], |mapped| bytemuck::cast_slice(mapped))
            [self.bounds[index]..self.bounds[index + 1]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_array_keeps_its_values_and_leaves_the_heap() {
        let mut spool = Spool::new(&std::env::temp_dir());
        for block in 0..40 {
            spool.extend(&vec![block as f32; HEAP_VALUES / 16]).unwrap();
        }
        let values = spool.finish().unwrap();
        assert!(values.iter().step_by(HEAP_VALUES / 16).copied().eq((0..40).map(|block| block as f32)));
        assert!(spool.values.capacity() <= HEAP_VALUES);
        spool.clear();
        spool.extend(&[1.0]).unwrap();
        assert_eq!(spool.finish().unwrap(), [1.0]);
    }
}
