// A layer of 32 or 64 channels going back, on Hopper. A warp cannot run ahead of its products, so only warpgroups with
// different jobs keep the tensor cores busy. Each piece passes from the supplier to one of the carriers, which take the
// gradient through the gate, and from there to a warpgroup that sums the weights' gradients.
#include "supply.cuh"
#include "wavenet/backward.cuh"
#if HAS_WGMMA

// The ramps lie between `taps` and `z`, so that the products with those give the moments and the bias as well.
// The first 64 channels of the sums' gradient take the place of `earlier`, which therefore has room for that many.
template <int R> struct Stage : PieceTiles<64> {
    static constexpr int COUNT = 256 / R, BYTES = 64 * (4 * R + 8 + 64) * 2 + 4 * R * 4;
    Tile<bf16, 64> ramps;

    DEVICE Stage(char *ring, unsigned step) {
        SharedMemory memory{ring + step % COUNT * BYTES};
        taps = memory.tile<64>(2 * R), ramps = memory.tile<64>(8), z = memory.tile<64>(R);
        now = memory.tile<64>(R), earlier = memory.tile<64>(64), edges = memory.take<float>(4 * R);
    }
};

// Each of four warps has its own operands.
template <int R, class Ring>
DEVICE void supply(const Layer &layer, const SplitGradient &from_next, char *ring, Ring &filled, Ring &freed) {
    constexpr int PLANES = R / 8, ROW_BYTES = 64 * R * 2, EDGE_BYTES = 2 * R * 4;
    auto for_each_piece = [&](int bytes, auto copy) {
        Route route(layer, blockIdx.x, gridDim.x);
        wait_for_previous_kernel();
        for (int step = 0; route.goes_on(); step++, route.advance()) {
            const Piece piece = route.piece();
            freed.wait(step - Stage<R>::COUNT);
            if (is_elected()) filled.of(step).expect(bytes), copy(piece, Stage<R>(ring, step), filled.of(step));
            __syncwarp();
        }
    };
    const int warp = own_warp();
    if (warp == 0)
        for_each_piece(ROW_BYTES, [&](Piece piece, Stage<R> stage, Signal done) {
            copy_rows<PLANES>(stage.taps, layer.x, piece.row - layer.dilation, piece.item_start(), done);
        });
    else if (warp == 1)
        for_each_piece(2 * ROW_BYTES, [&](Piece piece, Stage<R> stage, Signal done) {
            copy_planes<PLANES>(stage.taps.from(0, PLANES), layer.x.at(piece.row), 64, done);
            copy_planes<PLANES>(stage.z, layer.z.at(piece.row), 64, done);
        });
    else if (warp == 2)
        for_each_piece(ROW_BYTES + 2 * EDGE_BYTES, [&](Piece piece, Stage<R> stage, Signal done) {
            copy_planes<PLANES>(stage.now, from_next.now.planes ? from_next.now.at(piece.row) : nullptr, 64, done);
            for (int edge = 0; edge < 2; edge++)
                copy_bulk(shared_address(stage.edges + edge * 2 * R), layer.edges.row(piece.frame.edge + edge),
                          EDGE_BYTES, done);
        });
    else
        for_each_piece(ROW_BYTES, [&](Piece piece, Stage<R> stage, Signal done) {
            copy_rows<PLANES>(stage.earlier, from_next.earlier, piece.row + from_next.rotation, 0, done);
        });
}

