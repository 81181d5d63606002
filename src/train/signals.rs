//! Ctrl-C and SIGTERM ask for a save and a stop, and SIGUSR1 for a save alone.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::low_level::exit;

use super::outcome::Requests;
use crate::report;

/// `timeout` and some wrappers send one signal to the process and again to its group. No finger is that quick.
const ECHO: Duration = Duration::from_millis(30);

#[derive(Clone, Default)]
pub struct Signals(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    requests: Requests,
    first_interrupt: Option<Instant>,
    has_work_to_save: bool,
}

impl Signals {
    /// Until [`Self::guard_work`], a signal to stop ends the process at once.
    pub fn listen() -> Result<Self> {
        // Catching SIGXFSZ turns a file size limit from a kill into an error from `write`.
        let mut incoming = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGUSR1, SIGXFSZ])?;
        let signals = Self::default();
        let listener = signals.clone();
        std::thread::spawn(move || incoming.forever().for_each(|signal| listener.hear(signal)));
        Ok(signals)
    }

    fn hear(&self, signal: i32) {
        let mut heard = self.0.lock().unwrap();
        let is_second = heard.first_interrupt.is_some_and(|first| first.elapsed() > ECHO);
        match signal {
            SIGINT | SIGTERM if !heard.has_work_to_save => exit(128 + signal),
            SIGINT if is_second => exit(128 + signal),
            SIGINT if heard.first_interrupt.is_none() => {
                (heard.requests.interrupt, heard.first_interrupt) = (true, Some(Instant::now()));
                // On a thread of its own, as a blocked stderr must not deafen this one.
                std::thread::spawn(|| report::note("saving; Ctrl-C again quits at once"));
            }
            SIGTERM => heard.requests.terminate = true,
            SIGUSR1 => heard.requests.save = true,
            _ => {}
        }
    }

    /// While this is on, signals only make requests.
    pub fn guard_work(&self, has_work_to_save: bool) {
        self.0.lock().unwrap().has_work_to_save = has_work_to_save;
    }

    /// A request to save is handed out once; those to stop stand.
    pub fn take(&self) -> Requests {
        let requests = &mut self.0.lock().unwrap().requests;
        std::mem::replace(requests, Requests { save: false, ..*requests })
    }

    pub fn stop_requests(&self) -> Requests {
        Requests { save: false, ..self.0.lock().unwrap().requests }
    }
}

/// The shell's status for a process that a signal ended.
pub fn exit_status(requests: Requests) -> u8 {
    match (requests.interrupt, requests.terminate) {
        (true, _) => 128 + SIGINT as u8,
        (_, true) => 128 + SIGTERM as u8,
        _ => 0,
    }
}
