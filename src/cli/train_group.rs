//! What `train` and `bench train` share: forming the group of replicas, and describing it.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::args::ComputeArgs;
use super::console::{self, Console};
use super::devices::DeviceArgs;
use crate::config::Config;
use crate::device::environment::{keep_nccl_repeatable, number_like_nvidia_smi};
use crate::device::group::{ProcessGroup, RankInfo};
use crate::train::{Account, Plan, Setup, Split};

/// After a failure, how long the replicas get to end by themselves. One that waits on a lost GPU never does.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
enum SplitChoice {
    /// Each device has the whole model and some of the items
    #[default]
    Batch,
    /// Each device has some of the layers, and all items pass through it
    Layers,
}

#[derive(clap::Args)]
pub struct GroupArgs {
    #[command(flatten)]
    devices: DeviceArgs,

    /// How several devices share the work
    #[arg(long, value_enum, default_value_t, help_heading = "Devices")]
    split: SplitChoice,

    /// Let GPUs exchange through the host, which is slower, even where NCCL is installed
    #[arg(long, help_heading = "Devices")]
    no_nccl: bool,

    #[command(flatten)]
    compute: ComputeArgs,
}

impl GroupArgs {
    /// Under a launcher this waits for the other ranks, which must bring the same `settings`.
    /// All but the primary then fall quiet.
    pub fn form(&self, settings: &impl Debug) -> Result<ProcessGroup> {
        number_like_nvidia_smi();
        keep_nccl_repeatable();
        let DeviceArgs { device_ids, primary } = &self.devices;
        let settings = format!("{settings:?} {:?} {:?} {}", self.split, self.compute, self.no_nccl);
        let mut group = ProcessGroup::form(device_ids.as_deref(), primary.as_deref(), &settings, &Console)?;
        group.allows_nccl = !self.no_nccl;
        if !group.has_primary() {
            console::set_quiet(true);
        }
        group.on_failure(|failure| {
            std::thread::sleep(GRACE);
            console::print_error(&failure.cause, failure.remedy.as_deref());
            signal_hook::low_level::exit(failure.exit_status.into());
        });
        Ok(group)
    }

    pub fn setup<'a>(&self, config: &'a Config, group: &'a ProcessGroup) -> Result<Setup<'a>> {
        let split = match self.split {
            SplitChoice::Batch => Split::Batch,
            SplitChoice::Layers => Split::Layers,
        };
        let plan = Plan::new(config, split, group.ranks.len())?;
        Ok(Setup { config, group, plan, compute: self.compute.choice(), observer: &Console })
    }
}

/// Adds the fields that say how and where the steps ran.
pub fn with_devices(mut result: Value, group: &ProcessGroup, accounts: &[Account]) -> Value {
    let device = |(info, account): (&RankInfo, &Account)| {
        let [peak, estimated] = [account.peak_bytes, account.estimated_bytes].map(|bytes| bytes.div_ceil(1 << 20));
        json!({
            "id": info.id, "items": account.items, "buffer_uploads": account.buffer_uploads,
            "peak_mib": peak, "estimated_mib": estimated,
        })
    };
    let slowest = slowest(group, accounts);
    result["kernels"] = json!(slowest.kernels);
    result["precision"] = json!(slowest.precision);
    result["nccl"] = json!(group.uses_nccl());
    result["primary"] = json!(group.ranks[group.primary].id);
    result["devices"] = group.ranks.iter().zip(accounts).map(device).collect();
    result
}

/// The primary's account, unless another replica fell back to the reference kernels.
pub fn slowest<'a>(group: &ProcessGroup, accounts: &'a [Account]) -> &'a Account {
    accounts.iter().find(|account| account.kernels == "reference").unwrap_or(&accounts[group.primary])
}
