//! The table of who does what, with which training starts.

use super::Setup;
use crate::device::table;

impl Setup<'_> {
    /// Only the primary's process has anything to say.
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
