//! A report's folder. Each of its files carries its own checksum, by which melwave knows what it may replace.
//!
//! Sounds and pictures are named after their content, and the page comes last. So an older report stays whole until the
//! new one is, and a name tells a blind listener nothing.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use crc32c::crc32c;
use melwave_kernels::random::Random;

use crate::output::{self, Guard, cannot_write};

const PAGE: &str = "index.html";
const MEDIA: &str = "media";

pub struct Folder {
    path: PathBuf,
    /// The sounds and pictures of earlier reports.
    old: Vec<PathBuf>,
}

/// The last line of a page.
fn seal(html: &[u8]) -> String {
    format!("<!-- melwave report {:08x} -->\n", crc32c(html))
}

fn is_sealed(page: &Path) -> bool {
    let fits = |bytes: Vec<u8>| {
        let (html, end) = bytes.split_at(bytes.len().saturating_sub(seal(&[]).len()));
        end == seal(html).as_bytes()
    };
    fs::read(page).is_ok_and(fits)
}

/// The checksum in a name that [`Folder::add`] might give.
fn named_checksum(file: &Path) -> Option<u32> {
    let (place, checksum) = file.file_stem()?.to_str()?.strip_prefix("melwave-")?.split_once('-')?;
    u32::from_str_radix(place, 16).and(u32::from_str_radix(checksum, 16)).ok()
}

impl Folder {
    pub fn open(path: &Path, guard: &Guard) -> Result<Self> {
        let remedy = "write the report to another folder, or move that file away";
        let media = path.join(MEDIA);
        guard.allow(&path.join(PAGE), is_sealed, remedy)?;
        let mut old = Vec::new();
        if media.exists() {
            for entry in fs::read_dir(&media).map_err(|error| cannot_write(&media, error))? {
                let file = entry.map_err(|error| cannot_write(&media, error))?.path();
                if let Some(checksum) = named_checksum(&file) {
                    guard.allow(&file, |file| fs::read(file).is_ok_and(|bytes| crc32c(&bytes) == checksum), remedy)?;
                    old.push(file);
                }
            }
        }
        // Generating may take long, so a place that cannot be written to should show first.
        let nearest = media.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(nearest).map_err(|error| cannot_write(path, error))?;
        Ok(Self { path: path.into(), old })
    }

    pub fn page(&self) -> PathBuf {
        self.path.join(PAGE)
    }

    /// Writes a file for that `place` on the page, and returns its address from there.
    pub fn add(&self, place: [u64; 2], extension: &str, bytes: &[u8]) -> Result<String> {
        let place = Random::new("report", &place).bits() as u32;
        let address = format!("{MEDIA}/melwave-{place:08x}-{:08x}.{extension}", crc32c(bytes));
        output::write(&self.path.join(&address), bytes)?;
        Ok(address)
    }

    /// Writes the page, and deletes the old files that are not among the `addresses` in it.
    pub fn finish<'a>(self, html: &str, addresses: impl Iterator<Item = &'a String>) -> Result<()> {
        output::write(&self.page(), [html, &seal(html.as_bytes())].concat().as_bytes())?;
        let used: HashSet<PathBuf> = addresses.map(|address| self.path.join(address)).collect();
        let mut unused = self.old.iter().filter(|file| !used.contains(*file));
        unused.try_for_each(|file| fs::remove_file(file).map_err(|error| cannot_write(file, error)))
    }
}
