// The main loop of input × weightsᵀ on Hopper, where the sum is so short that finishing a tile takes as long as making
// it. A block keeps the weights of 256 outputs, and its three warpgroups take turns on the tensor cores, 64 rows each.
#pragma once
#include "product.cuh"
#include "supply.cuh"
#if HAS_WGMMA

#define SHORT_PRODUCT_KERNEL extern "C" __global__ __launch_bounds__(3 * GROUP, 1) void

// The input has no shift, and up to 256 channels in multiples of 64. The grid is whole rows of tiles.
template <class Epilogue> DEVICE void run_short_product(const Product<bf16> &product, const Epilogue &epilogue) {
    __shared__ Signals<3> filled;
    const Matrix<bf16> &input = product.input.matrix;
    const int group = warpgroup(), pieces = input.rows / 64;
    const unsigned across = (product.output_planes + 31) / 32, parts = gridDim.x / across;
    const int first_plane = blockIdx.x % across * 32;
    const Tile<bf16, 256> weights{reinterpret_cast<bf16 *>(dynamic_shared_memory())};
    const Tile<bf16, 64> rows{weights.at(0, 32) + group * 64 * 256};
    auto row_of = [&](int index) { return (product.backwards ? pieces - 1 - index : index) * 64; };
    auto load = [&](int index) {
        if (index >= pieces) return;
        const int plane = 8 * own_warp();
        if (plane < input.planes && is_elected()) {
            copy_planes<8>(rows.from(0, plane), input.at(row_of(index), plane), 64, filled.of(group));
            if (plane == 0) filled.of(group).expect(input.planes * 1024);
        }
        __syncwarp();
    };

    int index = group * parts + blockIdx.x / across;
    filled.init(1);
    __syncthreads();
    wait_for_previous_kernel();
    if (group < 2)
        for (int plane = 0; plane < input.planes; plane += 8)
            ThreadCopies<2 * GROUP>().tile<8>(weights.from(0, plane), product.weights, first_plane * 8, plane);
    commit_copies();
    load(index);
    wait_for_copies<0>();
    publish_tiles();
    __syncthreads();

    for (int round = 0; index < pieces; index += 3 * parts, round++) {
        Place place{row_of(index) + own_row(), first_plane, product.output_planes - first_plane};
        Sums<256> sums;
        auto kept = epilogue.start(sums, place);
        filled.of(group).wait(round);
        if (index >= parts) named_barrier(4 + group, 2 * GROUP);
        int plane = 0;
#pragma unroll 1
        do multiply<64>(sums, rows.from(0, plane), weights.from(0, plane));
        while ((plane += 8) < input.planes);
        if (index + parts < pieces) pass_named_barrier(4 + (group + 1) % 3, 2 * GROUP);
        wait_for_products(sums);
        named_barrier(1 + group, GROUP);
        load(index + 3 * parts);
        epilogue.finish(sums, place, kept);
    }
}
#endif
