// What all of the spectral model's kernels share. Their T, the type of the network's activations, is bf16 or float.
#pragma once
#include "matrix.cuh"
#include "ptx_approximate.cuh"
#include "spectral_constants.cuh"

// A frame has up to so many slices of eight bands.
constexpr int MOST_SLICES = 6;

template <class T> DEVICE void store_pair(T *at, float2 pair) { store_pair(at, pair.x, pair.y); }

// Declares a kernel in both precisions, around the device function `NAME(const ARGUMENTS<T> &)`.
#define BOTH_PRECISIONS(KERNEL, NAME, ARGUMENTS)                               \
    KERNEL NAME##_f32(const __grid_constant__ ARGUMENTS<float> a) { NAME(a); } \
    KERNEL NAME##_bf16(const __grid_constant__ ARGUMENTS<bf16> a) { NAME(a); }
