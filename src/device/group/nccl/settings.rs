//! The settings that a user has given NCCL.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Whether one of `names` has a value in the environment or in a file that NCCL reads. NCCL prefers the environment,
/// so a default that was put there would override the files.
pub fn user_sets_any(names: &[&str]) -> bool {
    let own_file = variable("NCCL_CONF_FILE").map(PathBuf::from).or_else(|| Some(home()?.join(".nccl.conf")));
    let files = own_file.into_iter().chain(["/etc/nccl.conf".into()]);
    let texts: Vec<Vec<u8>> = files.filter_map(|file| std::fs::read(file).ok()).collect();
    names.iter().any(|name| variable(name).is_some() || texts.iter().any(|text| assigns(text, name)))
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// NCCL takes all that stands before a line's first `=` as the name, spaces too.
fn assigns(text: &[u8], name: &str) -> bool {
    let text = String::from_utf8_lossy(text);
    text.lines().filter_map(|line| line.split_once('=')).any(|(key, value)| key == name && !value.is_empty())
}

/// NCCL asks the user database, not `HOME`.
fn home() -> Option<PathBuf> {
    /// The start of Linux's `struct passwd`.
    #[repr(C)]
    struct Account {
        name: *const c_char,
        password: *const c_char,
        user: u32,
        group: u32,
        full_name: *const c_char,
        home: *const c_char,
    }
    unsafe extern "C" {
        fn getpwuid(user: u32) -> *const Account;
    }
    // SAFETY: an entry is valid until the next look-up, and nothing else makes one before NCCL starts.
    let home = unsafe { CStr::from_ptr(getpwuid(rustix::process::getuid().as_raw()).as_ref()?.home) };
    Some(Path::new(OsStr::from_bytes(home.to_bytes())).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn home_is_that_of_the_user_database() {
        let user = rustix::process::getuid().as_raw().to_string();
        let entry = std::process::Command::new("getent").args(["passwd", &user]).output().unwrap().stdout;
        assert_eq!(home(), String::from_utf8(entry).unwrap().split(':').nth(5).map(PathBuf::from));
    }
}
