//! Parallel loops for steps that consist of hundreds of short ones. Which thread runs a job must not change its result.

#[cfg(feature = "threads")]
mod team;

#[cfg(feature = "threads")]
use std::sync::Arc;

/// Where passes run. The default is the calling thread alone.
#[derive(Clone, Default)]
pub struct Pool {
    #[cfg(feature = "threads")]
    rayon: Option<Arc<rayon::ThreadPool>>,
}

#[cfg(feature = "threads")]
impl From<Arc<rayon::ThreadPool>> for Pool {
    fn from(pool: Arc<rayon::ThreadPool>) -> Self {
        Self { rayon: Some(pool) }
    }
}

impl Pool {
    pub fn threads(&self) -> usize {
        #[cfg(feature = "threads")]
        if let Some(pool) = &self.rayon {
            return pool.current_num_threads();
        }
        1
    }

    /// Runs `pass` with one of `scratch` for each thread. Neither `pass` nor its jobs may wait for rayon.
    pub fn run<W: Send, R: Send>(&self, scratch: &mut [W], pass: impl FnOnce(&mut Threads<W>) -> R + Send) -> R {
        assert_eq!(scratch.len(), self.threads());
        #[cfg(feature = "threads")]
        if let Some(pool) = &self.rayon {
            return team::Team::run(pool, scratch, |own, team| pass(&mut Threads { own, team: Some(team) }));
        }
        pass(&mut Threads {
            own: &mut scratch[0],
            #[cfg(feature = "threads")]
            team: None,
        })
    }
}

/// The threads of one pass, each with its own scratch `W`.
pub struct Threads<'a, W> {
    own: &'a mut W,
    #[cfg(feature = "threads")]
    team: Option<&'a team::Team<W>>,
}

impl<W: Send> Threads<'_, W> {
    pub fn reborrow(&mut self) -> Threads<'_, W> {
        Threads {
            own: self.own,
            #[cfg(feature = "threads")]
            team: self.team,
        }
    }

    pub fn count(&self) -> usize {
        #[cfg(feature = "threads")]
        if let Some(team) = self.team {
            return team.size;
        }
        1
    }

    pub fn each<J: Send>(&mut self, jobs: impl IntoIterator<Item = J>, work: impl Fn(&mut W, J) + Sync) {
        // Through a pointer, so that the kernels in `work` are compiled once.
        let work: &(dyn Fn(&mut W, J) + Sync) = &work;
        #[cfg(feature = "threads")]
        if let Some(team) = self.team {
            return team.each(self.own, jobs, work);
        }
        jobs.into_iter().for_each(|job| work(self.own, job));
    }
}
