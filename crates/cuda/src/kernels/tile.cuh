// Warpgroup MMAs on tiles in shared memory: wgmma on Hopper, mma.sync on other cards and for f32.
#pragma once
#include "matrix.cuh"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HAS_WGMMA 1
#include "ptx_wgmma.cuh"
#else
#define HAS_WGMMA 0
#endif

constexpr int WARPGROUP = 128;

// Broadcast from lane 0, so that the compiler keeps it, and values derived from it, in uniform registers.
DEVICE int warpgroup() { return __shfl_sync(~0u, int(threadIdx.x / WARPGROUP), 0); }

// [plane][ROWS][8] in shared memory. As an operand its channels are K, or its rows if TRANSPOSED.
template <class T, int ROWS, bool TRANSPOSED = false> struct Tile {
    static constexpr int PLANE_SIZE = ROWS * 8;
    T *data;

    DEVICE T *at(int row, int plane) const { return data + plane * PLANE_SIZE + row * 8; }
    DEVICE Tile from(int row, int plane) const { return {at(row, plane)}; }
    DEVICE Tile<T, ROWS, true> transposed() const { return {data}; }

    // `outer` is the index along M or N, and `inner` along K.
    DEVICE T *element(int outer, int inner) const {
        return TRANSPOSED ? at(inner, outer / 8) + outer % 8 : at(outer, inner / 8) + inner % 8;
    }
};

// A thread's accumulators of a 64 × N output: two rows 8 apart (`half` 0 and 1), and two channels of each plane.
template <int N> struct Accumulator {
    static constexpr int PLANES = N / 8;
    float values[N / 2];

    DEVICE float *pair(int plane, int half) { return values + 4 * plane + 2 * half; }
    DEVICE void set(int plane, int half, float2 value) {
        pair(plane, half)[0] = value.x, pair(plane, half)[1] = value.y;
    }

    template <int WIDTH> DEVICE Accumulator<WIDTH> &part(int first_plane) {
        return reinterpret_cast<Accumulator<WIDTH> &>(*pair(first_plane, 0));
    }

    DEVICE void clear() {
#pragma unroll
        for (int i = 0; i < N / 2; i++) values[i] = 0;
    }
};

DEVICE int thread_row() { return threadIdx.x % WARPGROUP / 32 * 16 + threadIdx.x % 32 / 4; }
DEVICE int thread_channel() { return threadIdx.x % 4 * 2; }

// The same elements in bf16: the layout of an A operand in registers.
template <int K> struct AFragment {
    uint32_t values[K / 4];

    DEVICE uint32_t &pair(int plane, int half) { return values[2 * plane + half]; }
};

// Loops over a thread's pairs. In a Matrix, pair (plane, half) is `plane * PLANE + half * HALF` from the first.
constexpr int HALF = 64;
#define FOR_PAIRS(PLANES)                                                 \
    _Pragma("unroll") for (int plane = 0; plane < (PLANES); plane++)      \
        _Pragma("unroll") for (int half = 0; half < 2; half++)

// Each thread calls this after writing a tile, before the barrier that precedes the MMAs on it.
DEVICE void fence_smem_writes() {
#if HAS_WGMMA
    fence_async_proxy();
#endif
}

#if HAS_WGMMA
// The wgmma matrix descriptor. Without swizzling, the leading offset steps 8 along K, and the stride 8 along M or N.
template <int ROWS, bool TRANSPOSED> DEVICE uint64_t descriptor(Tile<bf16, ROWS, TRANSPOSED> tile, int k) {
    constexpr uint32_t INNER = TRANSPOSED ? 8 : ROWS, OUTER = TRANSPOSED ? ROWS : 8;  // in units of 16 bytes
    uint32_t low = (shared_address(tile.data) & 0x3ffff) / 16 + (INNER << 16) + k / 8 * INNER;
    return uint64_t(OUTER) << 32 | low;
}

