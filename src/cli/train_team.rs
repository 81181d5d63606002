//! What `train` and `bench train` share: forming the team of replicas, and describing it.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::args::ComputeArgs;
use super::devices::DeviceArgs;
use crate::config::Config;
use crate::device::machine::ThisMachine;
use crate::device::table;
use crate::device::team::{Launch, RankDevice, Seat, Team};
use crate::report;
use crate::train::{Account, Plan, Setup, Split};

/// After a failure, how long the replicas get to end by themselves. One that waits on a lost GPU never does.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct TeamArgs {
    #[command(flatten)]
    devices: DeviceArgs,

    /// How several devices share the work
    #[arg(long, value_enum, default_value_t, help_heading = "Devices")]
    split: Split,

    #[command(flatten)]
    compute: ComputeArgs,
}

impl TeamArgs {
    /// Under a launcher this waits for the other ranks, and all but the primary fall quiet.
    pub fn form(&self, config: &Config) -> Result<Team> {
        let team = match Launch::detect()? {
            None => Team::in_process(self.devices.select()?),
            Some(launch) => {
                let (list, primary) = (self.devices.device_ids.as_deref(), self.devices.primary.as_deref());
                let own = RankDevice::choose(&ThisMachine, &launch, list, primary)?;
                let settings = format!("{} {:?} {:?}", config.to_toml(), self.split, self.compute);
                Team::across_processes(&launch, own, &settings, &report::warn)?
            }
        };
        if !team.has_primary() {
            report::set_quiet(true);
        }
        team.on_failure(|failure| {
            std::thread::sleep(GRACE);
            report::print_error(&failure.cause, failure.remedy.as_deref());
            signal_hook::low_level::exit(failure.exit_status.into());
        });
        Ok(team)
    }

    pub fn setup<'a>(&self, config: &'a Config, team: &'a Team) -> Result<Setup<'a>> {
        let plan = Plan::new(config, self.split, team.seats.len())?;
        Ok(Setup { config, team, plan, kernels: self.compute.kernels, precision: self.compute.precision() })
    }
}

/// Prints the table of who does what.
pub fn introduce(Setup { team, plan, .. }: &Setup) {
    if team.has_primary() {
        report::note(roster(team, plan));
        warnings(team, plan).for_each(report::warn);
    }
}

fn roster(team: &Team, plan: &Plan) -> String {
    let skipped = usize::from(!team.spans_processes());
    let row = |rank: usize| {
        let role = if rank == team.primary { "primary" } else { "worker" };
        let cells = [&[rank.to_string()], &team.seats[rank].description[..], &[role.into(), plan.describe(rank)]];
        cells.concat().split_off(skipped)
    };
    let headings = [&["rank"], &table::COLUMNS[..], &["role", "share"]].concat();
    table::aligned(&headings[skipped..], (0..plan.ranks).map(row).collect())
}

fn warnings(team: &Team, plan: &Plan) -> impl Iterator<Item = String> {
    let (idle, ranks) = ((0..plan.ranks).filter(|&rank| plan.slots(rank).is_empty()).count(), plan.ranks);
    let lacks_nccl = team.could_use_nccl() && !team.uses_nccl();
    let warnings = [
        (idle > 0).then(|| format!("{idle} of {ranks} devices will idle; raise --batch-size to {ranks} or more")),
        (team.spans_processes() && team.shares_a_card())
            .then(|| "several ranks share a GPU, which makes it no faster".into()),
        lacks_nccl.then(|| {
            "libnccl.so.2 was not found, so the GPUs exchange through the host, which is slower; \
             install NCCL or add its folder to LD_LIBRARY_PATH"
                .into()
        }),
    ];
    warnings.into_iter().flatten()
}

/// Adds the fields that say how and where the steps ran.
pub fn with_devices(mut result: Value, team: &Team, accounts: &[Account]) -> Value {
    let device = |(seat, account): (&Seat, &Account)| json!({ "id": seat.id, "items": account.items, "buffer_uploads": account.buffer_uploads });
    let slowest = slowest(team, accounts);
    result["kernels"] = json!(slowest.kernels);
    result["precision"] = json!(slowest.precision);
    result["nccl"] = json!(team.uses_nccl());
    result["primary"] = json!(team.seats[team.primary].id);
    result["devices"] = team.seats.iter().zip(accounts).map(device).collect();
    result
}

/// The primary's account, unless another replica fell back to the reference kernels.
pub fn slowest<'a>(team: &Team, accounts: &'a [Account]) -> &'a Account {
    accounts.iter().find(|account| account.kernels == "reference").unwrap_or(&accounts[team.primary])
}
