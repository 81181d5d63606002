// A layer of 128 channels going back, on Hopper, in two kernels: as far as its sums, and from there to x. It reads
// the z and the openings that were kept, since computing the sums again would be bound by shared memory.
#include "wavenet/backward.cuh"
#if HAS_WGMMA
#include "wavenet/openings.cuh"
#include "wavenet/supplier.cuh"

constexpr int R = 128, STAGES = 3, STAGE_BYTES = 64 * (3 * R + R / 2 + 16) * 2;

// A plane of ramps precedes each warpgroup's z, so that a product with both gives the bias as well.
struct Stage {
    Tile<bf16, 64> x_gradient, taps, ramps_and_z;

    DEVICE Stage(char *ring, unsigned step) {
        SharedMemory memory{ring + step % STAGES * STAGE_BYTES};
        x_gradient = memory.tile<64>(R), taps = memory.tile<64>(2 * R), ramps_and_z = memory.tile<64>(2 * 40);
    }

    DEVICE Tile<bf16, 64> ramps(int group) const { return ramps_and_z.from(0, 5 * group); }
    DEVICE Tile<bf16, 64> z(int group) const { return ramps(group).from(0, 1); }
};

// Two warpgroups take turns on the tensor cores, so that each does its gate while the other multiplies. Taking a turn
// is also a barrier within the warpgroup.
DEVICE void take_turn(int group) { named_barrier(2 + group, 2 * GROUP); }
DEVICE void give_turn(int group) { pass_named_barrier(3 - group, 2 * GROUP); }

// The weights' gradients outgrow one block's registers, so two blocks take the same pieces, and each of their four
// working warpgroups 32 channels of z.
extern "C" __global__ __launch_bounds__(3 * GROUP, 1) void gate_backward_128(Layer layer, Matrix<bf16> from_skips,
                                                                             Matrix<bf16> from_next,
                                                                             Matrix<bf16> sums_gradient_out,
                                                                             LayerGradients out) {
    __shared__ Signals<STAGES> filled, freed;
    const int group = warpgroup(), side = blockIdx.x % 2, part = blockIdx.x / 2, parts = gridDim.x / 2;
    SharedMemory shared;
    auto residual_weights = shared.tile<R>(R / 2);
    auto sums_gradient = shared.tile<64>(R).from(0, group * 8);
    char *ring = shared.next;

    load_weights<R / 16>(residual_weights, layer.residual_weights, 0, side * (R / 16));
    commit_copies();
    for (int i = 0; i < 2 * STAGES; i++) write_ramps(Stage(ring, i / 2).ramps(i % 2));
    filled.init(1), freed.init(8);
    __syncthreads();

    if (group == 2) {
        keep_registers<24>();
        Stage first(ring, 0);
        Supplier supplier;
        supplier.taps(first.taps, layer, R / 8);
        supplier.rows(first.x_gradient, from_next, 0, R / 8);
        for (int i = 0; i < 2; i++) supplier.rows(first.z(i), layer.z, (2 * side + i) * 4, 4);
        wait_for_previous_kernel();
        supplier.run(layer, part, parts, STAGE_BYTES, filled, freed);
    } else {
        take_registers<240>();
        const int quarter = 2 * side + group;
        wait_for_copies<0>();
        publish_tiles();
        named_barrier(1, 2 * GROUP);
        wait_for_previous_kernel();
        if (group == 1) give_turn(group);

        // These have no room in the stages, so they come to registers a piece ahead.
        Packed<32> skips_part;
        Openings<4> openings;
        auto load_skips_part = [&](int row) {
            const uint32_t *own = &packed_at(from_skips.at(row + own_row(), quarter * 4) + own_channel());
            FOR_PAIRS(4) skips_part.pair(plane, half) = __ldcs(own + (plane * PLANE + half * HALF) / 2);
        };
        load_skips_part(row_at(layer, part)), openings.load(layer.openings, row_at(layer, part), quarter * 4);

        Sums<2 * R> gate_gradient;
        Sums<8 + 32> own_outputs;  // of the residual matrix: the half whose bias this warpgroup sums
        Sums<32> other_outputs;
        gate_gradient.clear(), own_outputs.clear(), other_outputs.clear();
        for (int step = 0, index = part; index < layer.x.rows / 64; step++, index += parts) {
            Stage stage(ring, step);
            Tile<bf16, 64> z = stage.z(group);
            const int row = row_at(layer, index), next_row = row_at(layer, index + parts);
            Sums<32> z_gradient;
            FOR_PAIRS(4) z_gradient.set(plane, half, unpack(skips_part.pair(plane, half)));
            load_skips_part(next_row);
            filled.wait(step);
            take_turn(group);
            multiply<R>(z_gradient, stage.x_gradient, residual_weights.from(0, group * 4).flipped());
            give_turn(group);
            wait_for_products(z_gradient);

            Packed<64> gradient;
            FOR_PAIRS(4) {
                Gates<bf16> gates(unpack(own_pair(z, plane, half)), openings.get(plane, half));
                uint2 both = sums_gradient_of(gates, z_gradient.pair(plane, half));
                gradient.pair(2 * plane, half) = both.x, gradient.pair(2 * plane + 1, half) = both.y;
            }
            FOR_PAIRS(8) own_pair(sums_gradient, plane, half) = gradient.pair(plane, half);
            publish_tiles();
            openings.load(layer.openings, next_row, quarter * 4);
            bf16 *own_out = sums_gradient_out.at(row + own_row(), quarter * 8) + own_channel();
            FOR_PAIRS(8) packed_at(own_out + plane * PLANE + half * HALF) = gradient.pair(plane, half);
            Sums<8> moments;
            moments.clear();
            take_turn(group);
            multiply<64>(own_outputs, stage.x_gradient.from(0, 8 * group).flipped(), stage.ramps(group).flipped());
            multiply<64>(other_outputs, stage.x_gradient.from(0, 8 - 8 * group).flipped(), z.flipped());
            multiply<64>(moments, sums_gradient.flipped(), stage.ramps(group).flipped());
            multiply<64>(gate_gradient, sums_gradient.flipped(), stage.taps.flipped());
            give_turn(group);
            wait_for_products(own_outputs, other_outputs, moments, gate_gradient);
            arrive_as_warp(freed.of(step));
            store_moments(out, moments, row, 1, quarter * 64);
        }
        if (group == 0) take_turn(group);
        out.gate.store(part, quarter * 64, 0, gate_gradient);
        out.residual.store(part, 64 * group, quarter * 4, own_outputs.part<32>(1));
        out.residual.store(part, 64 - 64 * group, quarter * 4, other_outputs);
        if (side == 0) out.residual.store_bias(part, 64 * group, own_outputs.part<8>(0));
    }
}

