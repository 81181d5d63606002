// A layer of 64 channels going back, on Hopper. A warp cannot run ahead of its products, so only warpgroups with
// different jobs keep the tensor cores busy. Each piece passes from the supplier to one of two warpgroups that carry
// the gradient through the gate, and from there to one that sums the weights' gradients.
#include "wavenet/backward.cuh"
#if HAS_WGMMA
#include "wavenet/supplier.cuh"

constexpr int R = 64, STAGES = 4, STAGE_BYTES = 64 * (5 * R + 8) * 2 + 4 * R * 4;

// The ramps lie between `taps` and `z`, so that the products with those give the moments and the bias as well.
struct Stage : PieceTiles<64> {
    Tile<bf16, 64> ramps;

    DEVICE Stage(char *ring, unsigned step) {
        SharedMemory memory{ring + step % STAGES * STAGE_BYTES};
        taps = memory.tile<64>(2 * R), ramps = memory.tile<64>(8), z = memory.tile<64>(R);
        now = memory.tile<64>(R), earlier = memory.tile<64>(R), edges = memory.take<float>(4 * R);
    }
};

extern "C" __global__ __launch_bounds__(4 * GROUP, 1) void layer_backward_64(Layer layer, SplitGradient from_next,
                                                                             SplitGradient to_previous,
                                                                             LayerGradients out) {
    __shared__ Signals<STAGES> filled, gated, freed;
    const int group = warpgroup(), pieces = layer.x.rows / 64;
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    // The first half of the sums' gradient takes the place of `earlier`, and the second goes to the warpgroup's spare.
    auto spares = shared.tile<64>(2 * R);
    auto spare_of = [&](int step) { return spares.from(0, step % 2 * (R / 8)); };
    char *ring = shared.next;

    load_weights<2 * R / 8>(gate_weights, layer.gate_weights);
    load_weights<R / 8>(residual_weights, layer.residual_weights);
    commit_copies();
    for (int stage = 0; stage < STAGES; stage++) write_ramps(Stage(ring, stage).ramps);
    filled.init(1), gated.init(4), freed.init(4);
    __syncthreads();

    if (group == 3) {
        keep_registers<24>();
        Stage first(ring, 0);
        Supplier supplier;
        supplier.taps(first.taps, layer, R / 8);
        supplier.rows(first.z, layer.z, R / 8);
        supplier.rows(first.now, from_next.now, R / 8);
        supplier.rows(first.earlier, from_next.earlier, R / 8, from_next.rotation);
        supplier.edges(first.edges, layer, 2 * R);
        wait_for_previous_kernel();
        supplier.run(layer, blockIdx.x, gridDim.x, STAGE_BYTES, filled, freed);
    } else if (group == 2) {
        take_registers<200>();
        Sums<2 * R + 8> first_half, second_half;
        Sums<8 + R> residual;
        first_half.clear(), second_half.clear(), residual.clear();
        wait_for_previous_kernel();
        for (int step = 0, index = blockIdx.x; index < pieces; step++, index += gridDim.x) {
            Stage stage(ring, step);
            gated.wait(step);
            multiply<64>(first_half, stage.earlier.flipped(), stage.taps.flipped());
            multiply<64>(second_half, spare_of(step).flipped(), stage.taps.flipped());
            multiply<64>(residual, stage.now.flipped(), stage.ramps.flipped());
            wait_for_products(first_half, second_half, residual);
            arrive_as_warp(freed.of(step));
            Sums<8> &first_moments = first_half.part<8>(2 * R / 8), &second_moments = second_half.part<8>(2 * R / 8);
            store_moments(out, first_moments, row_at(layer, index), 1, 0), first_moments.clear();
            store_moments(out, second_moments, row_at(layer, index), 1, R), second_moments.clear();
        }
        out.gate.store(blockIdx.x, 0, 0, first_half.part<2 * R>(0));
        out.gate.store(blockIdx.x, R, 0, second_half.part<2 * R>(0));
        out.residual.store(blockIdx.x, 0, 0, residual.part<R>(1));
        out.residual.store_bias(blockIdx.x, 0, residual.part<8>(0));
    } else {
        take_registers<144>();
        wait_for_copies<0>();
        publish_tiles();
        named_barrier(1, 2 * GROUP);
        wait_for_previous_kernel();
        for (int step = group, index = blockIdx.x + group * gridDim.x; index < pieces;
             step += 2, index += 2 * gridDim.x) {
            Stage stage(ring, step);
            Piece piece = piece_at(layer, index);
            Sums<2 * R> sums;
            Sums<R> z_gradient;
            Packed<R> x_gradient;
            Packed<2 * R> gradient;
            filled.wait(step);
            up_to_gate<R, 64>(layer, piece, stage, gate_weights, residual_weights, sums, z_gradient, x_gradient);
            freed.wait(step - 2);
            through_gate(sums.part<R>(0), z_gradient.part<R / 2>(0), gradient.values, stage.earlier, stage.z);
            through_gate(sums.part<R>(R / 8), z_gradient.part<R / 2>(R / 16), gradient.values + R / 4, spare_of(step),
                         stage.z.from(0, R / 16));
            publish_tiles();
            arrive_as_warp(gated.of(step));
            down_to_x(layer, piece, gradient, x_gradient, gate_weights, to_previous, from_next.rotation);
        }
    }
}
#endif
