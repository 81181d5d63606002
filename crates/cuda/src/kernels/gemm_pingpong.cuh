// A ping-pong GEMM mainloop for Hopper, for a K so small that the epilogue takes as long as the MMAs. A block keeps the
// weights of 256 outputs in shared memory. Its three warpgroups have 64 rows each, and take turns on the tensor cores.
#pragma once
#include "gemm.cuh"
#include "tma.cuh"
#if HAS_WGMMA

#define PINGPONG_KERNEL extern "C" __global__ __launch_bounds__(3 * WARPGROUP, 1) void

// Needs an input without a shift, K ≤ 256 in multiples of 64, and a grid that is a multiple of the tiles across N.
template <class Epilogue> DEVICE void pingpong_mainloop(const Gemm<bf16> &gemm, const Epilogue &epilogue) {
    __shared__ Mbarriers<3> full;
    const Matrix<bf16> &input = gemm.input.matrix;
    const int group = warpgroup(), row_tiles = input.rows / 64;
    const unsigned across = (gemm.output_planes + 31) / 32, stride = gridDim.x / across;
    const int first_plane = blockIdx.x % across * 32;
    const Tile<bf16, 256> weights{reinterpret_cast<bf16 *>(dynamic_shared_memory())};
    const Tile<bf16, 64> rows{weights.at(0, 32) + group * 64 * 256};
    auto row_of = [&](int index) { return (gemm.reversed ? row_tiles - 1 - index : index) * 64; };
    auto load = [&](int index) {
        if (index >= row_tiles) return;
        const int plane = 8 * warp_in_group();
        if (plane < input.planes && elect_one()) {
            tma_load_planes<8>(rows.from(0, plane), input.at(row_of(index), plane), 64, full.of(group));
            if (plane == 0) full.of(group).arrive_expect_tx(input.planes * 1024);
        }
        __syncwarp();
    };

    int index = group * stride + blockIdx.x / across;
    full.init(1);
    __syncthreads();
    wait_for_previous_kernel();
    if (group < 2)
        for (int plane = 0; plane < input.planes; plane += 8)
            CpAsyncCopies<2 * WARPGROUP>().tile<8>(weights.from(0, plane), gemm.weights, first_plane * 8, plane);
    cp_async_commit();
    load(index);
    cp_async_wait<0>();
    fence_smem_writes();
    __syncthreads();

    for (int phase = 0; index < row_tiles; index += 3 * stride, phase++) {
        TileCoord coord{row_of(index) + thread_row(), first_plane, gemm.output_planes - first_plane};
        Accumulator<256> acc;
        auto saved = epilogue.init(acc, coord);
        full.of(group).wait(phase);
        if (index >= stride) named_barrier(4 + group, 2 * WARPGROUP);
        int plane = 0;
#pragma unroll 1
        do mma<64>(acc, rows.from(0, plane), weights.from(0, plane));
        while ((plane += 8) < input.planes);
        if (index + stride < row_tiles) named_barrier_arrive(4 + (group + 1) % 3, 2 * WARPGROUP);
        wait_mma(acc);
        named_barrier(1 + group, WARPGROUP);
        load(index + 3 * stride);
        epilogue.store(acc, coord, saved);
    }
}
#endif
