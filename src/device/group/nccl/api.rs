//! NCCL, loaded at run time, so that melwave starts on a machine that lacks it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use libloading::Library;

use crate::error::failure;
use melwave_cuda::device::sys::{CUdeviceptr, CUstream};

const FILE_NAME: &str = "libnccl.so.2";
pub const FLOAT32: c_int = 7;
pub const SUM: c_int = 0;

pub type Handle = *mut c_void;
pub type Transfer = unsafe extern "C" fn(CUdeviceptr, usize, c_int, c_int, Handle, CUstream) -> c_int;

#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

/// The signatures of nccl.h.
pub struct Api {
    pub unique_id: unsafe extern "C" fn(*mut UniqueId) -> c_int,
    pub init_rank: unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int) -> c_int,
    pub all_reduce: unsafe extern "C" fn(CUdeviceptr, CUdeviceptr, usize, c_int, c_int, Handle, CUstream) -> c_int,
    pub send: Transfer,
    pub receive: Transfer,
    pub group_start: unsafe extern "C" fn() -> c_int,
    pub group_end: unsafe extern "C" fn() -> c_int,
    pub async_error: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    pub error_text: unsafe extern "C" fn(c_int) -> *const c_char,
    /// Since NCCL 2.13.
    last_warning: Option<unsafe extern "C" fn(Handle) -> *const c_char>,
    pub destroy: unsafe extern "C" fn(Handle) -> c_int,
    pub abort: unsafe extern "C" fn(Handle) -> c_int,
    _library: Library,
}

pub static API: LazyLock<Option<Api>> =
    LazyLock::new(|| [FILE_NAME.into()].into_iter().chain(copies_of_pytorch()).find_map(|path| Api::load(path).ok()));

pub fn is_available() -> bool {
    API.is_some()
}

/// Where pip puts NCCL in the Python environment that `torchrun` belongs to.
fn copies_of_pytorch() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let programs =
        std::env::split_paths(&path).find(|folder| folder.is_absolute() && folder.join("torchrun").is_file());
    let pythons = programs.and_then(|folder| folder.join("../lib").read_dir().ok()).into_iter().flatten().flatten();
    let copies = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name)));
    copies.map(|packages| packages.join("nvidia/nccl/lib").join(FILE_NAME)).filter(|file| file.is_file()).collect()
}

impl Api {
    fn load(path: PathBuf) -> Result<Self, libloading::Error> {
        // SAFETY: NCCL may be loaded at any time, and the library lives as long as the pointers beside it.
        unsafe {
            let library = Library::new(path)?;
            Ok(Self {
                unique_id: *library.get("ncclGetUniqueId")?,
                init_rank: *library.get("ncclCommInitRank")?,
                all_reduce: *library.get("ncclAllReduce")?,
                send: *library.get("ncclSend")?,
                receive: *library.get("ncclRecv")?,
                group_start: *library.get("ncclGroupStart")?,
                group_end: *library.get("ncclGroupEnd")?,
                async_error: *library.get("ncclCommGetAsyncError")?,
                error_text: *library.get("ncclGetErrorString")?,
                last_warning: library.get("ncclGetLastError").ok().map(|symbol| *symbol),
                destroy: *library.get("ncclCommDestroy")?,
                abort: *library.get("ncclCommAbort")?,
                _library: library,
            })
        }
    }

    pub fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both give a static string, and the last warning is the process's, whatever the handle.
        let (kind, warning) = unsafe {
            let text = |start| CStr::from_ptr(start).to_string_lossy().into_owned();
            (text((self.error_text)(status)), self.last_warning.map(|last| text(last(std::ptr::null_mut()))))
        };
        Err(explained(&kind, warning.unwrap_or_default().trim()))
    }
}

/// A status tells only the `kind` of a failure. Its cause is in the last `warning` that NCCL has logged, if any.
fn explained(kind: &str, warning: &str) -> anyhow::Error {
    const HOST_PATH: &str = "add --no-nccl to exchange through the host, which is slower";
    // Recent releases connect at the first operation, so any call may be the one that finds /dev/shm full.
    if warning.contains("shared memory segment /dev/shm") || warning.contains("failed to extend /dev/shm") {
        return failure(
            format!("NCCL cannot get shared memory in /dev/shm, of which Docker gives only 64 MB: {warning}"),
            format!("make room there, as with `docker run --shm-size=1g --ulimit memlock=-1`, or {HOST_PATH}"),
        );
    }
    let cause = if warning.is_empty() { kind.into() } else { format!("{kind}: {warning}") };
    failure(format!("NCCL failed: {cause}"), format!("run again with NCCL_DEBUG=WARN to see more, or {HOST_PATH}"))
}
