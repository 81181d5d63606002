//! `melwave devices`, and the flags by which every command chooses its devices.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::console::{self, Console};
use crate::device::environment::number_like_nvidia_smi;
use crate::device::machine::{Machine, ThisMachine, free_host_bytes, processor_name};
use crate::device::{Member, Selection, table};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Devices")]
pub struct DeviceArgs {
    /// Devices to use, as in 3,4: GPU numbers, GPU-… or MIG-… UUIDs, all, cpu or cpu:N [default: the first GPU, else cpu]
    #[arg(long, value_name = "LIST", allow_negative_numbers = true)]
    pub device_ids: Option<String>,

    /// The listed device that validates, generates samples and gathers results [default: the first]
    #[arg(long, value_name = "ID")]
    pub primary: Option<String>,
}

impl DeviceArgs {
    /// Opens nothing yet.
    pub fn select(&self) -> Result<Selection> {
        number_like_nvidia_smi();
        Selection::on_this_machine(self.device_ids.as_deref(), self.primary.as_deref(), &Console)
    }
}

/// List the devices that --device-ids can name
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave devices
  CUDA_VISIBLE_DEVICES=4,3 melwave devices --json")]
pub struct Args {
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    number_like_nvidia_smi();
    let cards = ThisMachine.cards();
    let members = table::existing(&ThisMachine, cards.as_deref().unwrap_or_default());
    let text = match args.json {
        true => json!({ "devices": members.iter().map(as_json).collect::<Vec<_>>() }).to_string(),
        false => table::of_members(&members),
    };
    writeln!(std::io::stdout(), "{text}")?;
    if let Err(none) = cards {
        console::note(format!("no GPUs: {}; {}", none.reason, none.remedy));
    }
    Ok(())
}

fn as_json(member: &Member) -> Value {
    let mebibytes = |bytes: Option<u64>| bytes.map(|bytes| bytes >> 20);
    match member.card() {
        Some(card) => json!({
            "id": member.id,
            "name": card.name,
            "free_mib": mebibytes(card.free_bytes),
            "total_mib": card.total_bytes >> 20,
            "physical_index": card.physical_index,
            "uuid": card.uuid,
        }),
        None => json!({ "id": member.id, "name": processor_name(), "free_mib": mebibytes(free_host_bytes()) }),
    }
}
