//! Lists the visible GPUs through the driver and NVML, neither of which needs a context for that.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};

use libloading::Library;

use super::{Card, NoGpu};
use melwave_cuda::device::{DriverError, driver, sys};

pub fn visible() -> Result<Vec<Card>, NoGpu> {
    let none = |reason: String| {
        let hidden = std::env::var("CUDA_VISIBLE_DEVICES").map(|list| format!(" under CUDA_VISIBLE_DEVICES={list}"));
        NoGpu {
            reason: format!("CUDA finds no GPU{}{reason}", hidden.unwrap_or_default()),
            remedy: "check the driver with `nvidia-smi`",
        }
    };
    match list() {
        Ok(cards) if cards.is_empty() => Err(none(String::new())),
        Ok(cards) => Ok(cards),
        Err(error) => Err(none(format!(" ({:?})", error.0))),
    }
}

fn list() -> Result<Vec<Card>, DriverError> {
    driver::init()?;
    let nvml = Nvml::load();
    let find = |ordinal| describe(ordinal, nvml.as_ref());
    let mut found = (0..driver::device::get_count()?).map(find).collect::<Result<Vec<_>, _>>()?;
    // The driver's own default puts the fastest card first.
    if ["CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"].iter().all(|name| std::env::var_os(name).is_none()) {
        found.sort_by_key(|(address, _)| *address);
    }
    Ok(found.into_iter().enumerate().map(|(number, (_, card))| Card { number, ..card }).collect())
}

/// A card, and its PCI address.
fn describe(ordinal: i32, nvml: Option<&Nvml>) -> Result<([i32; 3], Card), DriverError> {
    use sys::CUdevice_attribute::*;
    let device = driver::device::get(ordinal)?;
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // SAFETY: the handle has just come from the driver, and the UUID has the size that it writes.
    let (address, total_bytes) = unsafe {
        // The first version of this call gives a MIG slice the UUID of its card.
        sys::cuDeviceGetUuid_v2(&mut uuid, device).result()?;
        let [domain, bus, slot] =
            [CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID]
                .map(|part| driver::device::get_attribute(device, part));
        ([domain?, bus?, slot?], driver::device::total_mem(device)? as u64)
    };
    // A slice is named as in "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
    let name = driver::device::get_name(device)?;
    let ordinal = ordinal as usize;
    let uuid = uuid_text(if name.contains(" MIG ") { "MIG" } else { "GPU" }, uuid.bytes.map(|byte| byte as u8));
    let (physical_index, free_bytes) = nvml.and_then(|nvml| nvml.index_and_free_bytes(&uuid)).unwrap_or_default();
    Ok((address, Card { number: ordinal, ordinal, physical_index, name, uuid, free_bytes, total_bytes }))
}

fn uuid_text(prefix: &str, bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    format!("{prefix}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

/// The library behind `nvidia-smi`. It comes with the driver, but a container may lack it.
struct Nvml(Library);

type Handle = *mut c_void;

impl Nvml {
    fn load() -> Option<Self> {
        // SAFETY: NVML may be loaded at any time, and the signature is that of nvml.h.
        unsafe {
            let library = Library::new("libnvidia-ml.so.1").ok()?;
            let status = library.get::<unsafe extern "C" fn() -> c_int>("nvmlInit_v2").ok()?();
            (status == 0).then_some(Self(library))
        }
    }

    /// A MIG slice has no index.
    fn index_and_free_bytes(&self, uuid: &str) -> Option<(Option<usize>, Option<u64>)> {
        type Find = unsafe extern "C" fn(*const c_char, *mut Handle) -> c_int;
        type Index = unsafe extern "C" fn(Handle, *mut c_uint) -> c_int;
        // nvmlMemory_t: total, free and used bytes.
        type Memory = unsafe extern "C" fn(Handle, *mut [u64; 3]) -> c_int;
        let uuid = CString::new(uuid).ok()?;
        let mut handle = std::ptr::null_mut();
        let mut index = 0;
        let mut memory = [0; 3];
        // SAFETY: the signatures are those of nvml.h, and the handle is used only after it was found.
        unsafe {
            (self.0.get::<Find>("nvmlDeviceGetHandleByUUID").ok()?(uuid.as_ptr(), &mut handle) == 0).then_some(())?;
            let indexed = self.0.get::<Index>("nvmlDeviceGetIndex").ok()?(handle, &mut index) == 0;
            let measured = self.0.get::<Memory>("nvmlDeviceGetMemoryInfo").ok()?(handle, &mut memory) == 0;
            Some((indexed.then_some(index as usize), measured.then_some(memory[1])))
        }
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // SAFETY: this pairs with the successful `nvmlInit_v2`, and no handle outlives it.
        let _ = unsafe { self.0.get::<unsafe extern "C" fn() -> c_int>("nvmlShutdown").map(|shut_down| shut_down()) };
    }
}
