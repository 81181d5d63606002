// Stands in for crates/cuda/src/kernels/ptx.cuh, which says what each function does.
#pragma once
#include <cuda_bf16.h>
#include <stdint.h>

using bf16 = __nv_bfloat16;

#define DEVICE inline

using emulator::cp_async_commit, emulator::mma_bf16, emulator::mma_tf32;

DEVICE char *dynamic_shared_memory() { return emulator::shared_memory(); }

DEVICE uint32_t shared_address(const void *pointer) { return static_cast<const char *>(pointer) - dynamic_shared_memory(); }

DEVICE void let_next_kernel_start() {}
DEVICE void wait_for_previous_kernel() {}

DEVICE void cp_async(void *shared, const void *source, bool real = true) {
    emulator::start_copy(shared, real ? source : nullptr, 16);
}

template <int PENDING> DEVICE void cp_async_wait() { emulator::cp_async_wait(PENDING); }

DEVICE void named_barrier(int id, int threads) { emulator::meet_block(id, threads); }

// As coarse as the instruction may be, so that a kernel that needs more fails here too.
DEVICE float tanh_approximate(float x) { return __uint_as_float((__float_as_uint(tanhf(x)) + 0x800) & 0xfffff000); }
DEVICE float exp2_approximate(float x) { return exp2f(x); }

DEVICE uint32_t pack_f16(float first, float second) {
    struct { _Float16 first, second; } pair{_Float16(first), _Float16(second)};
    return __builtin_bit_cast(uint32_t, pair);
}

DEVICE float2 unpack_f16(uint32_t pair) {
    auto value = [](uint16_t bits) { return float(__builtin_bit_cast(_Float16, bits)); };
    return make_float2(value(pair), value(pair >> 16));
}

template <bool TRANSPOSE> DEVICE void ldmatrix(uint32_t (&fragment)[4], const void *row) {
    emulator::ldmatrix(fragment, 4, TRANSPOSE, row);
}
