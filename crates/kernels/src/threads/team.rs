//! Rayon's threads fall asleep between two short loops, and waking them, one after another, takes longer than the loop.
//! So for a whole pass the pool's threads spin, as OpenMP's do.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use rayon::ThreadPool;

/// After so many spins a waiting thread offers its core to others.
const SPINS_BEFORE_YIELD: usize = 256;

/// A thread's share of one loop, given its index and its scratch.
type Loop<'a, W> = &'a (dyn Fn(usize, &mut W) + Sync);

/// The threads that take part in a pass, each with a scratch `W`.
pub struct Team<W> {
    pub size: usize,
    shared: Shared,
    scratch: PhantomData<fn(&mut W)>,
}

#[derive(Default)]
struct Shared {
    /// The current [`Loop`], or null.
    current: AtomicPtr<()>,
    loops: AtomicUsize,
    /// Helpers that may be using `current`.
    inside: OwnLine<AtomicUsize>,
    panicked: AtomicBool,
    ended: AtomicBool,
}

#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

/// Runs when it is dropped, also by a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn spin_until(is_done: impl Fn() -> bool) {
    let mut spins = 0;
    while !is_done() {
        spins += 1;
        if spins % SPINS_BEFORE_YIELD == 0 { std::thread::yield_now() } else { std::hint::spin_loop() }
    }
}

impl<W: Send> Team<W> {
    /// `pass` gets the first of `scratch`, and a thread of `pool` helps with each of the others.
    pub fn run<R: Send>(pool: &ThreadPool, scratch: &mut [W], pass: impl FnOnce(&mut W, &Self) -> R + Send) -> R {
        let team = &Self { size: scratch.len(), shared: Shared::default(), scratch: PhantomData };
        let (own, others) = scratch.split_first_mut().expect("a pool has a thread");
        pool.scope(|scope| {
            let _end = Finally(|| team.shared.ended.store(true, SeqCst));
            for (index, scratch) in others.iter_mut().enumerate() {
                scope.spawn(move |_| Self::help(&team.shared, index + 1, scratch));
            }
            pass(own, team)
        })
    }

    fn help(shared: &Shared, index: usize, scratch: &mut W) {
        while !shared.ended.load(SeqCst) {
            let seen = shared.loops.load(SeqCst);
            shared.inside.0.fetch_add(1, SeqCst);
            let leave = Finally(|| {
                if std::thread::panicking() {
                    shared.panicked.store(true, SeqCst);
                }
                shared.inside.0.fetch_sub(1, SeqCst);
            });
            // SAFETY: `each` keeps its loop alive until it has cleared the pointer and then seen nobody inside.
            if let Some(work) = unsafe { shared.current.load(SeqCst).cast::<Loop<W>>().as_ref() } {
                work(index, scratch);
            }
            drop(leave);
            spin_until(|| shared.loops.load(Relaxed) != seen || shared.ended.load(Relaxed));
        }
    }

    /// Each thread starts on its own run of the jobs, so that it meets the same data loop after loop, and then takes
    /// what is left of the others'.
    pub fn each<J: Send>(&self, own: &mut W, jobs: impl IntoIterator<Item = J>, work: &(dyn Fn(&mut W, J) + Sync)) {
        let jobs: Vec<_> = jobs.into_iter().map(|job| Mutex::new(Some(job))).collect();
        self.each_index(own, jobs.len(), &|scratch, index| {
            let job = jobs[index].lock().unwrap_or_else(PoisonError::into_inner).take();
            work(scratch, job.expect("an index is claimed once"));
        });
    }

    fn each_index(&self, own: &mut W, jobs: usize, work: &(dyn Fn(&mut W, usize) + Sync)) {
        let Self { size: count, ref shared, .. } = *self;
        if count == 1 || jobs == 1 {
            return (0..jobs).for_each(|index| work(own, index));
        }
        let start = |run: usize| (run * jobs).div_ceil(count);
        let cursors: Vec<_> = (0..count).map(|run| OwnLine(AtomicUsize::new(start(run)))).collect();
        let share: Loop<W> = &|thread, scratch| {
            for run in (thread..count).chain(0..thread) {
                let cursor = &cursors[run].0;
                let end = start(run + 1);
                while let Ok(index) = cursor.fetch_update(Relaxed, Relaxed, |next| (next < end).then_some(next + 1)) {
                    work(scratch, index);
                }
            }
        };
        shared.current.store((&raw const share).cast_mut().cast(), SeqCst);
        shared.loops.fetch_add(1, SeqCst);
        let join = Finally(|| {
            shared.current.store(std::ptr::null_mut(), SeqCst);
            spin_until(|| shared.inside.0.load(SeqCst) == 0);
        });
        share(0, own);
        drop(join);
        assert!(!shared.panicked.load(SeqCst), "a job panicked on another thread");
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use rayon::ThreadPoolBuilder;

    use crate::{Pool, Threads};

    fn pool(threads: usize) -> Pool {
        std::sync::Arc::new(ThreadPoolBuilder::new().num_threads(threads).build().unwrap()).into()
    }

    /// Adds to each of 40 counters in all loops that reach it.
    fn count_up(pool: &Pool) {
        let mut counters = [0; 40];
        let mut done = vec![0; pool.threads()];
        pool.run(&mut done, |threads| {
            for jobs in 0..=40 {
                threads.each(&mut counters[..jobs], |done, counter| (*done, *counter) = (*done + 1, *counter + 1));
            }
        });
        assert!(counters.into_iter().eq((1..=40).rev()) && done.iter().sum::<usize>() == 820);
    }

    #[test]
    fn every_job_runs_once_even_when_passes_share_a_pool() {
        for pool in [Pool::default(), pool(1), pool(2), pool(5)] {
            std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| count_up(&pool)))));
        }
    }

    #[test]
    fn a_panic_in_any_job_ends_the_pass_and_leaves_the_pool_usable() {
        let pool = pool(3);
        for bad in 0..6 {
            let pass = |threads: &mut Threads<()>| threads.each(0..6, |(), job| assert_ne!(job, bad));
            assert!(catch_unwind(AssertUnwindSafe(|| pool.run(&mut [(); 3], pass))).is_err());
        }
        count_up(&pool);
    }
}
