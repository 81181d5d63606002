//! SIGINT, SIGTERM and SIGHUP stop any command, `train` after it has saved. SIGUSR1 asks `train` for a save alone.
//! On Windows, Ctrl-C, Ctrl-Break and closing the console stand for the first three.

use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use signal_hook::low_level::exit;

pub use self::system::listen;
use super::console::note;
use crate::observer::Stopped;
use crate::train::{Requests, Stop, StopToken};

/// `timeout` and some wrappers send one signal to the process and again to its group. No finger is that quick.
const ECHO: Duration = Duration::from_millis(30);
/// How long work with nothing to save gets to notice [`go_on`] and clean up. It may be blocked on a pipe or a peer.
const GRACE: Duration = Duration::from_millis(500);

static FIRST_STOP: OnceLock<Stop> = OnceLock::new();
static TRAINING: OnceLock<StopToken> = OnceLock::new();

#[cfg(unix)]
mod system {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
    use signal_hook::iterator::Signals;

    use super::{TRAINING, hear};
    use crate::device::signals::is_ignored;
    use crate::train::{Requests, Stop};

    pub fn listen() -> std::io::Result<()> {
        // Catching SIGXFSZ turns a file size limit from a kill into an error from `write`.
        let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let mut incoming = Signals::new([SIGINT, SIGTERM, SIGUSR1, SIGXFSZ].into_iter().chain(hang_up))?;
        std::thread::Builder::new().spawn(move || {
            for signal in incoming.forever() {
                match (signal, TRAINING.get()) {
                    (SIGHUP, _) => hear(Stop::HangUp),
                    (SIGINT, _) => hear(Stop::Interrupt),
                    (SIGTERM, _) => hear(Stop::Terminate),
                    (SIGUSR1, Some(token)) => token.request(Requests { save: true, ..Requests::default() }),
                    _ => {}
                }
            }
        })?;
        Ok(())
    }
}

#[cfg(windows)]
mod system {
    use windows_sys::Win32::Foundation::TRUE;
    use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT};
    use windows_sys::core::BOOL;

    use super::hear;
    use crate::device::signals::on_console_event;
    use crate::train::Stop;

    pub fn listen() -> std::io::Result<()> {
        on_console_event(handle)
    }

    extern "system" fn handle(event: u32) -> BOOL {
        match event {
            CTRL_C_EVENT => hear(Stop::Interrupt),
            CTRL_BREAK_EVENT => hear(Stop::Terminate),
            _ => {
                hear(Stop::HangUp);
                // With its console gone, Windows ends the process when this returns, or after five seconds.
                loop {
                    std::thread::park();
                }
            }
        }
        TRUE
    }
}

fn hear(stop: Stop) {
    static FIRST_INTERRUPT: OnceLock<Instant> = OnceLock::new();
    static HINT: Once = Once::new();
    if stop == Stop::Interrupt && FIRST_INTERRUPT.get_or_init(Instant::now).elapsed() > ECHO {
        end_by(stop);
    }
    let is_saving = || TRAINING.get().is_some_and(StopToken::has_work_to_save);
    if let Some(token) = TRAINING.get() {
        token.request(Requests { stop: Some(stop), ..Requests::default() });
    }
    if stop == Stop::Interrupt && is_saving() {
        // On a thread of its own, as a blocked stderr must not deafen this one.
        HINT.call_once(|| drop(std::thread::spawn(|| note("saving; Ctrl-C again quits at once"))));
    }
    if FIRST_STOP.set(stop).is_ok() {
        std::thread::spawn(move || {
            std::thread::sleep(GRACE);
            while is_saving() {
                std::thread::sleep(GRACE);
            }
            end_by(stop)
        });
    }
}

/// Where the signals go from now on.
pub fn training_token() -> &'static StopToken {
    TRAINING.get_or_init(StopToken::default)
}

/// As POSIX numbers its signal.
fn number(stop: Stop) -> u8 {
    match stop {
        Stop::HangUp => 1,
        Stop::Interrupt => 2,
        Stop::Terminate => 15,
    }
}

/// The shell's status for a process that the signal ended.
pub fn exit_status(stop: Stop) -> u8 {
    128 + number(stop)
}

pub fn go_on() -> Result<(), Stopped> {
    FIRST_STOP.get().map_or(Ok(()), |_| Err(Stopped))
}

/// Ends the process if a signal has asked for that.
pub fn end() {
    FIRST_STOP.get().inspect(|&&stop| end_by(stop));
}

/// A shell leaves a loop over commands only if the signal itself kills one. `train` promises an exit status instead.
fn end_by(stop: Stop) -> ! {
    if cfg!(unix) && TRAINING.get().is_none() {
        let _ = signal_hook::low_level::emulate_default_handler(number(stop).into());
    }
    exit(exit_status(stop).into())
}