template <int R, int CARRIERS, int CARRIER_REGISTERS, int SUM_REGISTERS>
DEVICE void layer_backward(const Layer &layer, const SplitGradient &from_next, const SplitGradient &to_previous,
                           const LayerGradients &out) {
    constexpr int STAGES = Stage<R>::COUNT, SLICES = 2 * R / 64;
    __shared__ Signals<STAGES> filled, gated, freed;
    const int group = warpgroup(), pieces = layer.x.rows / 64;
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    // A second slice of the sums' gradient goes to the carrier's spare.
    auto spares = shared.tile<64>((SLICES - 1) * CARRIERS * 64);
    auto slice_of = [&](const Stage<R> &stage, int step, int slice) {
        return slice ? spares.from(0, step % CARRIERS * 8) : stage.earlier;
    };
    char *ring = shared.next;

    load_weights<2 * R / 8>(gate_weights, layer.gate_weights);
    load_weights<R / 8>(residual_weights, layer.residual_weights);
    commit_copies();
    for (int stage = 0; stage < STAGES; stage++) write_ramps(Stage<R>(ring, stage).ramps);
    filled.init(4), gated.init(GROUP), freed.init(4);
    __syncthreads();

    if (group == CARRIERS + 1) {
        keep_registers<24>();
        supply<R>(layer, from_next, ring, filled, freed);
    } else if (group == CARRIERS) {
        take_registers<SUM_REGISTERS>();
        Sums<2 * R + 8> gate[SLICES];
        Sums<8 + R> residual;
        for (auto &sums : gate) sums.clear();
        residual.clear();
        wait_for_previous_kernel();
        for (int step = 0, index = blockIdx.x; index < pieces; step++, index += gridDim.x) {
            Stage<R> stage(ring, step);
            gated.wait(step);
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                multiply<64>(gate[slice], slice_of(stage, step, slice).flipped(), stage.taps.flipped());
            // At 32 channels `now` is read on into `earlier`, for rows of the result that are never stored.
            multiply<64>(residual, stage.now.flipped(), stage.ramps.flipped());
            wait_for_products(gate[0], gate[SLICES - 1], residual);
            arrive_as_warp(freed.of(step));
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++) {
                Sums<8> &moments = gate[slice].template part<8>(2 * R / 8);
                store_moments(out, moments, row_at(layer, index), 1, 64 * slice), moments.clear();
            }
        }
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            out.gate.store(blockIdx.x, 64 * slice, 0, gate[slice].template part<2 * R>(0));
        out.residual.store(blockIdx.x, 0, 0, residual.template part<R>(1));
        out.residual.store_bias(blockIdx.x, 0, residual.template part<8>(0));
    } else {
        take_registers<CARRIER_REGISTERS>();
        Route route(layer, blockIdx.x + group * gridDim.x, CARRIERS * gridDim.x);
        wait_for_copies<0>();
        publish_tiles();
        named_barrier(1, CARRIERS * GROUP);
        wait_for_previous_kernel();
        for (int step = group; route.goes_on(); step += CARRIERS, route.advance()) {
            Stage<R> stage(ring, step);
            Piece piece = route.piece();
            Sums<2 * R> sums;
            Sums<R> z_gradient;
            Packed<R> x_gradient;
            Packed<2 * R> gradient;
            filled.wait(step);
            up_to_gate<R, 64>(layer, piece, stage, gate_weights, residual_weights, sums, z_gradient, x_gradient);
            if (SLICES > 1) freed.wait(step - CARRIERS);
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                through_gate(sums.template part<64>(8 * slice), z_gradient.template part<32>(4 * slice),
                             gradient.values + 16 * slice, slice_of(stage, step, slice), stage.z.from(0, 4 * slice));
            publish_tiles();
            gated.of(step).arrive();
            down_to_x(layer, piece, gradient, x_gradient, gate_weights, to_previous, from_next.rotation);
        }
    }
}

#define BACKWARD(R, CARRIERS, ...)                                                                  \
    extern "C" __global__ __launch_bounds__((CARRIERS + 2) * GROUP, 1) void supplied_backward_##R(  \
        Layer layer, SplitGradient from_next, SplitGradient to_previous, LayerGradients out) {      \
        layer_backward<R, CARRIERS, __VA_ARGS__>(layer, from_next, to_previous, out);               \
    }

BACKWARD(32, 4, 88, 96)
BACKWARD(64, 2, 144, 200)
#endif
