//! The replicas that train together: threads of this process, or one process each under a launcher.

mod activity;
mod address;
mod collective;
mod endpoint;
mod exchange;
mod launcher;
#[cfg(feature = "cuda")]
pub(super) mod nccl;
mod rank;
mod rendezvous;
#[cfg(test)]
mod tests;
mod watchdog;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use activity::Watching;
pub use collective::Collective;
pub use endpoint::Endpoint;
use exchange::Exchange;
pub use exchange::Failure;
use launcher::RankEnv;
use rank::RankDevice;
pub use rank::RankInfo;
use watchdog::Watchdog;

use super::machine::ThisMachine;
use super::runner::{on_each_device, without_panic};
use super::{Device, Member, Selection};
use crate::error::{Problem, usage};
use crate::observer::{Observer, Silent};

pub struct ProcessGroup {
    /// In rank order, which in one process is the order of `--device-ids`.
    pub ranks: Vec<RankInfo>,
    pub primary: usize,
    /// The ranks that this process runs.
    pub local: Vec<(usize, Member)>,
    /// Must be the same on every rank. Without NCCL, GPUs exchange through the host.
    pub allows_nccl: bool,
    exchange: Arc<Exchange>,
    watchdog: Option<Watchdog>,
}

impl ProcessGroup {
    /// The devices of `list`, or under a launcher one of them. The other ranks must bring the same `settings`.
    pub fn form(list: Option<&str>, primary: Option<&str>, settings: &str, observer: &dyn Observer) -> Result<Self> {
        let stall_timeout = launcher::stall_timeout()?;
        let group = match RankEnv::detect()? {
            None => Self::in_process(Selection::on_this_machine(list, primary, observer)?),
            Some(env) => {
                let own = RankDevice::choose(&ThisMachine, &env, list, primary)?;
                Self::across_processes(&env, own, settings, observer)?
            }
        };
        group.with_watchdog(stall_timeout)
    }

    fn with_watchdog(mut self, timeout: Duration) -> Result<Self> {
        if self.ranks.len() > 1 {
            let names = (0..self.ranks.len()).map(|rank| self.name(rank)).collect();
            let hears_all = self.local[0].0 == 0;
            self.watchdog = Some(Watchdog::start(self.exchange.clone(), names, hears_all, timeout)?);
        }
        Ok(self)
    }

    /// For long work that exchanges nothing, such as reading or validating: what it reports shows that it is not stuck.
    pub fn watching<'a>(&self, observer: &'a dyn Observer) -> impl Observer + use<'a> {
        Watching(self.exchange.activity.clone(), observer)
    }

    pub fn in_process(selection: Selection) -> Self {
        let is_alone = selection.members.len() == 1;
        Self {
            ranks: selection.members.iter().map(|member| RankInfo::new(member, is_alone, false)).collect(),
            primary: selection.primary,
            local: selection.members.into_iter().enumerate().collect(),
            allows_nccl: true,
            exchange: Arc::default(),
            watchdog: None,
        }
    }

    fn across_processes(env: &RankEnv, mut own: RankDevice, settings: &str, observer: &dyn Observer) -> Result<Self> {
        let exchange = Exchange::over_sockets(env.rank, rendezvous::meet(env, settings, observer)?, env.timeout)?;
        let endpoint = Endpoint { rank: env.rank, ranks: env.ranks, exchange: exchange.clone() };
        own.share_cores(&endpoint)?;
        let ranks = endpoint.share(&RankInfo::new(&own.member, false, own.may_be_primary))?;
        let primary = ranks.iter().position(|info| info.may_be_primary).ok_or_else(|| {
            usage("no rank runs on the --primary device", "start a process for each of --device-ids, or choose another")
        })?;
        Ok(Self { ranks, primary, local: vec![(env.rank, own.member)], allows_nccl: true, exchange, watchdog: None })
    }

    pub fn spans_processes(&self) -> bool {
        self.exchange.spans_processes()
    }

    pub fn has_primary(&self) -> bool {
        self.local.iter().any(|(rank, _)| *rank == self.primary)
    }

    pub fn is_all_gpus(&self) -> bool {
        self.ranks.iter().all(RankInfo::is_gpu)
    }

    pub fn shares_a_card(&self) -> bool {
        let is_repeat =
            |(rank, info): (usize, &RankInfo)| self.ranks[..rank].iter().any(|other| other.card == info.card);
        self.ranks.iter().enumerate().filter(|(_, info)| info.is_gpu()).any(is_repeat)
    }

    /// NCCL refuses two ranks at one PCI address, and does not support MIG.
    pub fn could_use_nccl(&self) -> bool {
        let are_whole_cards = self.ranks.iter().all(|info| info.is_gpu() && !info.is_mig_slice);
        self.allows_nccl && self.ranks.len() > 1 && are_whole_cards && !self.shares_a_card()
    }

    pub fn uses_nccl(&self) -> bool {
        self.could_use_nccl() && self.ranks.iter().all(|info| info.has_nccl)
    }

    pub fn endpoint(&self, rank: usize) -> Endpoint {
        Endpoint { rank, ranks: self.ranks.len(), exchange: self.exchange.clone() }
    }

    /// Runs each local replica on a thread of its own, and gives their results in rank order.
    ///
    /// `work` only borrows what `open` made, so that its failure is announced before any of that is dropped: freeing
    /// GPU memory can wait on another replica.
    pub fn run<R, T: Send>(
        &self,
        open: impl Fn(Device, Collective) -> Result<R> + Sync,
        work: impl Fn(&mut R) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let live = |rank: usize, member: &Member| {
            let mut replica = self.announcing(rank, || {
                let device = member.open()?;
                let collective = Collective::join(self, self.endpoint(rank), &device)?;
                open(device, collective)
            })?;
            self.announcing(rank, || work(&mut replica))
        };
        let jobs = self.local.iter().map(|(rank, member)| (member.id.as_str(), (*rank, member)));
        let results = on_each_device(jobs, &Silent, |(rank, member), _| {
            self.exchange.activity.begin(rank);
            let result = live(rank, member);
            // A process of its own stays watched until it parts from the others.
            if !self.spans_processes() {
                self.exchange.activity.end(rank);
            }
            result
        });
        // The failure that was announced first may be another process's.
        self.exchange.check().and(results)
    }

    /// Runs this process's whole part, and returns when every process has finished its own or any has failed.
    pub fn together<T>(&self, part: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.spans_processes() {
            return part();
        }
        let result = self.announcing(self.local[0].0, part);
        self.exchange.part().and(result)
    }

    /// Calls `react` on another thread, if and when a replica fails.
    pub fn on_failure(&self, react: impl FnOnce(Failure) + Send + 'static) {
        let exchange = self.exchange.clone();
        std::thread::spawn(move || react(exchange.wait_for_failure()));
    }

    fn announcing<T>(&self, rank: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        without_panic(work).inspect_err(|error| self.exchange.fail(self.failure_of(rank, error)))
    }

    fn name(&self, rank: usize) -> String {
        if self.spans_processes() { format!("rank {rank}") } else { format!("device {}", self.ranks[rank].id) }
    }

    fn failure_of(&self, rank: usize, error: &anyhow::Error) -> Failure {
        let who = if self.ranks.len() == 1 { String::new() } else { format!("{}: ", self.name(rank)) };
        let problem = error.downcast_ref::<Problem>();
        Failure {
            cause: format!("{who}{error:#}"),
            remedy: problem.map(|problem| problem.remedy.clone()),
            exit_status: problem.map_or(1, |problem| problem.exit_status),
        }
    }
}
