// The main loop of input × weightsᵀ, for any start and finish of the sums.
#pragma once
#include "tile.cuh"

constexpr int PRODUCT_THREADS = 2 * GROUP;

// A ring of stages in shared memory, each with 128 bytes of the summed axis for a 128 × WIDTH result.
// `Engine::tiling` makes the same choices.
template <class T, int WIDTH> struct Ring {
    static constexpr int DEPTH = 128 / sizeof(T);
    static constexpr int STAGES = WIDTH == 64 ? 4 : WIDTH == 128 ? 3 : HAS_WGMMA ? 4 : 2;

    DEVICE static T *left(unsigned step) { return reinterpret_cast<T *>(dynamic_shared_memory()) + step % STAGES * (128 + WIDTH) * DEPTH; }
    DEVICE static T *right(unsigned step) { return left(step) + 128 * DEPTH; }
    DEVICE static T *end() { return left(0) + STAGES * (128 + WIDTH) * DEPTH; }

    // After this the oldest stage is whole, and the one before it is free.
    DEVICE static void advance() {
        wait_for_copies<STAGES - 2>();
        publish_tiles();
        __syncthreads();
    }
};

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
    int tile;        // counted in row-major order
};

template <int WIDTH> DEVICE void start_from_bias(Sums<WIDTH> &sums, const float *bias, Place place) {
    if (!bias) return sums.clear();
    FOR_PAIRS(WIDTH / 8) sums.set(plane, half, load_pair(bias + (place.plane + plane) * 8 + own_channel()));
}

// Each block walks through tiles of 128 × WIDTH, and loads the next while it finishes this one.
template <int WIDTH, class T, class Epilogue> DEVICE void run_product(const Product<T> &product, const Epilogue &epilogue) {
    using Stages = Ring<T, WIDTH>;
    constexpr int DEPTH = Stages::DEPTH, PLANES = DEPTH / 8;
    const unsigned across = (product.output_planes * 8 + WIDTH - 1) / WIDTH, down = product.input.matrix.rows / BLOCK_ROWS;
    const int steps = (product.input.planes() + PLANES - 1) / PLANES, group = warpgroup();
    const bool weights_stay = Stages::STAGES % steps == 0 && gridDim.x % across == 0;
    auto block_of = [&](unsigned tile) { return product.backwards ? down - 1 - tile / across : tile / across; };

    unsigned loaded = 0, used = 0, next_tile = blockIdx.x;
    int next_step = 0, next_row = block_of(next_tile) * BLOCK_ROWS, next_output = next_tile % across * WIDTH;
    auto load_next = [&] {
        if (next_tile < across * down) {
            load_tile<PLANES, PRODUCT_THREADS>(Tile<T, 128>{Stages::left(loaded)}, product.input, next_row, next_step * PLANES);
            if (!weights_stay || loaded < Stages::STAGES)
                load_tile<PLANES, PRODUCT_THREADS>(Tile<T, WIDTH>{Stages::right(loaded)}, product.weights, next_output, next_step * PLANES);
            if (++next_step == steps) {
                next_step = 0, next_tile += gridDim.x;
                next_row = block_of(next_tile) * BLOCK_ROWS, next_output = next_tile % across * WIDTH;
            }
        }
        loaded++;
        commit_copies();
    };

    wait_for_previous_kernel();
#pragma unroll 1
    for (int stage = 1; stage < Stages::STAGES; stage++) load_next();
    for (unsigned tile = blockIdx.x; tile < across * down; tile += gridDim.x) {
        int block = block_of(tile), plane = tile % across * (WIDTH / 8);
        Place place{block * BLOCK_ROWS + group * 64 + own_row(), plane, product.output_planes - plane, int(block * across + tile % across)};
        Sums<WIDTH> sums;
        auto kept = epilogue.start(sums, place);
#pragma unroll 1
        for (int step = 0; step < steps; step++, used++) {
            Stages::advance();
            multiply<DEPTH>(sums, Tile<T, 128>{Stages::left(used)}.from(group * 64, 0), Tile<T, WIDTH>{Stages::right(used)});
            load_next();
            wait_for_products(sums);
        }
        epilogue.finish(sums, place, kept);
    }
}
