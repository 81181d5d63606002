//! The device of one rank.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use super::launcher::RankEnv;
use crate::device::machine::{Card, Machine};
use crate::device::member::Hardware;
use crate::device::{Member, Selection, table};
use crate::error::usage;

/// What every replica knows about each of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct RankInfo {
    pub id: String,
    /// The cells under [`table::COLUMNS`].
    pub description: Vec<String>,
    /// Equal for two replicas that NCCL would find on one card. A CPU has none.
    pub(super) card: Option<String>,
    pub(super) is_mig_slice: bool,
    pub(super) has_nccl: bool,
    pub(super) may_be_primary: bool,
}

impl RankInfo {
    pub(super) fn new(member: &Member, is_alone: bool, may_be_primary: bool) -> Self {
        let card = member.card().map(|card| card.uuid.clone() + &std::env::var("NCCL_HOSTID").unwrap_or_default());
        let has_nccl = card.is_some() && !is_alone && nccl_is_available();
        let is_mig_slice = member.card().is_some_and(Card::is_mig_slice);
        Self {
            id: member.id.clone(),
            description: table::describe(member),
            card,
            is_mig_slice,
            has_nccl,
            may_be_primary,
        }
    }

    pub fn is_gpu(&self) -> bool {
        self.card.is_some()
    }
}

fn nccl_is_available() -> bool {
    #[cfg(feature = "cuda")]
    return super::nccl::is_available();
    #[cfg(not(feature = "cuda"))]
    false
}

/// The one device of a launched process.
pub struct RankDevice {
    pub member: Member,
    pub may_be_primary: bool,
    /// Which cores the process may use, if its device is the CPU.
    core_set: Option<String>,
}

impl RankDevice {
    /// The list, by default every GPU, is one machine's: its processes take an entry each, or share the only one.
    pub fn choose(machine: &dyn Machine, env: &RankEnv, list: Option<&str>, primary: Option<&str>) -> Result<Self> {
        let list = list.or_else(|| machine.cards().is_ok().then_some("all"));
        let mut selection = Selection::resolve(machine, list, primary)?;
        let listed = selection.members.len();
        let index = if listed == 1 { 0 } else { env.local_rank };
        if index >= listed {
            let cause = format!("local rank {index} has no device, as there are only {listed}");
            return Err(usage(cause, "start one process for each device, or list more in --device-ids"));
        }
        let mut member = selection.members.swap_remove(index);
        if let Hardware::Cpu { threads, .. } = &mut member.hardware {
            *threads = machine.cores();
        }
        let core_set = member.card().is_none().then(|| machine.core_set());
        Ok(Self { member, may_be_primary: index == selection.primary, core_set })
    }

    /// Divides the cores among the ranks that compute on the same ones. A launcher may have bound each rank to cores
    /// of its own, several to one socket, or none at all. Every rank calls this.
    pub fn share_cores(&mut self, endpoint: &Endpoint) -> Result<()> {
        let sharers = endpoint.share(&self.core_set)?.iter().filter(|other| **other == self.core_set).count();
        if let Hardware::Cpu { threads, .. } = &mut self.member.hardware {
            *threads = (*threads / sharers).max(1);
        }
        Ok(())
    }
}
