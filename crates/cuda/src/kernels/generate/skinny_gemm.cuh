// GEMMs with N = 8: a weight matrix times the vectors of 8 streams, which are the columns of one mma.
//
// A warp multiplies a tile of 16 rows at a time. Lane l gets rows 2 × (l / 4) and the next, for streams 2 × (l % 4) and
// the next. K goes in chunks of 64 bytes, of which lane l holds the 16-byte pack at 16 × (l % 4).
#pragma once
#include "activation.cuh"

constexpr int STREAMS = 8, WARPS = 8, THREADS = 32 * WARPS, TILE = 16;

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int warp() { return threadIdx.x / 32; }
DEVICE int first_row(int tile) { return tile * TILE + lane() / 4 * 2; }
DEVICE int first_stream() { return lane() % 4 * 2; }

// A lane's part of an output tile: two rows, for each of two streams.
struct __align__(16) Fragment {
    float2 of[2];
};

DEVICE float2 operator+(float2 a, float2 b) { return make_float2(a.x + b.x, a.y + b.y); }
DEVICE Fragment operator+(Fragment a, Fragment b) { return {{a.of[0] + b.of[0], a.of[1] + b.of[1]}}; }
DEVICE Fragment for_both_streams(float2 rows) { return {{rows, rows}}; }

DEVICE Fragment relu(Fragment x) {
    for (float2 &rows : x.of) rows = make_float2(fmaxf(rows.x, 0), fmaxf(rows.y, 0));
    return x;
}

DEVICE float2 load_rows(const float *vector, int tile) {
    return __ldg(reinterpret_cast<const float2 *>(vector + first_row(tile)));
}

// One vector for each stream, as [chunk][stream][64 bytes].
template <class T> struct Vectors {
    static constexpr int CHUNK = 64 / sizeof(T);
    uint4 *packs;

    DEVICE static int packs_of(int width) { return width / CHUNK * 32; }
    DEVICE Vectors after(int width) const { return {packs + packs_of(width)}; }

    DEVICE static int index(int stream, unsigned row) { return (row / CHUNK * STREAMS + stream) * CHUNK + row % CHUNK; }
    DEVICE T *at(int stream, unsigned row) const { return reinterpret_cast<T *>(packs) + index(stream, row); }

    DEVICE void store(int tile, Fragment values) const {
        for (int i = 0; i < 2; i++) {
            T *target = at(first_stream() + i, first_row(tile));
            if constexpr (sizeof(T) == 2)
                *reinterpret_cast<__nv_bfloat162 *>(target) = __float22bfloat162_rn(values.of[i]);
            else *reinterpret_cast<float2 *>(target) = values.of[i];
        }
    }

    // For a gated tile, where two rows gave one value.
    DEVICE void store_halved(int tile, float2 values) const {
        *at(first_stream(), first_row(tile) / 2) = T(values.x);
        *at(first_stream() + 1, first_row(tile) / 2) = T(values.y);
    }
};

// One mma, over half a chunk. f32 is emulated as 3xTF32.
template <class T> DEVICE void mma_step(float (&acc)[4], uint4 weights, uint32_t b0, uint32_t b1) {
    uint32_t a[4] = {weights.x, weights.y, weights.z, weights.w};
    if constexpr (sizeof(T) == 2) {
        mma_bf16(acc, a, b0, b1);
    } else {
        auto low = [](uint32_t x) { return __float_as_uint(__uint_as_float(x) - __uint_as_float(x & 0xffffe000)); };
        uint32_t a_low[4] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
        mma_tf32(acc, a_low, b0, b1);
        mma_tf32(acc, a, low(b0), low(b1));
        mma_tf32(acc, a, b0, b1);
    }
}

// The accumulators of one tile, in two independent chains to hide the mma latency.
template <class T> struct TileAccumulator {
    float even[4] = {}, odd[4] = {};

    // Not a default argument: nvcc 13.0 crashes on an array of those.
    DEVICE TileAccumulator() {}
    DEVICE TileAccumulator(Fragment start) : even{start.of[0].x, start.of[1].x, start.of[0].y, start.of[1].y} {}

    DEVICE void add(uint4 first_weights, uint4 second_weights, uint4 pack) {
        mma_step<T>(even, first_weights, pack.x, pack.y);
        mma_step<T>(odd, second_weights, pack.z, pack.w);
    }

    DEVICE Fragment total() const {
        return {{make_float2(even[0] + odd[0], even[2] + odd[2]), make_float2(even[1] + odd[1], even[3] + odd[3])}};
    }
};

// A bump allocator over dynamic shared memory. The launcher adds up the same sizes.
struct SharedMemory {
    uint4 *next = reinterpret_cast<uint4 *>(dynamic_shared_memory());

    template <class Value> DEVICE Value *take(int count) {
        auto *start = reinterpret_cast<Value *>(next);
        next += count * sizeof(Value) / sizeof(uint4);
        return start;
    }

    template <class T> DEVICE Vectors<T> vectors(int width) { return {take<uint4>(Vectors<T>::packs_of(width))}; }
};

DEVICE void copy_packs(uint4 *target, const uint4 *source, int count, int first = 0) {
    for (int i = first + threadIdx.x; i < count; i += THREADS) target[i] = source[i];
}
