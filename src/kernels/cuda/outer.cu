// The gradient of a layer's weights, output_gradientᵀ × input, and of its bias, the sum of output_gradient's rows.
#include "partials.cuh"
#include "product.cuh"

template <class T> struct Outer {
    Matrix<T> output_gradient;
    Input<T> input;
    Partials<T> partials;
    const uint32_t *classes;  // if given, their one-hot rows stand in for `output_gradient`
    int class_count, backwards;
};

template <class T, int ROWS> DEVICE void write_one_hot(Tile<T, ROWS> tile, int hot) {
    for (int plane = threadIdx.x / ROWS; plane < 16; plane += PRODUCT_THREADS / ROWS) {
        Eight values;
#pragma unroll
        for (int i = 0; i < 8; i++) values.at[i] = hot == plane * 8 + i;
        store_eight(tile.at(threadIdx.x % ROWS, plane), values);
    }
}

// Block (x, y, z) sums a 128 × WIDTH tile over every gridDim.z-th group of rows.
template <int WIDTH, class T> DEVICE void run_outer(const Outer<T> &outer) {
    using Stages = Ring<T, WIDTH>;
    constexpr int DEPTH = Stages::DEPTH;
    using Rows = Tile<T, DEPTH>;
    const int first_output = blockIdx.y * 128, first_plane = blockIdx.x * (WIDTH / 8), group = warpgroup();
    const unsigned steps = outer.input.matrix.rows / DEPTH;
    auto row_of = [&](unsigned step) { return (outer.backwards ? steps - 1 - step : step) * DEPTH; };
    auto class_of = [&](unsigned step) {
        int row = row_of(step) + threadIdx.x % DEPTH;
        return outer.classes && step < steps && row < outer.class_count ? int(outer.classes[row]) : -1;
    };

    Rows ones{Stages::end()};
    if (threadIdx.x < DEPTH) store_eight(ones.at(threadIdx.x, 0), Eight{{1, 1}});
    wait_for_previous_kernel();

    unsigned loaded = 0, used = 0, next = blockIdx.z;
    int next_class = class_of(next);
    auto load_next = [&] {
        if (next < steps) {
            Rows left{Stages::left(loaded)};
            if (outer.classes) write_one_hot(left, next_class - first_output);
            else load_tile<16, PRODUCT_THREADS>(left, outer.output_gradient, row_of(next), first_output / 8);
            load_tile<WIDTH / 8, PRODUCT_THREADS>(Rows{Stages::right(loaded)}, outer.input, row_of(next), first_plane);
        }
        loaded++, next += gridDim.z;
        next_class = class_of(next);
        commit_copies();
    };

#pragma unroll 1
    for (int stage = 1; stage < Stages::STAGES; stage++) load_next();
    Sums<WIDTH> weights;
    Sums<8> bias;
    weights.clear(), bias.clear();
#pragma unroll 1
    for (unsigned step = blockIdx.z; step < steps; step += gridDim.z, used++) {
        Stages::advance();
        auto gradient = Rows{Stages::left(used)}.from(0, group * 8).flipped();
        multiply<DEPTH>(weights, gradient, Rows{Stages::right(used)}.flipped());
        multiply<DEPTH>(bias, gradient, ones.flipped());
        load_next();
        wait_for_products(weights, bias);
    }
    outer.partials.store(blockIdx.z, first_output + group * 64, first_plane, weights);
    if (blockIdx.x == 0) outer.partials.store_bias(blockIdx.z, first_output + group * 64, bias);
}

#define OUTER(SUFFIX, T, WIDTH) \
    PRODUCT_KERNEL(WIDTH) outer_##WIDTH##_##SUFFIX(Outer<T> outer) { run_outer<WIDTH>(outer); }

OUTER(f32, float, 64)
OUTER(bf16, bf16, 64)
OUTER(bf16, bf16, 128)
OUTER(bf16, bf16, 256)
