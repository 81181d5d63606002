// Stands in for src/kernels/cuda/recurrence/ptx_relaxed.cuh, which says what each function does.
#pragma once
#include "ptx.cuh"

DEVICE uint32_t load_relaxed(const uint32_t *source) { return *static_cast<const volatile uint32_t *>(source); }
DEVICE void store_relaxed(uint32_t *target, uint32_t word) { *target = word; }
DEVICE void prefetch_to_l2(const void *address) { *static_cast<const volatile char *>(address); }
DEVICE void keep_waiting(unsigned &) { emulator::pause(); }
