//! Recognizes the variables that torchrun, Open MPI, MPICH and srun give to each process they start.

use std::time::Duration;

use anyhow::Result;

use crate::error::usage;

const DEFAULT_TIMEOUT_SECONDS: u16 = 60;
/// Far longer than any one step, clip or sample takes.
const DEFAULT_STALL_SECONDS: u16 = 1800;

/// This process's place among several.
#[derive(Clone, Debug, PartialEq)]
pub struct RankEnv {
    pub rank: usize,
    pub ranks: usize,
    /// Its place among the processes of its own machine.
    pub local_rank: usize,
    /// Whether all ranks are known to run on this machine.
    pub is_one_machine: bool,
    pub job: String,
    /// Where rank 0 listens.
    pub host: String,
    pub port: u16,
    /// How long a rank may be missing or silent.
    pub timeout: Duration,
}

struct Launcher {
    rank: &'static str,
    ranks: &'static str,
    local_rank: &'static str,
    local_ranks: Option<&'static str>,
    job: &'static [&'static str],
    hosts: Option<&'static str>,
}

/// Innermost first: torchrun and mpirun are often started by Slurm. A plain `sbatch` script has no step.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        rank: "RANK",
        ranks: "WORLD_SIZE",
        local_rank: "LOCAL_RANK",
        local_ranks: Some("LOCAL_WORLD_SIZE"),
        job: &["TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"],
        hosts: None,
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        ranks: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_ranks: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE"],
        hosts: None,
    },
    Launcher {
        rank: "PMI_RANK",
        ranks: "PMI_SIZE",
        local_rank: "MPI_LOCALRANKID",
        local_ranks: Some("MPI_LOCALNRANKS"),
        job: &["SLURM_JOB_ID", "PBS_JOBID"],
        hosts: None,
    },
    Launcher {
        rank: "SLURM_PROCID",
        ranks: "SLURM_STEP_NUM_TASKS",
        local_rank: "SLURM_LOCALID",
        local_ranks: None,
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        hosts: Some("SLURM_STEP_NODELIST"),
    },
];

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// How long a replica may go without progress.
pub fn stall_timeout() -> Result<Duration> {
    seconds(&variable, "MELWAVE_STALL_TIMEOUT", DEFAULT_STALL_SECONDS)
}

impl Launcher {
    fn started_this_process(&self, get: Variables) -> bool {
        let is_own = match self.rank {
            // `srun --mpi=pmi2` sets it too, but not MPICH's local rank.
            "PMI_RANK" => get(self.local_rank).is_some() || get("SLURM_STEP_NUM_TASKS").is_none(),
            "SLURM_PROCID" => !is_in_slurm_shell(get),
            _ => true,
        };
        is_own && get(self.rank).is_some() && get(self.ranks).is_some()
    }
}

/// `srun --pty bash` gives task 0 a terminal, and what is typed there runs once. An `srun` in that shell passes
/// `SLURM_PTY_PORT` on to tasks that are ranks, and those have no terminal.
fn is_in_slurm_shell(get: Variables) -> bool {
    let is_rank = |task: String| {
        let stdin = std::fs::read_link(format!("/proc/{task}/fd/0"));
        task == std::process::id().to_string() || stdin.is_ok_and(|stdin| !stdin.starts_with("/dev/pts"))
    };
    let is_task_0 = get("SLURM_PROCID").as_deref() == Some("0");
    get("SLURM_PTY_PORT").is_some() && is_task_0 && !get("SLURM_TASK_PID").is_some_and(is_rank)
}

impl RankEnv {
    #[cfg(test)]
    pub fn on_loopback(rank: usize, ranks: usize, port: u16) -> Self {
        let job = "job".into();
        let host = "127.0.0.1".into();
        let timeout = Duration::from_secs(20);
        Self { rank, ranks, local_rank: rank, is_one_machine: true, job, host, port, timeout }
    }

    /// `None` for a process that is on its own.
    pub fn detect() -> Result<Option<Self>> {
        Self::from_variables(&variable)
    }

    fn from_variables(get: Variables) -> Result<Option<Self>> {
        let Some(launcher) = LAUNCHERS.iter().find(|launcher| launcher.started_this_process(get)) else {
            return Ok(None);
        };
        let count = |name| anyhow::Ok(number(get, name)?.map(usize::from));
        let rank = count(launcher.rank)?.unwrap_or(0);
        let ranks = count(launcher.ranks)?.unwrap_or(1);
        if rank >= ranks {
            let cause = format!("{}={rank} is not below {}={ranks}", launcher.rank, launcher.ranks);
            return Err(usage(cause, "unset both to train in one process"));
        }
        if ranks == 1 {
            return Ok(None);
        }
        let local_ranks = launcher.local_ranks.map(count).transpose()?.flatten().unwrap_or(1);
        let is_one_node = launcher.hosts.and_then(get).is_some_and(|hosts| first_host(&hosts) == hosts);
        let is_one_machine = local_ranks == ranks || is_one_node;
        let host = get("MASTER_ADDR")
            .or_else(|| launcher.hosts.and_then(get).map(|hosts| first_host(&hosts)))
            .or_else(|| is_one_machine.then(|| "127.0.0.1".into()))
            .ok_or_else(|| {
                let remedy = "name the machine of rank 0, as in `mpirun -x MASTER_ADDR=node1 …`";
                usage(format!("this is rank {rank} of {ranks}, but MASTER_ADDR is not set"), remedy)
            })?;
        let job =
            launcher.job.iter().chain(&["MELWAVE_JOB"]).filter_map(|name| get(name)).collect::<Vec<_>>().join(".");
        // torchrun's own store holds MASTER_PORT. Ports picked by job lie below those that Linux hands out.
        let port = match number(get, "MASTER_PORT")? {
            Some(port) => port.checked_add(1).unwrap_or_else(|| port - 1),
            None => 20_000 + (crc32c::crc32c(job.as_bytes()) % 9_000) as u16,
        };
        Ok(Some(Self {
            rank,
            ranks,
            local_rank: count(launcher.local_rank)?.unwrap_or(0),
            is_one_machine,
            job,
            host,
            port,
            timeout: seconds(get, "MELWAVE_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)?,
        }))
    }
}

fn seconds(get: Variables, name: &str, default: u16) -> Result<Duration> {
    Ok(Duration::from_secs(number(get, name)?.unwrap_or(default).max(1).into()))
}

fn number(get: Variables, name: &str) -> Result<Option<u16>> {
    let parse = |value: String| {
        let wrong = |_| usage(format!("{name}={value} is not a whole number below 65536"), "correct it or unset it");
        value.trim().parse().map_err(wrong)
    };
    get(name).map(parse).transpose()
}

/// The first name of a Slurm host list such as `rack[2-3]-gpu[07,09-12],spare`.
fn first_host(hosts: &str) -> String {
    let mut name = String::new();
    let mut in_brackets = false;
    let mut skipping = false;
    for character in hosts.chars() {
        match character {
            '[' => in_brackets = true,
            ']' => (in_brackets, skipping) = (false, false),
            ',' | '-' if in_brackets => skipping = true,
            ',' => break,
            _ if !skipping => name.push(character),
            _ => {}
        }
    }
    name
}

#[cfg(test)]
mod tests;
