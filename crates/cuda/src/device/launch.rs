//! Loading embedded machine code and launching its kernels.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CString, c_void};

use anyhow::{Context, Result};
use sys::CUfunction_attribute::*;
use sys::CUlaunchAttributeID::*;

use super::{DriverError, Gpu, Ptr, driver, sys};
use melwave_core::error::failure;

/// One compiled `.cu` file.
pub struct Module {
    pub name: &'static str,
    pub fatbin: &'static [u8],
}

pub(super) struct LoadedModule {
    handle: sys::CUmodule,
    kernels: HashMap<String, Function>,
}

#[derive(Clone, Copy)]
struct Function {
    handle: sys::CUfunction,
    hopper: bool,
}

// SAFETY: driver handles are valid on every thread that has their context current.
unsafe impl Send for LoadedModule {}
// SAFETY: as above.
unsafe impl Send for Function {}

#[derive(Clone)]
pub struct Kernel {
    gpu: Gpu,
    function: Function,
}

/// A value that is laid out as the kernel's parameter of the same type. Structs must be `repr(C)`.
pub trait Argument {}
impl Argument for i32 {}
impl Argument for u32 {}
impl Argument for u64 {}
impl Argument for f32 {}
impl<T> Argument for Ptr<T> {}

#[derive(Clone, Copy)]
pub struct Launch {
    pub blocks: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
    /// Cooperative launch: all blocks are co-resident, so they may wait for each other.
    pub cooperative: bool,
    /// Programmatic dependent launch, on Hopper. The kernel must call `wait_for_previous_kernel()`.
    pub early: bool,
}

impl Launch {
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks: [blocks, 1, 1], threads, shared_bytes: 0, cooperative: false, early: false }
    }

    /// At least one thread for each of `count` elements, launched `early`.
    pub fn elementwise(count: usize) -> Self {
        Self { early: true, ..Self::new(count.div_ceil(256), 256) }
    }
}

impl Gpu {
    /// The `extern "C"` kernel called `name`, allowed all the shared memory that the card has.
    pub fn kernel(&self, module: &Module, name: &str) -> Result<Kernel> {
        self.bind()?;
        let mut modules = self.0.modules.lock().unwrap();
        let loaded = match modules.entry(module.name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(LoadedModule::new(module)?),
        };
        if !loaded.kernels.contains_key(name) {
            let function = loaded.find(name, self.shared_memory_limit()).with_context(|| format!("kernel {name}"))?;
            loaded.kernels.insert(name.into(), function);
        }
        Ok(Kernel { gpu: self.clone(), function: loaded.kernels[name] })
    }
}

impl LoadedModule {
    fn new(module: &Module) -> Result<Self> {
        // The driver reads the image's header in 8-byte words, and `include_bytes!` promises no alignment.
        let image: Vec<u64> = bytemuck::pod_collect_to_vec(module.fatbin);
        // SAFETY: the image is a whole fatbin, which the driver copies.
        let handle = unsafe { driver::module::load_data(image.as_ptr().cast()) }.map_err(load_failure)?;
        Ok(Self { handle, kernels: HashMap::new() })
    }

    fn find(&self, name: &str, shared_limit: usize) -> Result<Function> {
        // SAFETY: the module is never unloaded, so the handles that come from it stay valid.
        unsafe {
            let handle = driver::module::get_function(self.handle, CString::new(name)?)?;
            let attribute = |which| driver::function::get_function_attribute(handle, which);
            let dynamic = shared_limit as i32 - attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            driver::function::set_function_attribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)?;
            let hopper = attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION)? == 90;
            Ok(Function { handle, hopper })
        }
    }
}

fn load_failure(error: DriverError) -> anyhow::Error {
    use sys::CUresult::*;
    let (cause, remedy) = match error.0 {
        // The fatbins have PTX for compute capability 8.0, which every later card can compile.
        CUDA_ERROR_NO_BINARY_FOR_GPU => ("the GPU's compute capability is below 8.0", "use a newer GPU, or the CPU"),
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUDA_ERROR_INVALID_IMAGE => (
            "the NVIDIA driver is older than the CUDA toolkit that built them",
            "update the driver, or build with the CUDA version that nvidia-smi shows",
        ),
        CUDA_ERROR_JIT_COMPILER_NOT_FOUND | CUDA_ERROR_JIT_COMPILATION_DISABLED => (
            "they have no machine code for this GPU, and the driver's PTX compiler is missing or disabled",
            "install libnvidia-ptxjitcompiler, and unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT",
        ),
        CUDA_ERROR_OUT_OF_MEMORY => ("the GPU is out of memory", "see what else uses it with nvidia-smi"),
        _ => return anyhow::Error::new(error).context("cannot load melwave's kernels"),
    };
    failure(format!("cannot load melwave's kernels: {cause} ({:?})", error.0), remedy)
}

impl Kernel {
    /// Whether the driver chose the sm_90a code over the sm_80 code.
    pub fn is_hopper(&self) -> bool {
        self.function.hopper
    }

    /// Does nothing for an empty grid.
    ///
    /// # Safety
    /// `arguments` must match the kernel's parameters, and cover all the memory that it touches.
    pub unsafe fn launch(&self, launch: Launch, arguments: &[&dyn Argument]) -> Result<()> {
        if launch.blocks.contains(&0) {
            return Ok(());
        }
        let wanted = [
            (launch.early && self.is_hopper(), CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION),
            (launch.cooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE),
        ];
        let mut attributes: Vec<_> = wanted.iter().filter(|(on, ..)| *on).map(|&(_, id)| switched_on(id)).collect();
        let [x, y, z] = launch.blocks.map(|count| count as u32);
        let config = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: launch.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes as u32,
            hStream: self.gpu.bind()?,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        let mut addresses: Vec<*mut c_void> =
            arguments.iter().map(|&value| std::ptr::from_ref(value).cast_mut().cast()).collect();
        // SAFETY: the driver copies the arguments before it returns; the caller vouches for their meaning.
        unsafe { sys::cuLaunchKernelEx(&config, self.function.handle, addresses.as_mut_ptr(), std::ptr::null_mut()) }
            .result()?;
        Ok(())
    }
}

/// Each attribute used here is a union member of one `int`.
fn switched_on(id: sys::CUlaunchAttributeID) -> sys::CUlaunchAttribute {
    let mut pad = [0; 64];
    pad[..4].copy_from_slice(bytemuck::cast_slice(&[1_i32]));
    sys::CUlaunchAttribute { id, pad: [0; 4], value: sys::CUlaunchAttributeValue { pad } }
}

#[cfg(test)]
mod tests {
    use sys::CUresult::*;

    use super::*;

    #[test]
    fn only_a_missing_binary_is_blamed_on_the_card() {
        for (code, cause) in [
            (CUDA_ERROR_NO_BINARY_FOR_GPU, "compute capability"),
            (CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "driver is older"),
            (CUDA_ERROR_JIT_COMPILER_NOT_FOUND, "PTX compiler"),
            (CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
            (CUDA_ERROR_ECC_UNCORRECTABLE, "ECC_UNCORRECTABLE"),
        ] {
            let message = format!("{:#}", load_failure(DriverError(code)));
            assert!(message.contains(cause), "{message}");
            assert_eq!(message.contains("capability"), code == CUDA_ERROR_NO_BINARY_FOR_GPU, "{message}");
        }
    }
}
