// Relaxed GPU-scope loads and stores, for memory that other blocks use at the same time. They order nothing else.
#pragma once
#include "ptx.cuh"

DEVICE uint32_t load_relaxed(const uint32_t *source) {
    uint32_t word;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(source) : "memory");
    return word;
}

DEVICE void store_relaxed(uint32_t *target, uint32_t word) {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(target), "r"(word) : "memory");
}

// Atomic per word, not as a whole.
DEVICE void load_relaxed(uint32_t *words, const uint4 *source) {
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(source)
                 : "memory");
}

DEVICE void store_relaxed(uint4 *target, uint4 words) {
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(words.x), "r"(words.y),
                 "r"(words.z), "r"(words.w)
                 : "memory");
}

DEVICE void prefetch_to_l2(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Bounds a spin on global memory. Call it after each failed poll.
DEVICE void count_poll(unsigned &polls) {
    if (++polls == MAX_POLLS) __trap();
}
