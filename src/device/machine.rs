//! What devices exist. Looking creates no CUDA context and takes no GPU memory.

use anyhow::Result;

use super::Device;

/// A GPU that this process can see.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// The number that names it in `--device-ids`.
    pub number: usize,
    /// The number that `nvidia-smi` shows, which differs under `CUDA_VISIBLE_DEVICES`.
    pub physical_index: Option<usize>,
    pub name: String,
    pub uuid: String,
    pub free_bytes: Option<u64>,
    pub total_bytes: u64,
}

/// The hardware as device selection needs it, so that tests can pretend any machine.
pub trait Machine {
    /// The visible GPUs in the order of their numbers, or why there are none.
    fn cards(&self) -> Result<Vec<Card>, NoGpu>;

    fn open(&self, card: &Card) -> Result<Device>;

    fn cores(&self) -> usize;
}

#[derive(Clone, Debug, PartialEq)]
pub struct NoGpu {
    pub reason: String,
    pub remedy: &'static str,
}

pub struct ThisMachine;

impl Machine for ThisMachine {
    #[cfg(feature = "cuda")]
    fn cards(&self) -> Result<Vec<Card>, NoGpu> {
        super::cuda_cards::visible()
    }

    #[cfg(not(feature = "cuda"))]
    fn cards(&self) -> Result<Vec<Card>, NoGpu> {
        Err(NoGpu {
            reason: "this melwave was built without CUDA".into(),
            remedy: "with the CUDA toolkit installed, run `cargo install --path . --features cuda` in melwave's source",
        })
    }

    #[cfg(feature = "cuda")]
    fn open(&self, card: &Card) -> Result<Device> {
        Ok(Device::Gpu(super::cuda::Gpu::open(card.number)?))
    }

    #[cfg(not(feature = "cuda"))]
    fn open(&self, card: &Card) -> Result<Device> {
        anyhow::bail!("cannot open GPU {} without CUDA", card.number)
    }

    fn cores(&self) -> usize {
        let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        let present = || std::thread::available_parallelism().map_or(1, usize::from);
        asked.filter(|&count| count > 0).unwrap_or_else(present)
    }
}

/// The value on the line of a `/proc` file that starts with `key`.
fn proc_field(path: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(key))?.split_once(':')?;
    Some(value.trim().into())
}

pub fn processor_name() -> String {
    proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into())
}

/// The host memory that this process could still take, within its container's or job's limit.
pub fn free_host_bytes() -> Option<u64> {
    let kibibytes: u64 = proc_field("/proc/meminfo", "MemAvailable")?.strip_suffix(" kB")?.parse().ok()?;
    Some(control_group_limit().unwrap_or(u64::MAX).min(kibibytes << 10))
}

fn control_group_limit() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        let limit = |group: &std::path::Path| {
            std::fs::read_to_string(format!("{root}{}/{file}", group.display())).ok()?.trim().parse::<u64>().ok()
        };
        std::path::Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}
