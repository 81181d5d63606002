//! Defaults for the variables that the CUDA driver and NCCL read when they start. The user's own settings win.
//!
//! The environment is the whole process's, so only the command line calls these, before it chooses its devices.

/// The driver's own default puts the fastest card first, and reads `CUDA_VISIBLE_DEVICES` in that order too.
pub fn number_like_nvidia_smi() {
    set_default("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
}

/// A GPU opens sooner with one work queue than with the usual eight, but its streams then wait for each other.
pub fn use_one_work_queue() {
    set_default("CUDA_DEVICE_MAX_CONNECTIONS", "1");
}

/// NVLS sums inside the NVLink switch, in an order that under some drivers differs from run to run. NCCL's other
/// choices follow from the machine alone. A user who names algorithms may want NVLS among them.
pub fn keep_nccl_repeatable() {
    #[cfg(feature = "cuda")]
    if !super::group::nccl::user_sets_any(&["NCCL_NVLS_ENABLE", "NCCL_ALGO"]) {
        set_default("NCCL_NVLS_ENABLE", "0");
    }
}

/// An empty variable, as `docker run -e NAME=$UNSET` leaves one, is no setting.
#[allow(clippy::disallowed_methods, reason = "only the command line calls this module")]
fn set_default(variable: &str, value: &str) {
    if cfg!(feature = "cuda") && std::env::var_os(variable).is_none_or(|given| given.is_empty()) {
        // SAFETY: commands choose their devices before any other thread runs foreign code, which could read it.
        unsafe { std::env::set_var(variable, value) };
    }
}
