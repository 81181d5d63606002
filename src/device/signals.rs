//! What hearing signals needs of the system, and no crate offers safely. Only the command line calls these.

/// As `nohup` leaves SIGHUP.
#[cfg(unix)]
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only writes the present one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Windows calls `handler` on a new thread for each event. The `ctrlc` crate's returns at once, and so could not hold
/// up a console that is being closed.
#[cfg(windows)]
pub fn on_console_event(handler: extern "system" fn(u32) -> windows_sys::core::BOOL) -> std::io::Result<()> {
    // SAFETY: the handler is a safe function, and lives as long as the process.
    match unsafe { windows_sys::Win32::System::Console::SetConsoleCtrlHandler(Some(handler), 1) } {
        0 => Err(std::io::Error::last_os_error()),
        _ => Ok(()),
    }
}
