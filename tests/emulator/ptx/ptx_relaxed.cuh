// Stands in for crates/cuda/src/kernels/ptx_relaxed.cuh, which says what each function does.
#pragma once
#include "ptx.cuh"

DEVICE uint32_t load_relaxed(const uint32_t *source) { return *static_cast<const volatile uint32_t *>(source); }
DEVICE void store_relaxed(uint32_t *target, uint32_t word) { *target = word; }
DEVICE void load_relaxed(uint32_t *words, const uint4 *source) { memcpy(words, &source->x, 16); }
DEVICE void store_relaxed(uint4 *target, uint4 words) { *target = words; }
DEVICE void prefetch_to_l2(const void *address) { *static_cast<const volatile char *>(address); }
DEVICE void count_poll(unsigned &) { emulator::pause(); }
