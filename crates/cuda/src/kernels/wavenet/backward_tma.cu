// Warp-specialized backward of a 32- or 64-channel layer on Hopper. A warp stalls on its own wgmma, so only warpgroups
// with different jobs keep the tensor cores busy. Each tile goes from the TMA producer to one of the gate warpgroups,
// which compute the activation gradients, and from there to the warpgroup that accumulates the weight gradients.
#include "tma.cuh"
#include "wavenet/backward.cuh"
#if HAS_WGMMA

// `ramps` lies between `taps` and `z`, so that the weight-gradient MMAs also give the moments and the bias gradient.
// The first 64 channels of the pre-activations' gradient overwrite `delayed`, which is therefore that wide.
template <int R> struct Stage : StageTiles<64> {
    static constexpr int COUNT = 256 / R, BYTES = 64 * (4 * R + 8 + 64) * 2 + 4 * R * 4;
    Tile<bf16, 64> ramps, delayed;

    DEVICE Stage(char *ring, unsigned step) {
        SharedMemory memory{ring + step % COUNT * BYTES};
        taps = memory.tile<64>(2 * R), ramps = memory.tile<64>(8), z = memory.tile<64>(R);
        now = memory.tile<64>(R), delayed = memory.tile<64>(64), edges = memory.take<float>(4 * R);
    }
};

// The producer warpgroup. Each of its four warps loads different operands.
template <int R, class Barriers>
DEVICE void produce(const Layer &layer, const SplitGradient &from_next, char *ring, Barriers &full, Barriers &empty) {
    constexpr int PLANES = R / 8, ROW_BYTES = 64 * R * 2, EDGE_BYTES = 2 * R * 4;
    auto for_each_tile = [&](int bytes, auto copy) {
        TileScheduler scheduler(layer, blockIdx.x, gridDim.x);
        wait_for_previous_kernel();
        for (int step = 0; scheduler.is_valid(); step++, scheduler.advance()) {
            const RowTile row_tile = scheduler.row_tile();
            empty.wait(step - Stage<R>::COUNT);
            if (elect_one()) full.of(step).arrive_expect_tx(bytes), copy(row_tile, Stage<R>(ring, step), full.of(step));
            __syncwarp();
        }
    };
    const int warp = warp_in_group();
    if (warp == 0)
        for_each_tile(ROW_BYTES, [&](RowTile row_tile, Stage<R> stage, Mbarrier done) {
            tma_load_rows<PLANES>(stage.taps, layer.x, row_tile.row - layer.dilation, row_tile.item_start(), done);
        });
    else if (warp == 1)
        for_each_tile(2 * ROW_BYTES, [&](RowTile row_tile, Stage<R> stage, Mbarrier done) {
            tma_load_planes<PLANES>(stage.taps.from(0, PLANES), layer.x.at(row_tile.row), 64, done);
            tma_load_planes<PLANES>(stage.z, layer.z.at(row_tile.row), 64, done);
        });
    else if (warp == 2)
        for_each_tile(ROW_BYTES + 2 * EDGE_BYTES, [&](RowTile row_tile, Stage<R> stage, Mbarrier done) {
            tma_load_planes<PLANES>(stage.now, from_next.now.planes ? from_next.now.at(row_tile.row) : nullptr, 64,
                                    done);
            for (int edge = 0; edge < 2; edge++)
                tma_load(shared_address(stage.edges + edge * 2 * R), layer.edges.row(row_tile.frame.edge + edge),
                         EDGE_BYTES, done);
        });
    else
        for_each_tile(ROW_BYTES, [&](RowTile row_tile, Stage<R> stage, Mbarrier done) {
            tma_load_rows<PLANES>(stage.delayed, from_next.delayed, row_tile.row + from_next.rotation, 0, done);
        });
}

