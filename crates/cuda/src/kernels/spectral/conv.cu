// Each block's depthwise filter over 5 frames and 3 bands. A thread slides along a strip of bands with two channels.
#include "common.cuh"

constexpr int STRIP = 10, TAPS = FILTER_TAPS;
// A block has 32 channels of this many frames.
constexpr int BLOCK_FRAMES = 16, THREADS = 16 * BLOCK_FRAMES;
#define CONV_KERNEL extern "C" __global__ __launch_bounds__(THREADS, 2) void

// Declares NAME for any shape, and for the usual bands, the usual width in bf16, and both. As branches of one kernel,
// they would spill registers.
static_assert(BANDS % STRIP == 0);
#define EACH_SHAPE(NAME)                                                                           \
    template <class T> DEVICE void NAME##_usual(const Conv<T> &a) { NAME<BANDS>(a); }              \
    BOTH_PRECISIONS(CONV_KERNEL, NAME, Conv)                                                       \
    BOTH_PRECISIONS(CONV_KERNEL, NAME##_usual, Conv)                                               \
    CONV_KERNEL NAME##_96_bf16(const __grid_constant__ Conv<bf16> a) { NAME<0, 96>(a); }           \
    CONV_KERNEL NAME##_usual_96_bf16(const __grid_constant__ Conv<bf16> a) { NAME<BANDS, 96>(a); }

// Tokens are [count, bands, width].
template <class T> struct Conv {
    const T *weights;  // [TAPS, width]
    const T *source;
    T *target;
    // For the backward: the forward's source, and [gridDim.x, TAPS, width] for the parts of the weights' gradient.
    const T *input;
    float *partials;
    int per_item, count, bands, width;
    int first;  // in a stream, the frames that lie before these
    int back;   // how many of the filter's frames lie before the token's
};

// Only the load is conditional. With the unpacking too, each row would get a branch, and wait for the row before.
DEVICE float2 load_pair_if(bool exists, const bf16 *pair) { return unpack(exists ? *reinterpret_cast<const uint32_t *>(pair) : 0); }
DEVICE float2 load_pair_if(bool exists, const float *pair) { return exists ? load_pair(pair) : float2{}; }

DEVICE void add_product(float2 &sum, float2 a, float2 b) { sum.x += a.x * b.x, sum.y += a.y * b.y; }

// The backward is the same filter, flipped, over the output's gradient. Its window times the input gives the weights' gradient.
// A FIXED shape makes each offset a part of its load, which saves a third of the instructions.
template <bool BACKWARD, int FIXED_BANDS, int FIXED_WIDTH, class T> DEVICE void filter(const Conv<T> &conv, float2 (&of_weights)[TAPS]) {
    const int bands = FIXED_BANDS ? FIXED_BANDS : conv.bands, width = FIXED_WIDTH ? FIXED_WIDTH : conv.width;
    const int channel = 32 * blockIdx.y + threadIdx.x % 16 * 2;
    const int strips = (bands + STRIP - 1) / STRIP, pieces = (conv.count + BLOCK_FRAMES - 1) / BLOCK_FRAMES * strips;
    const int back = BACKWARD ? FILTER_FRAMES - 1 - conv.back : conv.back;
    wait_for_previous_kernel();
    float2 weights[TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) weights[tap] = load_pair(conv.weights + (BACKWARD ? TAPS - 1 - tap : tap) * width + channel);
#pragma unroll 1
    for (int piece = blockIdx.x; piece < pieces; piece += gridDim.x) {
        const int frame = piece / strips * BLOCK_FRAMES + threadIdx.x / 16, first_band = piece % strips * STRIP;
        if (frame >= conv.count) break;
        const int time = (conv.first + frame) % conv.per_item;
        const size_t first = (size_t(frame) * bands + first_band) * width + channel;
        const T *source = conv.source + first - back * bands * width;
        auto has_band = [&](int band) { return (FIXED_BANDS && unsigned(band) < STRIP) | (unsigned(first_band + band) < bands); };
        float2 sums[STRIP] = {}, inputs[STRIP];
#pragma unroll
        for (int band = 0; band < STRIP && BACKWARD; band++) inputs[band] = load_pair_if(has_band(band), conv.input + first + band * width);
#pragma unroll
        for (int row = 0; row < 5; row++) {
            const bool has_row = unsigned(time + row - back) < conv.per_item;
            float2 window[STRIP + 2];
#pragma unroll
            for (int band = -1; band <= STRIP; band++)
                window[band + 1] = load_pair_if(has_row & has_band(band), source + row * bands * width + band * width);
#pragma unroll
            for (int i = 0; i < 3 * STRIP; i++) {
                const int band = i / 3, tap = 3 * row + i % 3;
                add_product(sums[band], window[band + i % 3], weights[tap]);
                if (BACKWARD) add_product(of_weights[TAPS - 1 - tap], window[band + i % 3], inputs[band]);
            }
        }
#pragma unroll
        for (int band = 0; band < STRIP; band++)
            if (has_band(band)) store_pair(conv.target + first + band * width, sums[band]);
    }
}

template <int FIXED_BANDS = 0, int FIXED_WIDTH = 0, class T> DEVICE void conv(const Conv<T> &conv) {
    float2 unused[TAPS];
    filter<false, FIXED_BANDS, FIXED_WIDTH>(conv, unused);
}
EACH_SHAPE(conv)

template <int FIXED_BANDS = 0, int FIXED_WIDTH = 0, class T> DEVICE void conv_backward(const Conv<T> &conv) {
    __shared__ float2 of_frames[BLOCK_FRAMES][TAPS * 16];
    float2 of_weights[TAPS] = {};
    filter<true, FIXED_BANDS, FIXED_WIDTH>(conv, of_weights);
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) of_frames[threadIdx.x / 16][tap * 16 + threadIdx.x % 16] = of_weights[tap];
    __syncthreads();
    if (threadIdx.x >= TAPS * 16) return;
    float2 sum = {};
#pragma unroll
    for (int frame = 0; frame < BLOCK_FRAMES; frame++) add_product(sum, of_frames[frame][threadIdx.x], {1, 1});
    store_pair(conv.partials + (blockIdx.x * TAPS + threadIdx.x / 16) * conv.width + 32 * blockIdx.y + threadIdx.x % 16 * 2, sum);
}
EACH_SHAPE(conv_backward)
