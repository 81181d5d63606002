// The mainloop of the GEMM input × weightsᵀ. An epilogue's `init` sets the accumulators, and its `store` writes them.
#pragma once
#include "copy_pipeline.cuh"

constexpr int GEMM_THREADS = 2 * WARPGROUP;

// The shared-memory stages of a 128 × WIDTH tile, each 128 bytes deep in K. Must match `Tiling` in context.rs.
template <class T, int WIDTH> struct GemmStages {
    static constexpr int DEPTH = 128 / sizeof(T);
    static constexpr int STAGES = WIDTH == 64 ? 4 : WIDTH == 128 ? 3 : HAS_WGMMA ? 4 : 2;
    // Weights that fit in this many stages stay resident, and are loaded once per block.
    static constexpr int B_STAGES = HAS_WGMMA ? 4 : STAGES;

    DEVICE static T *a(unsigned stage) {
        return reinterpret_cast<T *>(dynamic_shared_memory()) + stage * 128 * DEPTH;
    }
    DEVICE static T *b(unsigned stage) { return a(STAGES) + stage * WIDTH * DEPTH; }
};

// Issues one K step's MMAS mma groups, and refills the previous step's stage as soon as it is free.
template <int MMAS, class Multiply, class Refill> DEVICE void overlap(Multiply mma, Refill refill) {
    if constexpr (HAS_WGMMA) mma(), wait_mma<MMAS>(), __syncthreads(), refill();
    else refill(), mma();
}

#define GEMM_KERNEL(WIDTH) extern "C" __global__ __launch_bounds__(GEMM_THREADS, WIDTH == 256 ? 1 : 2) void

template <class T> struct Gemm {
    Input<T> input;
    Matrix<T> weights;  // a row for each output
    int output_planes;
    int reversed;  // visit the last rows first, which the previous kernel left in the L2 cache
};

// Where a thread's accumulators lie in the output.
struct TileCoord {
    int row, plane;  // of its first pair
    int planes;      // output planes from `plane` to the last
};

template <int WIDTH> DEVICE void init_from_bias(Accumulator<WIDTH> &acc, const float *bias, TileCoord coord) {
    if (!bias) return acc.clear();
    FOR_PAIRS(WIDTH / 8) acc.set(plane, half, load_pair(bias + (coord.plane + plane) * 8 + thread_channel()));
}

// Persistent kernel: each block loops over 128 × WIDTH tiles, and prefetches the next during this one's epilogue.
template <int WIDTH, class T, class Epilogue>
DEVICE void gemm_mainloop(const Gemm<T> &gemm, const Epilogue &epilogue) {
    using Stages = GemmStages<T, WIDTH>;
    constexpr int DEPTH = Stages::DEPTH, PLANES = DEPTH / 8, STAGES = Stages::STAGES;
    const unsigned across = (gemm.output_planes * 8 + WIDTH - 1) / WIDTH, down = gemm.input.matrix.rows / BLOCK_ROWS;
    const int steps = (gemm.input.planes() + PLANES - 1) / PLANES, group = warpgroup();
    const bool weights_resident = steps <= Stages::B_STAGES && gridDim.x % across == 0;
    auto row_of = [&](unsigned tile) {
        return (gemm.reversed ? down - 1 - tile / across : tile / across) * BLOCK_ROWS;
    };
    auto input_at = [&](unsigned count) { return Tile<T, 128>{Stages::a(count % STAGES)}; };
    auto weights_at = [&](unsigned count, int step) {
        return Tile<T, WIDTH>{Stages::b(weights_resident ? step : count % STAGES)};
    };

    CopyPipeline<STAGES, GEMM_THREADS> pipeline;
    unsigned loaded = 0, used = 0, next_tile = blockIdx.x;
    int next_step = 0, next_row = row_of(next_tile), next_output = next_tile % across * WIDTH;
    bool has_shifted;
    auto look_ahead = [&] { has_shifted = CpAsyncCopies<GEMM_THREADS>::has_shifted<128>(gemm.input, next_row); };
    auto load_next = [&] {
        auto copies = pipeline.start(loaded);
        if (next_tile < across * down) {
            copy_input<PLANES>(copies, input_at(loaded), gemm.input, next_row, next_step * PLANES, has_shifted);
            if (!weights_resident || loaded < steps)
                copies.template tile<PLANES>(weights_at(loaded, next_step), gemm.weights, next_output,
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
        TileCoord coord{int(row_of(tile)) + group * 64 + thread_row(), plane, gemm.output_planes - plane};
        Accumulator<WIDTH> acc;
        auto saved = epilogue.init(acc, coord);
        int step = 0;
#pragma unroll 1
        do {  // If this loop could be skipped, ptxas would serialize the wgmma instructions.
            pipeline.wait(used, gemm.input.shift);
            overlap<1>([&] { mma<DEPTH>(acc, input_at(used).from(group * 64, 0), weights_at(used, step)); }, load_next);
            used++;
        } while (++step < steps);
        wait_mma(acc);
        epilogue.store(acc, coord, saved);
    }
}
