// Hopper's warpgroup matrix instructions, on bf16. Only tile.cuh uses them.
#pragma once
#include "ptx.cuh"

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Orders this thread's writes to shared memory before reads of it by wgmma or TMA.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Stops the compiler from moving uses of a register across an asynchronous instruction.
DEVICE void fence_operand(float &value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void fence_operand(uint32_t &value) { asm volatile("" : "+r"(value)::"memory"); }

#define NAMES_4 "%0, %1, %2, %3 "
#define NAMES_8 NAMES_4 ", %4, %5, %6, %7 "
#define NAMES_16 NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15 "
#define NAMES_32 NAMES_16 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31 "
#define NAMES_64 NAMES_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "
#define NAMES_128 NAMES_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, " \
    "%85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, " \
    "%105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, " \
    "%123, %124, %125, %126, %127 "
#define NAMES_20 NAMES_16 ", %16, %17, %18, %19 "
#define NAMES_36 NAMES_32 ", %32, %33, %34, %35 "
#define NAMES_68 NAMES_64 ", %64, %65, %66, %67 "
#define ACC_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ACC_8(i) ACC_4(i), ACC_4(i + 4)
#define ACC_16(i) ACC_8(i), ACC_8(i + 8)
#define ACC_32(i) ACC_16(i), ACC_16(i + 16)
#define ACC_64(i) ACC_32(i), ACC_32(i + 32)
#define ACC_128(i) ACC_64(i), ACC_64(i + 64)
#define ACC_20(i) ACC_16(i), ACC_4(i + 16)
#define ACC_36(i) ACC_32(i), ACC_4(i + 32)
#define ACC_68(i) ACC_64(i), ACC_4(i + 64)

// d[64 × N] += a[64 × 16] × b[16 × N], with `a` in shared memory or in registers. P0 to P5 number the inputs.
#define WGMMA(N, COUNT, P0, P1, P2, P3, P4, P5)                                                                  \
    template <int TRANS_A, int TRANS_B> DEVICE void wgmma(float (&d)[COUNT], uint64_t a, uint64_t b) {             \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" NAMES_##COUNT "}, %" #P0       \
                     ", %" #P1 ", 1, 1, 1, %" #P2 ", %" #P3 ";"                                                  \
                     : ACC_##COUNT(0)                                                                           \
                     : "l"(a), "l"(b), "n"(TRANS_A), "n"(TRANS_B));                                                \
    }                                                                                                            \
    template <int TRANS_B> DEVICE void wgmma(float (&d)[COUNT], const uint32_t *a, uint64_t b) {                  \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" NAMES_##COUNT "}, {%" #P0      \
                     ", %" #P1 ", %" #P2 ", %" #P3 "}, %" #P4 ", 1, 1, 1, %" #P5 ";"                             \
                     : ACC_##COUNT(0)                                                                           \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(TRANS_B));                         \
    }

WGMMA(8, 4, 4, 5, 6, 7, 8, 9)
WGMMA(16, 8, 8, 9, 10, 11, 12, 13)
WGMMA(32, 16, 16, 17, 18, 19, 20, 21)
WGMMA(40, 20, 20, 21, 22, 23, 24, 25)
WGMMA(64, 32, 32, 33, 34, 35, 36, 37)
WGMMA(72, 36, 36, 37, 38, 39, 40, 41)
WGMMA(128, 64, 64, 65, 66, 67, 68, 69)
WGMMA(136, 68, 68, 69, 70, 71, 72, 73)
WGMMA(256, 128, 128, 129, 130, 131, 132, 133)