template <class Registers> DEVICE void fence_operands(Registers &registers) {
#pragma unroll
    for (auto &value : registers.values) fence_operand(value);
}
#else
template <int N, int ROWS, bool TRANSPOSED>
DEVICE void mma_k16(Accumulator<N> &acc, const uint32_t *a, Tile<bf16, ROWS, TRANSPOSED> b, int k) {
    int lane = threadIdx.x % 32, inner = k + lane / 8 % 2 * 8, outer = N > 8 ? lane / 16 * 8 : 0;
    const bf16 *row = b.element(outer, inner) + lane % 8 * 8;
#pragma unroll
    for (int plane = 0; plane < N / 8; plane += 2) {
        uint32_t fragment[4];
        ldmatrix<TRANSPOSED>(fragment, row + plane * (TRANSPOSED ? ROWS * 8 : 64));
        mma_bf16(acc.pair(plane, 0), a, fragment[0], fragment[1]);
        if constexpr (N > 8) mma_bf16(acc.pair(plane + 1, 0), a, fragment[2], fragment[3]);
    }
}
#endif

// Starts acc += a × b over K. Neither the accumulators nor the operands may be touched before `wait_mma`.
template <int K, int N, int A_ROWS, bool TRANS_A, int B_ROWS, bool TRANS_B>
DEVICE void mma(Accumulator<N> &acc, Tile<bf16, A_ROWS, TRANS_A> a, Tile<bf16, B_ROWS, TRANS_B> b) {
#if HAS_WGMMA
    fence_operands(acc);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < K; k += 16) wgmma<TRANS_A, TRANS_B>(acc.values, descriptor(a, k), descriptor(b, k));
    wgmma_commit();
#else
    int lane = threadIdx.x % 32, outer = threadIdx.x % WARPGROUP / 32 * 16 + lane / 8 % 2 * 8;
#pragma unroll 2
    for (int k = 0; k < K; k += 16) {
        uint32_t fragment[4];
        ldmatrix<TRANS_A>(fragment, a.element(outer, k + lane / 16 * 8) + lane % 8 * 8);
        mma_k16(acc, fragment, b, k);
    }
#endif
}

template <int K, int N, int B_ROWS, bool TRANS_B>
DEVICE void mma(Accumulator<N> &acc, AFragment<K> &a, Tile<bf16, B_ROWS, TRANS_B> b) {
#if HAS_WGMMA
    fence_operands(acc);
    fence_operands(a);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < K; k += 16) wgmma<TRANS_B>(acc.values, a.values + k / 4, descriptor(b, k));
    wgmma_commit();
#else
#pragma unroll
    for (int k = 0; k < K; k += 16) mma_k16(acc, a.values + k / 4, b, k);
#endif
}

DEVICE void split_tf32(float value, uint32_t &high, uint32_t &low) {
    high = __float_as_uint(value) & 0xffffe000u;
    low = __float_as_uint(value - __uint_as_float(high));
}

// f32 as 3xTF32. The tensor cores round towards zero, so the accumulation over K is done outside them.
template <int K, int N, int A_ROWS, bool TRANS_A, int B_ROWS, bool TRANS_B>
DEVICE void mma(Accumulator<N> &acc, Tile<float, A_ROWS, TRANS_A> a, Tile<float, B_ROWS, TRANS_B> b) {
    int row = thread_row(), column = threadIdx.x % 32 / 4;
#pragma unroll 1
    for (int k = threadIdx.x % 4; k < K; k += 8) {
        uint32_t a_high[4], a_low[4], b_high[2], b_low[2];
#pragma unroll
        for (int i = 0; i < 4; i++) split_tf32(*a.element(row + i % 2 * 8, k + i / 2 * 4), a_high[i], a_low[i]);
#pragma unroll
        for (int plane = 0; plane < N / 8; plane++) {
#pragma unroll
            for (int i = 0; i < 2; i++) split_tf32(*b.element(plane * 8 + column, k + i * 4), b_high[i], b_low[i]);
            float part[4] = {};
            mma_tf32(part, a_low, b_high[0], b_high[1]);
            mma_tf32(part, a_high, b_low[0], b_low[1]);
            mma_tf32(part, a_high, b_high[0], b_high[1]);
#pragma unroll
            for (int i = 0; i < 4; i++) acc.pair(plane, 0)[i] += part[i];
        }
    }
}

// Waits for all but the last PENDING calls of `mma`. Pass the accumulators that will be read next.
template <int PENDING = 0, class... Finished> DEVICE void wait_mma(Finished &...acc) {
#if HAS_WGMMA
    wgmma_wait<PENDING>();
    (fence_operands(acc), ...);
#endif
}
