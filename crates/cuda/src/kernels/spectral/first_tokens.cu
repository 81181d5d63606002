// The tokens with which every frame starts: a weight for each band, plus a map of what the recipe shows of that band.
#include "common.cuh"

template <class T> struct FirstTokens {
    T *tokens;            // one frame, or the gradient of all
    const float *traits;  // [bands, TRAITS], or null without the pitch source
    // The weights or their gradients: [bands, width] and [width, TRAITS].
    float *own, *map;
    float *sums;  // [bands, width], of the gradient over the frames
    unsigned frames, bands, width, padded;
};

template <class T> DEVICE void first_tokens(const FirstTokens<T> &p) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, band = i / p.padded, channel = i % p.padded;
    wait_for_previous_kernel();
    if (band >= p.bands) return;
    float sum = 0;
    if (channel < p.width) {
        sum = p.own[band * p.width + channel];
        for (int trait = 0; trait < TRAITS && p.traits; trait++) sum += p.traits[band * TRAITS + trait] * p.map[channel * TRAITS + trait];
    }
    p.tokens[i] = T(sum);
}
BOTH_PRECISIONS(extern "C" __global__ void, first_tokens, FirstTokens)

// Writes `sums`, and adds them to `own`. Block (x, y) has 32 channels of band y, and 1,024 threads.
template <class T> DEVICE void add_frames(const FirstTokens<T> &p) {
    __shared__ float of_warps[32][32];
    const unsigned channel = 32 * blockIdx.x + threadIdx.x % 32, warp = threadIdx.x / 32;
    wait_for_previous_kernel();
    float sum = 0;
#pragma unroll 8
    for (size_t frame = warp; frame < p.frames; frame += 32) sum += float(p.tokens[(frame * p.bands + blockIdx.y) * p.padded + channel]);
    of_warps[warp][threadIdx.x % 32] = sum;
    __syncthreads();
    if (warp || channel >= p.width) return;
    for (int other = 1; other < 32; other++) sum += of_warps[other][threadIdx.x];
    p.own[blockIdx.y * p.width + channel] += sum;
    p.sums[blockIdx.y * p.width + channel] = sum;
}
BOTH_PRECISIONS(extern "C" __global__ __launch_bounds__(1024) void, add_frames, FirstTokens)

// From `sums`, adds to `map`.
template <class T> DEVICE void add_traits(const FirstTokens<T> &p) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, channel = i / TRAITS;
    wait_for_previous_kernel();
    if (channel >= p.width) return;
    float sum = 0;
#pragma unroll 8
    for (unsigned band = 0; band < p.bands; band++) sum += p.sums[band * p.width + channel] * p.traits[band * TRAITS + i % TRAITS];
    p.map[i] += sum;
}
BOTH_PRECISIONS(extern "C" __global__ void, add_traits, FirstTokens)
