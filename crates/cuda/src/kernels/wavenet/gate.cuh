// z = tanh(a) × sigmoid(b). In a layer's pre-activations and their gradient, planes of a and of b alternate, so that a
// thread holds both for each of its channels.
#pragma once
#include "tile.cuh"

struct Saved {};

template <class T> struct Gate {
    float filter, sigmoid;

    DEVICE Gate(float a, float b) {
        if constexpr (sizeof(T) == 2)
            filter = tanh_approximate(a), sigmoid = fmaf(tanh_approximate(0.5f * b), 0.5f, 0.5f);
        else filter = tanhf(a), sigmoid = 1 / (1 + expf(-b));
    }

    // From the saved z and sigmoid. A sigmoid that was rounded to zero gives a zero gradient.
    DEVICE Gate(Saved, float z, float sigmoid) : filter(__fdividef(z, fmaxf(sigmoid, 0x1p-24f))), sigmoid(sigmoid) {}

    DEVICE float z() const { return filter * sigmoid; }
    DEVICE float dz_da() const { return fmaf(-z(), filter, sigmoid); }
    DEVICE float dz_db() const { return fmaf(-z(), sigmoid, z()); }
};

// The gates of one of a thread's pairs of z.
template <class T> struct Gates {
    Gate<T> first, second;

    template <int N> DEVICE Gates(Accumulator<N> &preact, int plane, int half)
        : first(preact.pair(2 * plane, half)[0], preact.pair(2 * plane + 1, half)[0]),
          second(preact.pair(2 * plane, half)[1], preact.pair(2 * plane + 1, half)[1]) {}
    DEVICE Gates(float2 z, float2 sigmoids) : first(Saved(), z.x, sigmoids.x), second(Saved(), z.y, sigmoids.y) {}
};

// One layer's columns of the conditioner's output, row-major.
struct Edges {
    const float *values;
    int pitch;

    DEVICE const float *row(int edge) const { return values + size_t(edge) * pitch; }
};

// Initializes the accumulators by interpolating between two edges, for 64 rows from sample `offset` of their frame.
template <int N>
DEVICE void interpolate(Accumulator<N> &preact, const float *from, const float *to, int offset, int hop) {
    const float per_sample = __fdividef(1, hop), first_row = (offset + thread_row()) * per_sample;
    FOR_PAIRS(N / 8) {
        float part = first_row + 8 * half * per_sample;
        float2 start = load_pair(from + plane * 8 + thread_channel()),
               end = load_pair(to + plane * 8 + thread_channel());
        preact.set(plane, half,
                   make_float2(fmaf(part, end.x - start.x, start.x), fmaf(part, end.y - start.y, start.y)));
    }
}
