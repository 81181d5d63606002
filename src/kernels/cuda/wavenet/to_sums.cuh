// A layer of 128 channels going back as far as its sums, from the z and the openings that were kept. The weights'
// gradients outgrow one block's registers, so two blocks take the same pieces, each for one side of z.
#pragma once
#include "ptx_relaxed.cuh"
#include "supply.cuh"
#include "wavenet/backward.cuh"
#include "wavenet/handover.cuh"
#include "wavenet/openings.cuh"

constexpr int SIDE = R / 2, STAGES = 3, STAGE_BYTES = 64 * (3 * R + 8 + SIDE) * 2;

// The ramps lie between `taps` and `z`, so that the products with those give the moments and the bias as well.
struct Stage {
    Tile<bf16, 64> x_gradient, taps, ramps, z;

    DEVICE Stage(char *ring, unsigned step) {
        SharedMemory memory{ring + step % STAGES * STAGE_BYTES};
        x_gradient = memory.tile<64>(R), taps = memory.tile<64>(2 * R), ramps = memory.tile<64>(8);
        z = memory.tile<64>(SIDE);
    }
};

// Each piece passes from the suppliers to a warpgroup that carries the gradient through the gate, and from there to two
// that sum the weights' gradients and to a thread that sends it on.
struct ToSums {
    const Layer &layer;
    const SumsGradients &gradients;
    const int parts, part = blockIdx.x / 2, side = blockIdx.x % 2, first_plane = side * (SIDE / 8);
    const int pieces = layer.x.rows / 64;
    SharedMemory shared{};
    const Tile<bf16, R> residual_weights = shared.tile<R>(SIDE);
    const Tile<bf16, 64> sums_gradients = shared.tile<64>(2 * R);

    struct Steps {
        Signals<STAGES> filled, tapped, gated, freed;
    };

    DEVICE static Steps &signals() {
        __shared__ Steps steps;
        return steps;
    }

    DEVICE Tile<bf16, 64> sums_gradient(int step) const { return sums_gradients.from(0, step % 2 * (R / 8)); }

    template <class Work> DEVICE void for_each_piece(Work work) const {
        for (int step = 0, index = part; index < pieces; step++, index += parts)
            work(step, index, Stage(shared.next, step));
    }

    DEVICE void run(const LayerGradients &out, const Progress &progress) const {
        auto &[filled, tapped, gated, freed] = signals();
        load_weights<SIDE / 8>(residual_weights, layer.residual_weights, first_plane);
        commit_copies();
        for (int stage = 0; stage < STAGES; stage++) write_ramps(Stage(shared.next, stage).ramps);
        wait_for_copies<0>();
        filled.init(1), tapped.init(2), gated.init(GROUP), freed.init(9);
        __syncthreads();

        const int group = warpgroup(), warp = own_warp();
        if (group == 3) {
            keep_registers<24>();
            wait_for_previous_kernel();
            if (!is_elected()) return;
            if (warp == 0) supply_gate();
            else if (warp < 3) supply_tap(warp == 1 ? layer.dilation : 0, (warp - 1) * (R / 8));
            else send(progress);
        } else if (group == 2) {
            keep_registers<88>();
            wait_for_previous_kernel();
            carry_through_gate();
        } else {
            take_registers<200>();
            wait_for_previous_kernel();
            sum_weights(group, out);
        }
    }

    DEVICE void supply_gate() const {
        for_each_piece([&](int step, int index, Stage stage) {
            const int row = row_at(layer, index);
            const Signal done = signals().filled.of(step);
            signals().freed.wait(step - STAGES);
            done.expect(64 * (R + SIDE) * 2);
            copy_planes<R / 8>(stage.x_gradient, gradients.from_next.planes ? gradients.from_next.at(row) : nullptr, 64,
                               done);
            copy_planes<SIDE / 8>(stage.z, layer.z.at(row, first_plane), 64, done);
        });
    }

    DEVICE void supply_tap(int delay, int plane) const {
        for_each_piece([&](int step, int index, Stage stage) {
            const Piece piece = piece_at(layer, index);
            const Signal done = signals().tapped.of(step);
            signals().freed.wait(step - STAGES);
            done.expect(64 * R * 2);
            copy_rows<R / 8>(stage.taps.from(0, plane), layer.x, piece.row - delay, piece.item_start(), done);
        });
    }

