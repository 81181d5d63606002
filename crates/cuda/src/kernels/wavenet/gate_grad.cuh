// Backward of a 128-channel layer down to the gate's pre-activations, from the saved z and sigmoids. The weight
// gradients exceed one block's registers, so two blocks take the same tiles, each for one half (`side`) of z.
#pragma once
#include "ptx_relaxed.cuh"
#include "tma.cuh"
#include "wavenet/backward.cuh"
#include "wavenet/ready_flags.cuh"
#include "wavenet/saved_sigmoids.cuh"

constexpr int SIDE = R / 2, STAGES = 3, STAGE_BYTES = 64 * (3 * R + 8 + SIDE) * 2;

// `ramps` lies between `taps` and `z`, so that the weight-gradient MMAs also give the moments and the bias gradient.
struct Stage {
    Tile<bf16, 64> x_gradient, taps, ramps, z;

    DEVICE Stage(char *ring, unsigned step) {
        SharedMemory memory{ring + step % STAGES * STAGE_BYTES};
        x_gradient = memory.tile<64>(R), taps = memory.tile<64>(2 * R), ramps = memory.tile<64>(8);
        z = memory.tile<64>(SIDE);
    }
};

// Each tile goes from the producer warps to the warpgroup that does the gate's backward. From there it goes to two
// warpgroups that accumulate the weight gradients, and to a thread that stores the pre-activations' gradient by TMA.
struct GateGradBlock {
    const Layer &layer;
    const ActivationGradients &gradients;
    const int splits, split, side, first_plane = side * (SIDE / 8);
    const int row_tiles = layer.x.rows / 64;
    SharedMemory shared{};
    const Tile<bf16, R> residual_weights = shared.tile<R>(SIDE);
    const Tile<bf16, 64> preact_grads = shared.tile<64>(2 * R);

    struct Barriers {
        Mbarriers<STAGES> full, taps_full, grad_ready, empty;
    };

    DEVICE static Barriers &barriers() {
        __shared__ Barriers all;
        return all;
    }

    DEVICE Tile<bf16, 64> preact_grad(int step) const { return preact_grads.from(0, step % 2 * (R / 8)); }

    template <class Work> DEVICE void for_each_tile(Work work) const {
        for (int step = 0, index = split; index < row_tiles; step++, index += splits)
            work(step, index, Stage(shared.next, step));
    }

    DEVICE void run(const LayerGradients &out, const ReadyFlags &ready) const {
        auto &[full, taps_full, grad_ready, empty] = barriers();
        load_weights<SIDE / 8>(residual_weights, layer.residual_weights, first_plane);
        cp_async_commit();
        for (int stage = 0; stage < STAGES; stage++) write_ramps(Stage(shared.next, stage).ramps);
        cp_async_wait<0>();
        full.init(1), taps_full.init(2), grad_ready.init(WARPGROUP), empty.init(9);
        __syncthreads();

        const int group = warpgroup(), warp = warp_in_group();
        if (group == 3) {
            setmaxnreg_dec<24>();
            wait_for_previous_kernel();
            if (!elect_one()) return;
            if (warp == 0) produce_gate_operands();
            else if (warp < 3) produce_tap(warp == 1 ? layer.dilation : 0, (warp - 1) * (R / 8));
            else store_preact_grad(ready);
        } else if (group == 2) {
            setmaxnreg_dec<88>();
            wait_for_previous_kernel();
            consume_gate();
        } else {
            setmaxnreg_inc<200>();
            wait_for_previous_kernel();
            consume_weight_grad(group, out);
        }
    }

    DEVICE void produce_gate_operands() const {
        for_each_tile([&](int step, int index, Stage stage) {
            const int row = row_at(layer, index);
            const Mbarrier done = barriers().full.of(step);
            barriers().empty.wait(step - STAGES);
            done.arrive_expect_tx(64 * (R + SIDE) * 2);
            tma_load_planes<R / 8>(stage.x_gradient, gradients.from_next.planes ? gradients.from_next.at(row) : nullptr,
                                   64, done);
            tma_load_planes<SIDE / 8>(stage.z, layer.z.at(row, first_plane), 64, done);
        });
    }

    DEVICE void produce_tap(int delay, int plane) const {
        for_each_tile([&](int step, int index, Stage stage) {
            const RowTile row_tile = row_tile_at(layer, index);
            const Mbarrier done = barriers().taps_full.of(step);
            barriers().empty.wait(step - STAGES);
            done.arrive_expect_tx(64 * R * 2);
            tma_load_rows<R / 8>(stage.taps.from(0, plane), layer.x, row_tile.row - delay, row_tile.item_start(), done);
        });
    }

