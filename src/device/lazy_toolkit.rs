//! The functions of cuBLAS and cuRAND that candle links, each of which loads its library when first called.
//!
//! Only the reference kernels call them. With these definitions the linker leaves both libraries out, so the binary
//! starts sooner, and with the driver alone. They belong to the binary: a library must not take over its user's symbols.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use candle_core::cuda::cudarc::driver::sys::CUDA_VERSION;
use libloading::Library;

type Pointer = *mut c_void;

/// Defines each function as a call of its namesake in `$file`. Where that is missing, it returns `$failure`.
macro_rules! forward {
    ($library:ident = $file:expr, $failure:literal; $($name:ident($($argument:ident: $type:ty),*);)*) => {
        // SAFETY: NVIDIA's libraries may be loaded at any time.
        static $library: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new($file) }.ok());
        $(
            // SAFETY: no library with this symbol is linked, so it has no other definition.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                let Some(library) = &*$library else { return $failure };
                // SAFETY: the signature is that of the library's header, and the caller vouches for the arguments.
                unsafe {
                    let real = library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name));
                    real.map_or($failure, |real| real($($argument),*))
                }
            }
        )*
    };
}

// Each failure is the library's NOT_INITIALIZED.
forward! {
    CUBLAS = format!("libcublas.so.{}", CUDA_VERSION / 1000), 1;
    cublasCreate_v2(handle: Pointer);
    cublasDestroy_v2(handle: Pointer);
    cublasSetStream_v2(handle: Pointer, stream: Pointer);
    cublasDgemmStridedBatched(
        handle: Pointer, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int, alpha: Pointer,
        a: Pointer, lda: c_int, stride_a: i64, b: Pointer, ldb: c_int, stride_b: i64, beta: Pointer,
        c: Pointer, ldc: c_int, stride_c: i64, batches: c_int
    );
    cublasGemmStridedBatchedEx(
        handle: Pointer, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int, alpha: Pointer,
        a: Pointer, a_type: c_int, lda: c_int, stride_a: i64, b: Pointer, b_type: c_int, ldb: c_int, stride_b: i64,
        beta: Pointer, c: Pointer, c_type: c_int, ldc: c_int, stride_c: i64, batches: c_int, compute: c_int, algo: c_int
    );
}

forward! {
    CURAND = "libcurand.so.10", 101;
    curandCreateGenerator(generator: Pointer, kind: c_int);
    curandDestroyGenerator(generator: Pointer);
    curandSetPseudoRandomGeneratorSeed(generator: Pointer, seed: u64);
    curandSetStream(generator: Pointer, stream: Pointer);
}
