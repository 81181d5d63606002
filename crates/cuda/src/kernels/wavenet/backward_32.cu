// Backward of a 32-channel layer on cards other than Hopper. A block takes 128 rows at a time. Each warpgroup computes
// x's gradient for 64 of them, and half of each weight gradient over all 128.
#include "wavenet/backward.cuh"

constexpr int R = 32, THREADS = 2 * WARPGROUP;

extern "C" __global__ __launch_bounds__(THREADS, 2) void layer_backward_32(Layer layer, SplitGradient from_next,
                                                                           SplitGradient to_previous,
                                                                           LayerGradients out) {
    const int group = warpgroup(), tiles = layer.x.rows / 128;
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    Tile<bf16, 128> ramps = shared.tile<128>(8), preact_grad = shared.tile<128>(2 * R);
    auto stage_at = [&](int odd, int half) {
        SharedMemory memory{shared.next + odd * (128 * 4 * R * 2 + 2 * 4 * R * 4)};
        auto rows = [&](int channels) { return memory.tile<128>(channels).from(64 * half, 0); };
        Tile<bf16, 128> taps = rows(2 * R), now = rows(R), z = rows(R);
        return StageTiles<128>{taps, z, now, memory.take<float>(2 * 4 * R) + half * 4 * R};
    };
    auto row_tile_of = [&](int tile, int half) {
        return row_tile_at(layer, 2 * min(tile, tiles - 1) + (half ^ layer.reversed));
    };
    const int half_to_load = threadIdx.x % 128 / 64;
    auto load = [&](int odd, RowTile row_tile) {
        StageTiles<128> stage = stage_at(odd, 0);
        CpAsyncCopies<THREADS> copies;
        int row = row_tile.row - 64 * half_to_load;
        copies.rows<R / 8>(stage.taps, layer.x, row - layer.dilation, row_tile.item_start());
        copies.tile<R / 8>(stage.taps.from(0, R / 8), layer.x, row);
        copies.tile<R / 8>(stage.z, layer.z, row);
        copies.tile<R / 8>(stage.now, from_next.now, row);
        if (group == 0) copy_edges<R>(stage_at(odd, half_to_load).edges, layer, row_tile, threadIdx.x % 64);
    };
    // This operand goes straight to registers, which lets the rest fit in the 99 KB of an RTX 30 to 50 series card.
    AFragment<R> x_gradient{};
    auto load_delayed = [&](int tile) {
        const Matrix<bf16> &delayed = from_next.delayed;
        const int row = row_at(layer, 2 * tile + (group ^ layer.reversed)) + thread_row() + from_next.rotation;
        FOR_PAIRS(R / 8)
            x_gradient.pair(plane, half) =
                delayed.planes ? packed_at(delayed.at(wrapped(delayed, row + 8 * half), plane) + thread_channel()) : 0;
    };

    load_weights<2 * R / 8>(gate_weights, layer.gate_weights);
    load_weights<R / 8>(residual_weights, layer.residual_weights);
    write_ramps(ramps);
    RowTile first = row_tile_of(blockIdx.x, half_to_load), next = row_tile_of(blockIdx.x + gridDim.x, half_to_load);
    wait_for_previous_kernel();
    if (blockIdx.x < tiles) load(0, first), load_delayed(blockIdx.x);
    cp_async_commit();

    Accumulator<R> gate_gradient;
    Accumulator<R / 2> residual_gradient;
    Accumulator<8> bias_gradient;
    gate_gradient.clear(), residual_gradient.clear(), bias_gradient.clear();
    for (int tile = blockIdx.x, odd = 0; tile < tiles; tile += gridDim.x, odd ^= 1) {
        StageTiles<128> stage = stage_at(odd, 0), own = stage_at(odd, group);
        RowTile row_tile = row_tile_of(tile, group);
        CpAsyncPipeline<2, THREADS>().wait(odd);
        if (tile + gridDim.x < tiles) load(odd ^ 1, next);
        cp_async_commit();
        next = row_tile_of(tile + 2 * gridDim.x, half_to_load);

        Accumulator<2 * R> preact;
        Accumulator<R> z_gradient;
        AFragment<2 * R> gradient;
        recompute_preact(layer, row_tile, own, gate_weights, residual_weights, preact, z_gradient, x_gradient);
        gate_backward(preact, z_gradient, gradient.values, preact_grad.from(64 * group, 0), own.z);
        fence_smem_writes();
        input_grad(layer, row_tile, gradient, x_gradient, gate_weights, to_previous, from_next.rotation);
        if (tile + gridDim.x < tiles) load_delayed(tile + gridDim.x);
        __syncthreads();

        Accumulator<8> moments;
        moments.clear();
        mma<128>(gate_gradient, preact_grad.transposed(), stage.taps.from(0, group * (R / 8)).transposed());
        // M is 64 but `now` has 32 channels, so the read runs on into `z`; those output rows are never stored. The
        // second warpgroup also sums `now` for the bias.
        mma<128>(residual_gradient, stage.now.transposed(), stage.z.from(0, group * (R / 16)).transposed());
        mma<128>(moments, (group ? stage.now : preact_grad).transposed(), ramps.transposed());
        wait_mma(gate_gradient, residual_gradient, moments);
        if (group == 0) store_moments(out, moments, row_tile.row, 2, 0);
#pragma unroll
        for (int i = 0; i < 4; i++) bias_gradient.values[i] += moments.values[i];
    }
    cp_async_wait<0>();
    out.gate.store(blockIdx.x, 0, group * (R / 8), gate_gradient);
    out.residual.store(blockIdx.x, 0, group * (R / 16), residual_gradient);
    if (group == 1) out.residual.store_bias(blockIdx.x, 0, bias_gradient);
}
