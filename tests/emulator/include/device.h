// The built-in names of CUDA C++, for a host compiler. `__global__` is left for the compile script to find.
#pragma once
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "emulator.h"

#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// The scheduler gives each block its own copy of the library's thread-local variables.
#define __shared__ static __thread
extern "C" {
__thread char static_shared_anchor;
}

namespace emulator {

template <class... Parameter, size_t... I> void call(void (*kernel)(Parameter...), void **arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Parameter *>(arguments[I])...);
}

template <class... Parameter> void call(void (*kernel)(Parameter...), void **arguments) {
    call(kernel, arguments, std::index_sequence_for<Parameter...>());
}

inline int lane() { return (threadIdx.x + blockDim.x * threadIdx.y) % 32; }

template <class T> T shuffle_any(unsigned mask, T value, int source) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = shuffle(mask, bits, source);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T, class Combine> T reduce(unsigned mask, T value, Combine combine) {
    for (int offset = 16; offset; offset /= 2) {
        T other = shuffle_any(mask, value, lane() ^ offset);
        if (mask >> (lane() ^ offset) & 1) value = combine(value, other);
    }
    return value;
}

} // namespace emulator

#define VECTORS(name, T)                                                                                                       \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                                                         \
    struct alignas(4 * sizeof(T) < 16 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                                         \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                                                 \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(double, double)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(ushort, unsigned short)
#undef VECTORS

template <class A, class B> constexpr std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> constexpr std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }

inline void __syncthreads() { emulator::meet_block(0, 0); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::meet_warp(mask, nullptr, nullptr); }
inline void __threadfence() {}
inline void __trap() { emulator::fail("trap"); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return emulator::shuffle_any(mask, value, emulator::lane() / width * width + (source & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flipped, int = 32) {
    return emulator::shuffle_any(mask, value, emulator::lane() ^ flipped);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int by, int width = 32) {
    return emulator::shuffle_any(mask, value, emulator::lane() - (emulator::lane() % width >= by ? by : 0));
}
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
template <class T> T __reduce_max_sync(unsigned mask, T x) { return emulator::reduce(mask, x, max<T, T>); }

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float atomicAdd(float *at, float value) { return std::exchange(*at, *at + value); }
inline unsigned atomicInc(unsigned *at, unsigned last) { return std::exchange(*at, *at >= last ? 0 : *at + 1); }

template <class T> T __ldg(const T *at) { return *at; }
template <class T> T __ldcs(const T *at) { return *at; }
template <class T> void __stcs(T *at, T value) { *at = value; }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// The C library declares some of these names itself.
#define __logf logf
inline float __fdividef(float a, float b) { return a / b; }
// The volatile result keeps these from being fused, as on a GPU.
inline float __fmul_rn(float a, float b) { volatile float x = a * b; return x; }
inline double __dmul_rn(double a, double b) { volatile double x = a * b; return x; }
#define cospi(x) cos(M_PI * (x))
inline void sincospi(double x, double *sine, double *cosine) { *sine = sin(M_PI * x), *cosine = cospi(x); }
