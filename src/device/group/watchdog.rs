//! Ends a group in which a replica is alive but stuck, say on a disk or a GPU.
//!
//! Each process judges its own replicas. One that waits for others is never blamed, however long that takes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

use super::activity::Activity;
use super::exchange::{Exchange, Failure};

/// Time is counted in looks, so that a job which was suspended as a whole is not taken for stuck.
const LOOKS_PER_TIMEOUT: u32 = 16;
const REMEDY: &str = "check that machine's disk, GPU and network, and the same command resumes from the last \
                      checkpoint; if the work is only slow, raise MELWAVE_STALL_TIMEOUT";

/// Watches until it is dropped.
pub struct Watchdog {
    _alive: mpsc::Sender<()>,
}

impl Watchdog {
    /// `names` has one for each rank. Only a process that `hears_all` can tell that nobody makes progress.
    pub fn start(exchange: Arc<Exchange>, names: Vec<String>, hears_all: bool, timeout: Duration) -> Result<Self> {
        let (alive, dropped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let mut idle = Idle::default();
            let seconds = timeout.as_secs();
            while dropped.recv_timeout(timeout / LOOKS_PER_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                let cause = match idle.look(&exchange.activity) {
                    Some(Stall::Replica(rank)) => {
                        format!("{} is stuck: it made no progress for {seconds} s", names[rank])
                    }
                    Some(Stall::All) if hears_all => {
                        format!("all ranks have waited for each other for {} s", 2 * seconds)
                    }
                    _ => continue,
                };
                return exchange.fail(Failure { cause, remedy: Some(REMEDY.into()), exit_status: 1 });
            }
        })?;
        Ok(Self { _alive: alive })
    }
}

#[derive(Debug, PartialEq)]
enum Stall {
    Replica(usize),
    /// As when the network between the GPUs fails.
    All,
}

/// Looks in a row that found no progress.
#[derive(Default)]
struct Idle {
    progress: [u64; 2],
    replicas: HashMap<usize, u32>,
    all: u32,
}

impl Idle {
    fn look(&mut self, activity: &Activity) -> Option<Stall> {
        let replicas = activity.replicas();
        let progress = activity.progress();
        let before = std::mem::replace(&mut self.progress, progress);
        self.all = if progress == before && !replicas.is_empty() { self.all + 1 } else { 0 };
        for (rank, waits) in replicas {
            let looks = self.replicas.entry(rank).or_default();
            *looks = if progress[0] == before[0] && !waits { *looks + 1 } else { 0 };
            if *looks > LOOKS_PER_TIMEOUT {
                return Some(Stall::Replica(rank));
            }
        }
        // Twice as long, so that a rank that can be named is named first.
        (self.all > 2 * LOOKS_PER_TIMEOUT).then_some(Stall::All)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What two replicas come to while rank 0 waits on the host, if their GPUs answer as given.
    fn verdict(streams: [Option<bool>; 2], meanwhile: fn(&Activity)) -> Option<Stall> {
        let activity = Activity::default();
        let mut idle = Idle::default();
        for (rank, stream) in streams.into_iter().enumerate() {
            activity.begin(rank);
            activity.probe_stream(rank, Arc::new(move || stream));
        }
        let look = |_| {
            meanwhile(&activity);
            idle.look(&activity)
        };
        activity.waiting(0, || (0..10 * LOOKS_PER_TIMEOUT).find_map(look))
    }

    #[test]
    fn the_replica_that_neither_waits_nor_advances_is_blamed() {
        assert_eq!(verdict([None, None], |_| {}), Some(Stall::Replica(1)));
        assert_eq!(verdict([None, None], Activity::advance_elsewhere), Some(Stall::Replica(1)));
        assert_eq!(verdict([None, None], Activity::advance), None);
    }

    #[test]
    fn the_gpu_that_has_not_reached_the_collective_is_blamed() {
        assert_eq!(verdict([Some(false), Some(true)], |_| {}), Some(Stall::Replica(0)));
        assert_eq!(verdict([Some(true), Some(true)], |_| {}), Some(Stall::All));
        assert_eq!(verdict([Some(true), Some(true)], Activity::advance_elsewhere), None);
    }
}
