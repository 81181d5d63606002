//! What devices exist. Looking creates no CUDA context and takes no GPU memory.

#[cfg(feature = "cuda")]
mod cuda;
mod host;
#[cfg(target_os = "linux")]
mod linux;

use anyhow::Result;

pub use host::{free_host_bytes, processor_name};

use super::Device;

/// A GPU that this process can see.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// The number that names it in `--device-ids`.
    pub number: usize,
    /// The number that the driver knows it by.
    pub ordinal: usize,
    /// The number that `nvidia-smi` shows, which differs under `CUDA_VISIBLE_DEVICES`.
    pub physical_index: Option<usize>,
    pub name: String,
    /// Starts with `GPU-`, or for a slice of a card with `MIG-`.
    pub uuid: String,
    pub free_bytes: Option<u64>,
    pub total_bytes: u64,
}

impl Card {
    pub fn is_mig_slice(&self) -> bool {
        self.uuid.starts_with("MIG-")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NoGpu {
    pub reason: String,
    pub remedy: &'static str,
}

/// The hardware as device selection needs it, so that tests can pretend any machine.
pub trait Machine {
    /// The visible GPUs in the order of their numbers, or why there are none.
    fn cards(&self) -> Result<Vec<Card>, NoGpu>;

    fn open(&self, card: &Card) -> Result<Device>;

    fn cores(&self) -> usize;

    /// A text that is equal for two processes that run on the same cores of the same machine.
    fn core_set(&self) -> String;
}

pub struct ThisMachine;

impl Machine for ThisMachine {
    #[cfg(feature = "cuda")]
    fn cards(&self) -> Result<Vec<Card>, NoGpu> {
        cuda::visible()
    }

    #[cfg(not(feature = "cuda"))]
    fn cards(&self) -> Result<Vec<Card>, NoGpu> {
        Err(NoGpu {
            reason: "this melwave was built without CUDA".into(),
            remedy: if cfg!(target_os = "linux") {
                "with the CUDA toolkit installed, run `cargo install --path . --features cuda` in melwave's source"
            } else {
                "use the CPU: melwave runs on GPUs only under Linux"
            },
        })
    }

    #[cfg(feature = "cuda")]
    fn open(&self, card: &Card) -> Result<Device> {
        Ok(Device::Gpu(melwave_cuda::device::Gpu::open(card.ordinal)?))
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

    fn core_set(&self) -> String {
        host::core_set()
    }
}
