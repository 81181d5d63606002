// What a speaker does around the network, for mels and samples that stay on the device.
#include "common.cuh"

// A block copies one frame from [items, mels, frames] to [items, per_item, mels], where each item's first and last
// frames repeat around it. A frame of zeros becomes the `floor`.
extern "C" __global__ __launch_bounds__(32) void gather_mels(const float *lent, const int *lengths, const float *floor, int mels, int frames,
                                                             int per_item, float *output) {
    wait_for_previous_kernel();
    const int item = blockIdx.x / per_item, time = min(max(int(blockIdx.x % per_item) - MARGIN, 0), lengths[item] - 2 * MARGIN - 1);
    const float *frame = lent + size_t(item) * mels * frames + max(time, 0);
    float most = 0;
    for (int band = threadIdx.x; band < mels; band += 32) most = fmaxf(most, fabsf(frame[size_t(band) * frames]));
    for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
    for (int band = threadIdx.x; band < mels; band += 32) output[size_t(blockIdx.x) * mels + band] = most > 0 ? frame[size_t(band) * frames] : floor[band];
}

// A block multiplies one silent frame's samples by `fades`, [hop], each as far as the frames around it sound.
struct SilentFrame {
    unsigned frame;
    float before, after;
};

extern "C" __global__ void fade_frames(const SilentFrame *silent, const float2 *fades, int hop, float *samples) {
    wait_for_previous_kernel();
    const SilentFrame own = silent[blockIdx.x];
    for (int i = threadIdx.x; i < hop; i += blockDim.x) samples[size_t(own.frame) * hop + i] *= fades[i].x * own.before + fades[i].y * own.after;
}
