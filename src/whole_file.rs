//! Outputs that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempPath;

/// Every hidden file since [`remove_unfinished_on_signal`]. Those that were finished no longer have these names.
static BEGUN: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

/// For a command that Ctrl-C simply ends.
pub fn remove_unfinished_on_signal() -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    *BEGUN.lock().unwrap() = Some(Vec::new());
    std::thread::spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        // Held to the end, so that no other file is begun.
        let begun = BEGUN.lock().unwrap();
        begun.iter().flatten().for_each(|path| drop(fs::remove_file(path)));
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    });
    Ok(())
}

/// A hidden file beside `path`, which is removed unless it is persisted. Also creates the folders above it.
pub fn begin(path: &Path) -> io::Result<(File, TempPath)> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    let mut begun = BEGUN.lock().unwrap();
    // Unlike tempfile's own files, this one gets the permissions of any other output.
    let (file, unfinished) = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?.into_parts();
    begun.iter_mut().for_each(|begun| begun.push(unfinished.to_path_buf()));
    Ok((file, unfinished))
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (mut file, unfinished) = begin(path)?;
    file.write_all(bytes)?;
    Ok(unfinished.persist(path)?)
}

/// Also outlasts a power cut. The unfinished file has a fixed name, so that one left by a kill is used again.
pub fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    let written = File::create(&partial).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    written.and_then(|()| fs::rename(&partial, path)).inspect_err(|_| drop(fs::remove_file(&partial)))?;
    File::open(folder_of(path))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
