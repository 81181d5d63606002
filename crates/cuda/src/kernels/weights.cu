// Packs the flat f32 weights for the kernels, and reduces split-K gradients into the flat gradient. A map gives each
// element's flat index, or PADDING.
#include "matrix.cuh"

constexpr uint32_t PADDING = ~0u;

struct alignas(16) Indices {
    uint32_t at[8];
};

// The first `packs` threads each write 8 matrix elements. The rest each write one bias, the sum of up to two values.
template <class T>
DEVICE void pack_weights(const float *flat, T *matrices, const Indices *matrix_map, unsigned packs, float *biases,
                         const uint2 *bias_map, unsigned bias_count) {
    wait_for_previous_kernel();
    auto read = [&](uint32_t index) { return index == PADDING ? 0.0f : flat[index]; };
    unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread < packs) {
        Indices indices = matrix_map[thread];
        Float8 values;
#pragma unroll
        for (int i = 0; i < 8; i++) values.at[i] = read(indices.at[i]);
        store_float8(matrices + size_t(thread) * 8, values);
    } else if (thread - packs < bias_count) {
        uint2 indices = bias_map[thread - packs];
        biases[thread - packs] = read(indices.x) + read(indices.y);
    }
}

// One block's work: up to 64 consecutive packs (of 8 elements) of one gradient.
struct Strip {
    uint32_t first_partial, first_index, packs, stride, splits;  // all but `splits` count packs
};

// Four lanes divide the splits of each pack. Without launch bounds, ptxas would break up the batches of loads.
template <class T>
DEVICE void reduce_gradients(float *flat, const T *partials, const Indices *map, const Strip *strips) {
    wait_for_previous_kernel();
    Strip strip = strips[blockIdx.x];
    unsigned pack_index = threadIdx.x / 32 * 8 + threadIdx.x % 8, share = threadIdx.x % 32 / 8;
    unsigned splits = pack_index < strip.packs ? strip.splits : 0;
    uint2 indices = splits ? reinterpret_cast<const uint2 *>(map + strip.first_index + pack_index)[share]
                           : make_uint2(PADDING, PADDING);
    Float8 sums{};
    // Loads are batched so that many are in flight. Those past the end repeat the last split, with weight zero.
    constexpr int BATCH = 16 / sizeof(T);
    for (unsigned first = share; first < splits; first += 4 * BATCH) {
        Float8 values[BATCH];
#pragma unroll
        for (int j = 0; j < BATCH; j++)
            values[j] = load_float8(
                partials +
                (strip.first_partial + size_t(min(first + 4 * j, splits - 1)) * strip.stride + pack_index) * 8);
#pragma unroll
        for (int j = 0; j < BATCH; j++) {
#pragma unroll
            for (int i = 0; i < 8; i++) sums.at[i] = fmaf(values[j].at[i], first + 4 * j < splits, sums.at[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        for (int lanes = 8; lanes < 32; lanes *= 2) sums.at[i] += __shfl_xor_sync(~0u, sums.at[i], lanes);
    }
    float first = 0, second = 0;
#pragma unroll
    for (unsigned i = 0; i < 4; i++)
        if (i == share) first = sums.at[2 * i], second = sums.at[2 * i + 1];
    // No other thread has these indices, so this is deterministic. Unlike +=, it does not wait for a load.
    if (indices.x != PADDING) atomicAdd(flat + indices.x, first);
    if (indices.y != PADDING) atomicAdd(flat + indices.y, second);
}

#define WEIGHTS(SUFFIX, T)                                                                                      \
    extern "C" __global__ void pack_weights_##SUFFIX(const float *flat, T *matrices, const Indices *matrix_map, \
                                                     unsigned packs, float *biases, const uint2 *bias_map,      \
                                                     unsigned bias_count) {                                     \
        pack_weights(flat, matrices, matrix_map, packs, biases, bias_map, bias_count);                          \
    }                                                                                                           \
    extern "C" __global__ __launch_bounds__(256, 4) void reduce_gradients_##SUFFIX(                              \
        float *flat, const T *partials, const Indices *map, const Strip *strips) {                              \
        reduce_gradients(flat, partials, map, strips);                                                          \
    }
FOR_EACH_PRECISION(WEIGHTS)
