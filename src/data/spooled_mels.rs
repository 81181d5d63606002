//! Mels that were read from files, kept off the heap once they are large.

use std::io;

use anyhow::Result;

use super::ingest::cannot_write;
use super::spool::Spool;

pub struct SpooledMels {
    values: Spool,
    /// Where each mel starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl SpooledMels {
    /// Stops at the first error.
    pub fn collect(mels: impl Iterator<Item = Result<Vec<f32>>>) -> Result<Self> {
        let temporary = std::env::temp_dir();
        let unwritable = |error: io::Error| cannot_write(&temporary, &error);
        let (mut values, mut bounds) = (Spool::new(&temporary), vec![0]);
        for (index, mel) in mels.enumerate() {
            let mel = mel?;
            values.extend(&mel).map_err(unwritable)?;
            bounds.push(bounds[index] + mel.len());
        }
        values.finish().map_err(unwritable)?;
        Ok(Self { values, bounds })
    }

    pub fn get(&self, index: usize) -> &[f32] {
        &self.values.finished()[self.bounds[index]..self.bounds[index + 1]]
    }
}
