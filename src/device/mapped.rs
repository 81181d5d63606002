//! Files as host memory, so that large data stays out of the heap.

use std::fs::File;
use std::io;

use memmap2::{Mmap, MmapMut};

/// Maps a file that melwave only ever replaces by renaming, and never changes in place.
pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: a rename leaves the mapped file as it is.
    unsafe { Mmap::map(file) }
}

/// Maps a temporary file that has no name.
pub fn map_unlinked(file: File) -> io::Result<MmapMut> {
    // SAFETY: nothing else can open the file, and this handle is closed on return.
    unsafe { MmapMut::map_mut(&file) }
}
