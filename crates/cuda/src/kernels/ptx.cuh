// Wrappers for PTX instructions. All inline PTX is here or in a file named ptx_*.cuh.
#pragma once
#include <cuda_bf16.h>
#include <stdint.h>

using bf16 = __nv_bfloat16;

#define DEVICE __device__ __forceinline__

// A spin that fails this many polls aborts the kernel, so the host gets an error where the card would hang. Kernels
// that use setmaxnreg abort by a store to null: around a trap, ptxas spills registers and serializes the wgmmas.
constexpr unsigned MAX_POLLS = 1u << 26;

DEVICE char *dynamic_shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}

DEVICE uint32_t shared_address(const void *pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

// Programmatic dependent launch: the next kernel may start once all blocks have called this or exited.
DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// A kernel that is launched early calls this before it touches the previous kernel's data. One that runs concurrently
// calls it before it exits. So kernels finish in stream order, and this waits for all earlier ones.
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    let_next_kernel_start();
}

// Starts a 16-byte copy to shared memory. If `real` is false, it writes zeros and does not read `source`.
DEVICE void cp_async(void *shared, const void *source, bool real = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(source),
                 "r"(real ? 16 : 0)
                 : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups of copies are unfinished.
template <int PENDING> DEVICE void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// A barrier among `threads` threads, a multiple of 32. `id` is 1 to 15.
DEVICE void named_barrier(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

// Relative error up to 2^-11.
DEVICE float tanh_approximate(float x) {
    float y;
    asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE float exp2_approximate(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE uint32_t pack_f16(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}

DEVICE float2 unpack_f16(uint32_t pair) {
    float2 values;
    asm("{ .reg .b16 first, second; mov.b32 {first, second}, %2; cvt.f32.f16 %0, first; cvt.f32.f16 %1, second; }"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
    return values;
}

// Four 8 × 8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool TRANSPOSE> DEVICE void ldmatrix(uint32_t (&fragment)[4], const void *row) {
    if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                     : "r"(shared_address(row))
                     : "memory");
}

// acc[16 × 8] += a[16 × 16] × b[16 × 8] in bf16, by one warp.
DEVICE void mma_bf16(float *acc, const uint32_t *a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// acc[16 × 8] += a[16 × 8] × b[8 × 8] in tf32, by one warp. The low 13 bits of each operand are ignored.
DEVICE void mma_tf32(float *acc, const uint32_t *a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