    // Three stages cannot hide the DRAM latency, so each thread prefetches a cache line of two or three operands.
    DEVICE void prefetch(int next_index) const {
        const int offset = threadIdx.x % 8 * 8, plane = first_plane + threadIdx.x / 8 % 8;
        const int soon = row_at(layer, next_index) + offset, later = row_at(layer, next_index + splits) + offset;
        const bool is_low = threadIdx.x % WARPGROUP < 64;
        prefetch_to_l2(is_low ? gradients.from_skips.at(soon, plane) : layer.sigmoids.at(soon, plane));
        prefetch_to_l2(is_low || !gradients.from_next.planes ? layer.z.at(later, plane)
                                                             : gradients.from_next.at(later, plane));
        if (is_low) prefetch_to_l2(layer.x.at(later, plane));
    }

    DEVICE void consume_gate() const {
        // These do not fit in the stages, so they are loaded into registers one tile ahead.
        AFragment<SIDE> from_skips;
        SavedSigmoids<SIDE / 8> sigmoids;
        auto load = [&](int index) {
            const int row = row_at(layer, index);
            const uint32_t *own =
                &packed_at(gradients.from_skips.at(row + thread_row(), first_plane) + thread_channel());
            FOR_PAIRS(SIDE / 8) from_skips.pair(plane, half) = __ldcs(own + (plane * PLANE + half * HALF) / 2);
            sigmoids.load(layer.sigmoids, row, first_plane);
            prefetch(index + splits);
        };
        load(split);
        for_each_tile([&](int step, int index, Stage stage) {
            Accumulator<SIDE> z_gradient;
            z_gradient.clear();
            barriers().full.wait(step);
            mma<R>(z_gradient, stage.x_gradient, residual_weights.transposed());
            wait_mma(z_gradient);
            AFragment<2 * SIDE> gradient;
            FOR_PAIRS(SIDE / 8) {
                float2 more = unpack(from_skips.pair(plane, half));
                z_gradient.pair(plane, half)[0] += more.x, z_gradient.pair(plane, half)[1] += more.y;
                Gates<bf16> gates(unpack(thread_pair(stage.z, plane, half)), sigmoids.get(plane, half));
                uint2 both = preact_grad_of(gates, z_gradient.pair(plane, half));
                gradient.pair(2 * plane, half) = both.x, gradient.pair(2 * plane + 1, half) = both.y;
            }
            barriers().empty.wait(step - 2);
            FOR_PAIRS(SIDE / 4) thread_pair(preact_grad(step), plane, half) = gradient.pair(plane, half);
            fence_smem_writes();
            barriers().grad_ready.of(step).arrive();
            load(index + splits);
        });
    }

    DEVICE void consume_weight_grad(int group, const LayerGradients &out) const {
        const int first_preact = side * R + group * 64;
        Accumulator<R> delayed_tap;
        Accumulator<R + 8> current_tap;
        Accumulator<8 + SIDE> residual;
        delayed_tap.clear(), current_tap.clear(), residual.clear();
        for_each_tile([&](int step, int index, Stage stage) {
            auto own_preact_grad = preact_grad(step).from(0, 8 * group).transposed();
            barriers().grad_ready.wait(step), barriers().taps_full.wait(step);
            mma<64>(residual, stage.x_gradient.from(0, 8 * group).transposed(), stage.ramps.transposed());
            mma<64>(delayed_tap, own_preact_grad, stage.taps.transposed());
            mma<64>(current_tap, own_preact_grad, stage.taps.from(0, R / 8).transposed());
            wait_mma(residual, delayed_tap, current_tap);
            arrive_as_warp(barriers().empty.of(step));
            Accumulator<8> &moments = current_tap.part<8>(R / 8);
            store_moments(out, moments, row_at(layer, index), 1, first_preact), moments.clear();
        });
        out.gate.store(split, first_preact, 0, delayed_tap);
        out.gate.store(split, first_preact, R / 8, current_tap.part<R>(0));
        out.residual.store(split, group * 64, first_plane, residual.part<SIDE>(1));
        if (side == 0) out.residual.store_bias(split, group * 64, residual.part<8>(0));
    }

    // The release store takes most of a step, so this thread has no other job.
    DEVICE void store_preact_grad(const ReadyFlags &ready) const {
        for_each_tile([&](int step, int index, Stage) {
            const int row = row_at(layer, index);
            bf16 *target = gradients.preact.matrix.at(row, 2 * first_plane);
            barriers().grad_ready.wait(step);
#pragma unroll
            for (int plane = 0; plane < R / 8; plane++)
                tma_store(target + plane * PLANE, shared_address(preact_grad(step).at(0, plane)), 64 * 16);
            tma_store_wait_read();
            barriers().empty.of(step).arrive();
            tma_store_wait();
            ready.set(row, side);
        });
    }
};
