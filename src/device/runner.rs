//! Drives several devices at once, with a thread for each. Training, scoring and synthesis all go through here.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use anyhow::{Error, Result, anyhow};

use crate::observer::{Observer, Stopped, While};

/// Runs `work` on every job at once, and gives the results in order. A job is a device's id and whatever that device
/// needs, such as its state and its share of the clips. A single job runs on the calling thread.
///
/// Once a job has failed or panicked, [`Observer::go_on`] stops the others, and that first error is returned.
pub fn on_each_device<'a, J: Send, T: Send>(
    jobs: impl IntoIterator<Item = (&'a str, J)>,
    observer: &dyn Observer,
    work: impl Fn(J, &dyn Observer) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let jobs: Vec<_> = jobs.into_iter().collect();
    if jobs.len() == 1 {
        return jobs.into_iter().map(|(_, job)| without_panic(|| work(job, observer))).collect();
    }
    let first_error = OnceLock::new();
    let observer = While(observer, || first_error.get().is_none());
    let run = &|id: &str, job| {
        without_panic(|| work(job, &observer)).map_err(|error| first_error.set(on_device(id, error))).ok()
    };
    let results = std::thread::scope(|scope| {
        let spawn = |(id, job)| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || run(id, job));
            thread.map_err(|error| first_error.set(on_device(id, error.into()))).ok()
        };
        let threads: Vec<_> = jobs.into_iter().map_while(spawn).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok().flatten()).collect()
    });
    first_error.into_inner().map_or(Ok(results), Err)
}

pub(super) fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("internal error")))
}

/// A request to stop and a closed pipe are no fault of the device that met them.
fn on_device(id: &str, error: Error) -> Error {
    let closed = error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe);
    if closed || error.is::<Stopped>() { error } else { error.context(format!("device {id}")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Problem, failure};
    use crate::observer::Silent;

    const JOBS: [(&str, usize); 3] = [("cpu", 0), ("3", 1), ("4", 2)];

    #[test]
    fn jobs_run_at_once_and_answer_in_order() {
        let all_running = std::sync::Barrier::new(JOBS.len());
        let doubled = on_each_device(JOBS, &Silent, |job, _| {
            all_running.wait();
            Ok(2 * job)
        });
        assert_eq!(doubled.unwrap(), [0, 2, 4]);
    }

    #[test]
    fn the_first_failure_stops_the_others_and_is_the_one_reported() {
        let with = |fail: fn() -> Error| {
            let work = |job, observer: &dyn Observer| -> Result<()> {
                if job == 2 {
                    return Err(fail());
                }
                loop {
                    observer.go_on()?;
                    std::thread::yield_now();
                }
            };
            on_each_device(JOBS, &Silent, work).unwrap_err()
        };
        let error = with(|| failure("on fire", "fetch water"));
        assert_eq!(format!("{error:#}"), "device 4: on fire");
        assert_eq!(error.downcast_ref::<Problem>().unwrap().remedy, "fetch water");
        assert_eq!(format!("{:#}", with(|| panic!("on purpose"))), "device 4: internal error");
    }
}
