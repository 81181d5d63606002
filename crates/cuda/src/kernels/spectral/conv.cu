// Each block's depthwise filter over 5 frames and 3 bands. A thread slides along a strip of bands with two channels.
#include "common.cuh"

constexpr int STRIP = 10, TAPS = FILTER_TAPS;
// A block has 32 channels of this many frames.
constexpr int BLOCK_FRAMES = 16, THREADS = 16 * BLOCK_FRAMES;
#define CONV_KERNEL extern "C" __global__ __launch_bounds__(THREADS, 2) void

// Tokens are [count, BANDS, width].
template <class T> struct Conv {
    const T *weights;  // [TAPS, width]
    const T *source;
    T *target;
    // For the backward: the forward's source, and [gridDim.x, TAPS, width] for the parts of the weights' gradient.
    const T *input;
    float *partials;
    int per_item, count, width;
};

DEVICE void add_product(float2 &sum, float2 a, float2 b) { sum.x += a.x * b.x, sum.y += a.y * b.y; }

// The backward is the same filter, flipped, over the output's gradient. Its window times the input gives the weights' gradient.
template <bool BACKWARD, class T> DEVICE void filter(const Conv<T> &conv, const int width, float2 (&of_weights)[TAPS]) {
    const int channel = 32 * blockIdx.y + threadIdx.x % 16 * 2;
    const int pieces = (conv.count + BLOCK_FRAMES - 1) / BLOCK_FRAMES * (BANDS / STRIP);
    wait_for_previous_kernel();
    float2 weights[TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) weights[tap] = load_pair(conv.weights + (BACKWARD ? TAPS - 1 - tap : tap) * width + channel);
#pragma unroll 1
    for (int piece = blockIdx.x; piece < pieces; piece += gridDim.x) {
        const int frame = piece / (BANDS / STRIP) * BLOCK_FRAMES + threadIdx.x / 16, first_band = piece % (BANDS / STRIP) * STRIP;
        if (frame >= conv.count) break;
        const int time = frame % conv.per_item;
        const size_t first = (size_t(frame) * BANDS + first_band) * width + channel;
        const T *source = conv.source + first;
        float2 sums[STRIP] = {}, inputs[STRIP];
#pragma unroll
        for (int band = 0; band < STRIP && BACKWARD; band++) inputs[band] = load_pair(conv.input + first + band * width);
#pragma unroll
        for (int row = 0; row < 5; row++) {
            const bool has_row = unsigned(time + row - 2) < conv.per_item;
            float2 window[STRIP + 2] = {};
#pragma unroll
            for (int band = -1; band <= STRIP; band++) {
                const bool has_band = band < 0 ? first_band > 0 : band < STRIP || first_band + STRIP < BANDS;
                if (has_row && has_band) window[band + 1] = load_pair(source + ((row - 2) * BANDS + band) * width);
            }
#pragma unroll
            for (int i = 0; i < 3 * STRIP; i++) {
                const int band = i / 3, tap = 3 * row + i % 3;
                add_product(sums[band], window[band + i % 3], weights[tap]);
                if (BACKWARD) add_product(of_weights[TAPS - 1 - tap], window[band + i % 3], inputs[band]);
            }
        }
#pragma unroll
        for (int band = 0; band < STRIP; band++) store_pair(conv.target + first + band * width, sums[band]);
    }
}

// A constant width makes each offset a part of its load, which saves a third of the instructions.
template <bool BACKWARD, class T> DEVICE void filter(const Conv<T> &conv, float2 (&of_weights)[TAPS]) {
    if (sizeof(T) == 2 && conv.width == 96) filter<BACKWARD>(conv, 96, of_weights);
    else filter<BACKWARD>(conv, conv.width, of_weights);
}

template <class T> DEVICE void conv(const Conv<T> &conv) {
    float2 unused[TAPS];
    filter<false>(conv, unused);
}
BOTH_PRECISIONS(CONV_KERNEL, conv, Conv)

template <class T> DEVICE void conv_backward(const Conv<T> &conv) {
    __shared__ float2 of_frames[BLOCK_FRAMES][TAPS * 16];
    float2 of_weights[TAPS] = {};
    filter<true>(conv, of_weights);
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) of_frames[threadIdx.x / 16][tap * 16 + threadIdx.x % 16] = of_weights[tap];
    __syncthreads();
    if (threadIdx.x >= TAPS * 16) return;
    float2 sum = {};
#pragma unroll
    for (int frame = 0; frame < BLOCK_FRAMES; frame++) add_product(sum, of_frames[frame][threadIdx.x], {1, 1});
    store_pair(conv.partials + (blockIdx.x * TAPS + threadIdx.x / 16) * conv.width + 32 * blockIdx.y + threadIdx.x % 16 * 2, sum);
}
BOTH_PRECISIONS(CONV_KERNEL, conv_backward, Conv)