template <int R, int GATE_GROUPS, int GATE_REGISTERS, int WEIGHT_GRAD_REGISTERS>
DEVICE void layer_backward(const Layer &layer, const SplitGradient &from_next, const SplitGradient &to_previous,
                           const LayerGradients &out) {
    constexpr int STAGES = Stage<R>::COUNT, SLICES = 2 * R / 64;
    __shared__ Mbarriers<STAGES> full, grad_ready, empty;
    const int group = warpgroup(), row_tiles = layer.x.rows / 64;
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    // At 64 channels, each gate warpgroup has a spare tile for the second half of the pre-activations' gradient.
    auto spares = shared.tile<64>((SLICES - 1) * GATE_GROUPS * 64);
    auto slice_of = [&](const Stage<R> &stage, int step, int slice) {
        return slice ? spares.from(0, step % GATE_GROUPS * 8) : stage.delayed;
    };
    char *ring = shared.next;

    load_weights<2 * R / 8>(gate_weights, layer.gate_weights);
    load_weights<R / 8>(residual_weights, layer.residual_weights);
    cp_async_commit();
    for (int stage = 0; stage < STAGES; stage++) write_ramps(Stage<R>(ring, stage).ramps);
    full.init(4), grad_ready.init(WARPGROUP), empty.init(4);
    __syncthreads();

    if (group == GATE_GROUPS + 1) {
        setmaxnreg_dec<24>();
        produce<R>(layer, from_next, ring, full, empty);
    } else if (group == GATE_GROUPS) {
        setmaxnreg_inc<WEIGHT_GRAD_REGISTERS>();
        Accumulator<2 * R + 8> gate[SLICES];
        Accumulator<8 + R> residual;
        for (auto &acc : gate) acc.clear();
        residual.clear();
        wait_for_previous_kernel();
        for (int step = 0, index = blockIdx.x; index < row_tiles; step++, index += gridDim.x) {
            Stage<R> stage(ring, step);
            grad_ready.wait(step);
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                mma<64>(gate[slice], slice_of(stage, step, slice).transposed(), stage.taps.transposed());
            // At 32 channels the read of `now` runs on into `delayed`; those output rows are never stored.
            mma<64>(residual, stage.now.transposed(), stage.ramps.transposed());
            wait_mma(gate[0], gate[SLICES - 1], residual);
            arrive_as_warp(empty.of(step));
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++) {
                Accumulator<8> &moments = gate[slice].template part<8>(2 * R / 8);
                store_moments(out, moments, row_at(layer, index), 1, 64 * slice), moments.clear();
            }
        }
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            out.gate.store(blockIdx.x, 64 * slice, 0, gate[slice].template part<2 * R>(0));
        out.residual.store(blockIdx.x, 0, 0, residual.template part<R>(1));
        out.residual.store_bias(blockIdx.x, 0, residual.template part<8>(0));
    } else {
        setmaxnreg_inc<GATE_REGISTERS>();
        TileScheduler scheduler(layer, blockIdx.x + group * gridDim.x, GATE_GROUPS * gridDim.x);
        cp_async_wait<0>();
        fence_smem_writes();
        named_barrier(1, GATE_GROUPS * WARPGROUP);
        wait_for_previous_kernel();
        for (int step = group; scheduler.is_valid(); step += GATE_GROUPS, scheduler.advance()) {
            Stage<R> stage(ring, step);
            RowTile row_tile = scheduler.row_tile();
            Accumulator<2 * R> preact;
            Accumulator<R> z_gradient;
            AFragment<R> x_gradient;
            AFragment<2 * R> gradient;
            full.wait(step);
            FOR_PAIRS(R / 8) x_gradient.pair(plane, half) = thread_pair(stage.delayed, plane, half);
            recompute_preact<R, 64>(layer, row_tile, stage, gate_weights, residual_weights, preact, z_gradient,
                                    x_gradient);
            if (SLICES > 1) empty.wait(step - GATE_GROUPS);
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                gate_backward(preact.template part<64>(8 * slice), z_gradient.template part<32>(4 * slice),
                              gradient.values + 16 * slice, slice_of(stage, step, slice), stage.z.from(0, 4 * slice));
            fence_smem_writes();
            grad_ready.of(step).arrive();
            input_grad(layer, row_tile, gradient, x_gradient, gate_weights, to_previous, from_next.rotation);
        }
    }
}

#define BACKWARD(R, GATE_GROUPS, ...)                                                                      \
    extern "C" __global__ __launch_bounds__((GATE_GROUPS + 2) * WARPGROUP, 1) void layer_backward_tma_##R( \
        Layer layer, SplitGradient from_next, SplitGradient to_previous, LayerGradients out) {             \
        layer_backward<R, GATE_GROUPS, __VA_ARGS__>(layer, from_next, to_previous, out);                   \
    }

BACKWARD(32, 4, 88, 96)
BACKWARD(64, 2, 144, 200)
#endif
