//! The processor, and the memory that this process may still take.

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

pub fn processor_name() -> String {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing())).ok();
    let brand = system.as_ref().and_then(|system| system.cpus().first()).map(|cpu| cpu.brand().trim());
    brand.filter(|brand| !brand.is_empty()).unwrap_or(std::env::consts::ARCH).into()
}

/// The machine's name, and on Linux the cores to which this process is bound.
pub fn core_set() -> String {
    let machine = System::host_name().unwrap_or_default();
    #[cfg(target_os = "linux")]
    let machine = machine + &super::linux::cores().unwrap_or_default();
    machine
}

/// What the machine has available, or on Linux this process's own room if that is less.
pub fn free_host_bytes() -> Option<u64> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(memory).ok().filter(|system| system.total_memory() > 0);
    let available = system.map(|system| system.available_memory());
    #[cfg(target_os = "linux")]
    let available = available.into_iter().chain(super::linux::room()).min();
    available
}