    // Three stages are too few to hide the memory's latency. Each thread asks for a line of two operands or three.
    DEVICE void prefetch(int next_index) const {
        const int offset = threadIdx.x % 8 * 8, plane = first_plane + threadIdx.x / 8 % 8;
        const int soon = row_at(layer, next_index) + offset, later = row_at(layer, next_index + parts) + offset;
        const bool is_low = threadIdx.x % GROUP < 64;
        prefetch_to_l2(is_low ? gradients.from_skips.at(soon, plane) : layer.openings.at(soon, plane));
        prefetch_to_l2(is_low || !gradients.from_next.planes ? layer.z.at(later, plane)
                                                             : gradients.from_next.at(later, plane));
        if (is_low) prefetch_to_l2(layer.x.at(later, plane));
    }

    DEVICE void carry_through_gate() const {
        // These have no room in the stages, so they come to registers a piece ahead.
        Packed<SIDE> from_skips;
        Openings<SIDE / 8> openings;
        auto load = [&](int index) {
            const int row = row_at(layer, index);
            const uint32_t *own = &packed_at(gradients.from_skips.at(row + own_row(), first_plane) + own_channel());
            FOR_PAIRS(SIDE / 8) from_skips.pair(plane, half) = __ldcs(own + (plane * PLANE + half * HALF) / 2);
            openings.load(layer.openings, row, first_plane);
            prefetch(index + parts);
        };
        load(part);
        for_each_piece([&](int step, int index, Stage stage) {
            Sums<SIDE> z_gradient;
            z_gradient.clear();
            signals().filled.wait(step);
            multiply<R>(z_gradient, stage.x_gradient, residual_weights.flipped());
            wait_for_products(z_gradient);
            Packed<2 * SIDE> gradient;
            FOR_PAIRS(SIDE / 8) {
                float2 more = unpack(from_skips.pair(plane, half));
                z_gradient.pair(plane, half)[0] += more.x, z_gradient.pair(plane, half)[1] += more.y;
                Gates<bf16> gates(unpack(own_pair(stage.z, plane, half)), openings.get(plane, half));
                uint2 both = sums_gradient_of(gates, z_gradient.pair(plane, half));
                gradient.pair(2 * plane, half) = both.x, gradient.pair(2 * plane + 1, half) = both.y;
            }
            signals().freed.wait(step - 2);
            FOR_PAIRS(SIDE / 4) own_pair(sums_gradient(step), plane, half) = gradient.pair(plane, half);
            publish_tiles();
            signals().gated.of(step).arrive();
            load(index + parts);
        });
    }

    DEVICE void sum_weights(int group, const LayerGradients &out) const {
        const int first_sum = side * R + group * 64;
        Sums<R> earlier_tap;
        Sums<R + 8> current_tap;
        Sums<8 + SIDE> residual;
        earlier_tap.clear(), current_tap.clear(), residual.clear();
        for_each_piece([&](int step, int index, Stage stage) {
            auto own_sums = sums_gradient(step).from(0, 8 * group).flipped();
            signals().gated.wait(step), signals().tapped.wait(step);
            multiply<64>(residual, stage.x_gradient.from(0, 8 * group).flipped(), stage.ramps.flipped());
            multiply<64>(earlier_tap, own_sums, stage.taps.flipped());
            multiply<64>(current_tap, own_sums, stage.taps.from(0, R / 8).flipped());
            wait_for_products(residual, earlier_tap, current_tap);
            arrive_as_warp(signals().freed.of(step));
            Sums<8> &moments = current_tap.part<8>(R / 8);
            store_moments(out, moments, row_at(layer, index), 1, first_sum), moments.clear();
        });
        out.gate.store(part, first_sum, 0, earlier_tap);
        out.gate.store(part, first_sum, R / 8, current_tap.part<R>(0));
        out.residual.store(part, group * 64, first_plane, residual.part<SIDE>(1));
        if (side == 0) out.residual.store_bias(part, group * 64, residual.part<8>(0));
    }

    // A mark takes most of a step, so its thread has no other job.
    DEVICE void send(const Progress &progress) const {
        for_each_piece([&](int step, int index, Stage) {
            const int row = row_at(layer, index);
            bf16 *target = gradients.sums.matrix.at(row, 2 * first_plane);
            signals().gated.wait(step);
#pragma unroll
            for (int plane = 0; plane < R / 8; plane++)
                store_bulk(target + plane * PLANE, shared_address(sums_gradient(step).at(0, plane)), 64 * 16);
            wait_for_sources();
            signals().freed.of(step).arrive();
            wait_for_stores();
            progress.mark(row, side);
        });
    }
};