// out = both taps of the sums' gradient × weightsᵀ + from_next, which may be `out` itself. Each warpgroup works on its
// own, a tap at a time, and waits for its copies while the others multiply.
extern "C" __global__ __launch_bounds__(3 * GROUP, 1) void taps_backward_128(Layer layer, Input<bf16> taps,
                                                                             Matrix<bf16> weights,
                                                                             Matrix<bf16> from_next, Matrix<bf16> out) {
    const int group = warpgroup(), pieces = layer.x.rows / 64, stride = 3 * gridDim.x;
    SharedMemory shared;
    auto both_weights = shared.tile<R>(4 * R);
    auto tap = shared.tile<64>(3 * 2 * R).from(0, group * (2 * R / 8));
    ThreadCopies<GROUP> copies;
    auto has_later = [&](int index) { return copies.has_shifted<64>(taps, row_at(layer, index)); };
    auto load_later = [&](int index, bool is_real) {
        if (index < pieces)
            copies.rows<2 * R / 8>(tap, taps.matrix, row_at(layer, index) + (is_real ? taps.shift : 0),
                                   is_real ? 0 : taps.matrix.rows);
        commit_copies();
    };
    auto add_tap = [&](Sums<R> &sums, int first_plane) {
        wait_for_copies<0>();
        publish_tiles();
        named_barrier(1 + group, GROUP);
        multiply<2 * R>(sums, tap, both_weights.from(0, first_plane));
        wait_for_products(sums);
        named_barrier(1 + group, GROUP);
    };

    load_weights<4 * R / 8>(both_weights, weights);
    commit_copies();
    int index = group * gridDim.x + blockIdx.x;
    bool is_real = has_later(index);
    wait_for_previous_kernel();
    load_later(index, is_real);
    wait_for_copies<1>();
    publish_tiles();
    __syncthreads();

    for (; index < pieces; index += stride) {
        const int row = row_at(layer, index);
        is_real = has_later(index + stride);
        Sums<R> sums;
        sums.clear();
        add_tap(sums, 0);
        copies.tile<2 * R / 8>(tap, taps.matrix, row);
        commit_copies();
        Packed<R> addend{};
        if (from_next.planes) {
            bf16 *own = from_next.at(row + own_row()) + own_channel();
            FOR_PAIRS(R / 8) addend.pair(plane, half) = packed_at(own + plane * PLANE + half * HALF);
        }
        add_tap(sums, 2 * R / 8);
        load_later(index + stride, is_real);
        bf16 *own = out.at(row + own_row()) + own_channel();
        FOR_PAIRS(R / 8) {
            float2 more = unpack(addend.pair(plane, half));
            store_pair(own + plane * PLANE + half * HALF, sums.pair(plane, half)[0] + more.x,
                       sums.pair(plane, half)[1] + more.y);
        }
    }
}
#endif
