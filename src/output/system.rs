//! What Linux, macOS and Windows each need, for a file to appear whole and to outlast a power cut.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a virus scanner, an indexer or a reader gets to let go of a file.
const PATIENCE: Duration = Duration::from_secs(2);

/// A file without a name, which not even a kill leaves behind. Only Linux can give one a name later.
#[cfg(target_os = "linux")]
pub fn create_unnamed(folder: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};

    Ok(rustix::fs::open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from(0o666))?.into())
}

#[cfg(target_os = "linux")]
pub fn link_unnamed(file: &File, name: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD};

    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
pub fn create_unnamed(_: &Path) -> io::Result<File> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn link_unnamed(_: &File, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// Bytes go through it as they are, without a buffer.
pub fn stdout() -> io::Result<File> {
    #[cfg(unix)]
    let stdout = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let stdout = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    Ok(stdout?.into())
}

/// Windows does not replace, move or delete what another program has open or mapped, unless that program allows it.
/// This waits for a moment, and then fails with [`ErrorKind::ResourceBusy`].
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let began = Instant::now();
    loop {
        match fs::rename(from, to).map_err(naming_busy) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && began.elapsed() < PATIENCE => {
                std::thread::sleep(PATIENCE / 40)
            }
            result => return result,
        }
    }
}

/// Leaves a file that another program holds, for a later call.
pub fn remove_unless_in_use(path: &Path) -> io::Result<()> {
    match fs::remove_file(path).map_err(naming_busy) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(()),
        result => result,
    }
}

fn naming_busy(error: io::Error) -> io::Error {
    #[cfg(windows)]
    {
        use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE};

        let code = error.raw_os_error().map(i32::cast_unsigned);
        if let Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION | ERROR_USER_MAPPED_FILE) = code {
            return io::Error::new(ErrorKind::ResourceBusy, error);
        }
    }
    error
}

/// Waits until the file's content is on its disk.
pub fn sync(file: &File) -> io::Result<()> {
    let synced = file.sync_all();
    // On macOS that also empties the drive's cache, which a network share refuses.
    #[cfg(target_vendor = "apple")]
    let synced = synced.or_else(|error| match error.raw_os_error() {
        Some(libc::ENOTSUP | libc::EINVAL | libc::ENOTTY) => Ok(rustix::fs::fsync(file)?),
        _ => Err(error),
    });
    synced
}

/// Waits until the name that `file` has got in `folder` is on the disk.
pub fn sync_name(file: &File, folder: &Path) -> io::Result<()> {
    // Windows flushes a file's metadata with it, and opens no folder as a file.
    if cfg!(windows) {
        return sync(file);
    }
    match sync(&File::open(folder)?) {
        // Some network shares cannot, and commit a rename before they answer it.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        result => result,
    }
}
