// The main loop of input × weightsᵀ, for any start and finish of the sums.
#pragma once
#include "feed.cuh"

constexpr int PRODUCT_THREADS = 2 * GROUP;

// A ring of stages in shared memory, each with 128 bytes of the summed axis for a 128 × WIDTH result.
// `Tiling` in engine.rs makes the same choices.
template <class T, int WIDTH> struct Ring {
    static constexpr int DEPTH = 128 / sizeof(T);
    static constexpr int STAGES = WIDTH == 64 ? 4 : WIDTH == 128 ? 3 : HAS_WGMMA ? 4 : 2;
    // Weights that fit in this many stages are loaded only once.
    static constexpr int RIGHT_STAGES = HAS_WGMMA ? 4 : STAGES;

    DEVICE static T *left(unsigned stage) {
        return reinterpret_cast<T *>(dynamic_shared_memory()) + stage * 128 * DEPTH;
    }
    DEVICE static T *right(unsigned stage) { return left(STAGES) + stage * WIDTH * DEPTH; }
};

// Starts a step's PRODUCTS products, and refills the stage of the step before as soon as that is free.
template <int PRODUCTS, class Multiply, class Refill> DEVICE void overlap(Multiply multiply, Refill refill) {
    if constexpr (HAS_WGMMA) multiply(), wait_for_products<PRODUCTS>(), __syncthreads(), refill();
    else refill(), multiply();
}

#define PRODUCT_KERNEL(WIDTH) extern "C" __global__ __launch_bounds__(PRODUCT_THREADS, WIDTH == 256 ? 1 : 2) void

template <class T> struct Product {
    Input<T> input;
    Matrix<T> weights;  // a row for each output
    int output_planes;
    int backwards;  // starts with the last rows, which the previous kernel left in the L2 cache
};

// Where a thread's sums lie in the result.
struct Place {
    int row, plane;  // of its first pair
    int planes;      // that exist from there on
};

template <int WIDTH> DEVICE void start_from_bias(Sums<WIDTH> &sums, const float *bias, Place place) {
    if (!bias) return sums.clear();
    FOR_PAIRS(WIDTH / 8) sums.set(plane, half, load_pair(bias + (place.plane + plane) * 8 + own_channel()));
}

// Each block walks through tiles of 128 × WIDTH, and loads the next while it finishes this one.
template <int WIDTH, class T, class Epilogue>
DEVICE void run_product(const Product<T> &product, const Epilogue &epilogue) {
    using Stages = Ring<T, WIDTH>;
    constexpr int DEPTH = Stages::DEPTH, PLANES = DEPTH / 8, STAGES = Stages::STAGES;
    const unsigned across = (product.output_planes * 8 + WIDTH - 1) / WIDTH,
                   down = product.input.matrix.rows / BLOCK_ROWS;
    const int steps = (product.input.planes() + PLANES - 1) / PLANES, group = warpgroup();
    const bool weights_stay = steps <= Stages::RIGHT_STAGES && gridDim.x % across == 0;
    auto row_of = [&](unsigned tile) {
        return (product.backwards ? down - 1 - tile / across : tile / across) * BLOCK_ROWS;
    };
    auto input_at = [&](unsigned count) { return Tile<T, 128>{Stages::left(count % STAGES)}; };
    auto weights_at = [&](unsigned count, int step) {
        return Tile<T, WIDTH>{Stages::right(weights_stay ? step : count % STAGES)};
    };

    Feed<STAGES, PRODUCT_THREADS> feed;
    unsigned loaded = 0, used = 0, next_tile = blockIdx.x;
    int next_step = 0, next_row = row_of(next_tile), next_output = next_tile % across * WIDTH;
    bool has_shifted;
    auto look_ahead = [&] { has_shifted = ThreadCopies<PRODUCT_THREADS>::has_shifted<128>(product.input, next_row); };
    auto load_next = [&] {
        auto copies = feed.start(loaded);
        if (next_tile < across * down) {
            copy_input<PLANES>(copies, input_at(loaded), product.input, next_row, next_step * PLANES, has_shifted);
            if (!weights_stay || loaded < steps)
                copies.template tile<PLANES>(weights_at(loaded, next_step), product.weights, next_output,
                                             next_step * PLANES);
            if (++next_step == steps) {
                next_step = 0, next_tile += gridDim.x;
                next_row = row_of(next_tile), next_output = next_tile % across * WIDTH;
                look_ahead();
            }
        }
        loaded++;
        copies.commit();
    };

    wait_for_previous_kernel();
    look_ahead();
#pragma unroll 1
    for (int stage = 1; stage < STAGES; stage++) load_next();
    for (unsigned tile = blockIdx.x; tile < across * down; tile += gridDim.x) {
        int plane = tile % across * (WIDTH / 8);
        Place place{int(row_of(tile)) + group * 64 + own_row(), plane, product.output_planes - plane};
        Sums<WIDTH> sums;
        auto kept = epilogue.start(sums, place);
        int step = 0;
#pragma unroll 1
        do {  // With a path around this loop, ptxas would wait for each product in turn.
            feed.wait(used, product.input.shift);
            overlap<1>([&] { multiply<DEPTH>(sums, input_at(used).from(group * 64, 0), weights_at(used, step)); },
                       load_next);
            used++;
        } while (++step < steps);
        wait_for_products(sums);
        epilogue.finish(sums, place, kept);
    }
}
