//! Training: the loop, its replicas, and the run folder that outlives them.

mod bench;
mod carried;
mod checkpoint;
mod command;
mod divergence;
mod files;
mod fine_tune;
mod folder;
mod loader;
mod memory;
mod outcome;
mod pipeline;
mod plan;
mod recorder;
mod replica;
mod requests;
mod run;
mod schedule;
mod splits;
mod start;
pub mod store;
mod validation;
mod writer;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

pub use bench::bench;
pub use checkpoint::Checkpoint;
pub use command::Command;
pub use folder::{BEST_MODEL_FILE, stored_config};
pub use plan::{Plan, Split};
pub use recorder::Summary;
pub use replica::Account;
pub use requests::{Requests, Stop, StopToken};
pub use run::train;
pub use start::Start;

use self::folder::RunFolder;
use crate::config::Config;
use crate::data::Corpus;
use crate::device::group::ProcessGroup;
use crate::device::table;
use crate::model::Compute;
use crate::observer::Observer;

/// What a step computes, and on what.
pub struct Setup<'a> {
    pub config: &'a Config,
    pub group: &'a ProcessGroup,
    pub plan: Plan,
    pub compute: Compute,
    pub observer: &'a dyn Observer,
}

/// One `train` command, with all its arguments resolved.
struct Job<'a> {
    pub setup: Setup<'a>,
    pub corpus: &'a Corpus,
    /// That audio under each of the training recipes.
    pub by_recipe: Vec<Arc<Corpus>>,
    pub valid: Option<&'a Corpus>,
    pub command: &'a Command,
    /// Only the process of the primary has it.
    pub folder: Option<&'a Arc<RunFolder>>,
    pub deadline: Option<Instant>,
    pub token: &'a StopToken,
}

/// Gives every process the bytes that the primary's makes.
fn from_primary(group: &ProcessGroup, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Arc<Vec<u8>>> {
    if group.spans_processes() {
        group.endpoint(group.local[0].0).broadcast(group.primary, make)
    } else {
        make().map(Arc::new)
    }
}

impl Setup<'_> {
    /// Prints the table of who does what. Only the primary's process has anything to say.
    pub fn introduce(&self) {
        let Self { group, plan, observer, .. } = self;
        if !group.has_primary() {
            return;
        }
        observer.note(&self.roster());
        let idle = (0..plan.ranks).filter(|&rank| plan.slots(rank).is_empty()).count();
        let ranks = plan.ranks;
        if idle > 0 {
            observer.warn(&format!("{idle} of {ranks} devices will idle; raise --batch-size to {ranks} or more"));
        }
        if group.spans_processes() && group.shares_a_card() {
            observer.warn("several ranks share a GPU, which makes it no faster");
        }
        if group.could_use_nccl() && !group.uses_nccl() {
            observer.warn(
                "libnccl.so.2 was not found, so the GPUs exchange through the host, which is slower; \
                 install NCCL or add its folder to LD_LIBRARY_PATH",
            );
        }
    }

    fn roster(&self) -> String {
        let Self { group, plan, .. } = self;
        let skipped = usize::from(!group.spans_processes());
        let row = |rank: usize| {
            let role = if rank == group.primary { "primary" } else { "worker" };
            let cells = [&[rank.to_string()], &group.ranks[rank].description[..], &[role.into(), plan.describe(rank)]];
            cells.concat().split_off(skipped)
        };
        let headings = [&["rank"], &table::COLUMNS[..], &["role", "share"]].concat();
        table::aligned(&headings[skipped..], (0..plan.ranks).map(row).collect())
    }
}
