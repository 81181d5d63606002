// Stands in for crates/cuda/src/kernels/ptx_approximate.cuh, which says what each function does.
#pragma once
#include "ptx.cuh"

DEVICE float flush_subnormal(float x) { return fabsf(x) < FLT_MIN ? 0 : x; }
DEVICE float reciprocal_approximate(float x) { return flush_subnormal(1 / flush_subnormal(x)); }
DEVICE float sqrt_approximate(float x) { return sqrtf(flush_subnormal(x)); }
DEVICE float rsqrt_approximate(float x) { return 1 / sqrt_approximate(x); }
DEVICE float log2_approximate(float x) { return log2f(flush_subnormal(x)); }
