// A whole layer going forward: z = gate(taps × gate_weightsᵀ + conditioning), next_x = x + z × residual_weightsᵀ + bias.
// It reads x and writes only z and next_x. The weights stay in shared memory, and each warpgroup works on its own.
#include "wavenet/layer.cuh"

template <int R, int GROUPS> DEVICE void layer_forward(const Layer &layer, const Matrix<bf16> &next_x) {
    // With 128 channels shared memory is full, and a piece's edges wait in the registers of its sums.
    constexpr bool SHARES_EDGES = R < 128;
    const int group = warpgroup(), pieces = layer.x.rows / 64, stride = gridDim.x * GROUPS;
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    auto taps = shared.tile<64>(GROUPS * 2 * R).from(0, group * (2 * R / 8));
    float *bias = shared.take<float>(R), *edges = shared.take<float>(GROUPS * 4 * R) + group * 4 * R;
    Sums<2 * R> sums;
    auto load = [&](Piece piece) {
        copy_taps<R, GROUP>(taps, layer, piece.row, piece.item_start());
        if constexpr (SHARES_EDGES) copy_edges<R>(edges, layer, piece, threadIdx.x % GROUP);
    };
    auto keep_edges = [&](Piece piece) {
        if constexpr (!SHARES_EDGES) load_edges(sums, layer.edges.row(piece.frame.edge), layer.edges.row(piece.frame.edge + 1));
    };

    // The weights and the timetable were written several kernels ago.
    load_weights<2 * R / 8>(gate_weights, layer.gate_weights);
    load_weights<R / 8>(residual_weights, layer.residual_weights);
    if (threadIdx.x < R / 4) copy_async(bias + threadIdx.x * 4, layer.residual_bias + threadIdx.x * 4);
    commit_copies();
    int index = group * gridDim.x + blockIdx.x;
    Piece piece = piece_at(layer, index);
    wait_for_previous_kernel();
    load(piece), keep_edges(piece);
    commit_copies();
    wait_for_copies<1>();
    publish_tiles();
    __syncthreads();

    for (; index < pieces; index += stride) {
        Piece next = piece_at(layer, index + stride);
        wait_for_copies<0>();
        publish_tiles();
        named_barrier(1 + group, GROUP);
        if constexpr (SHARES_EDGES) load_edges(sums, edges, edges + 2 * R);
        interpolate(sums, piece.offset, layer.time.hop);
        multiply<2 * R>(sums, taps, gate_weights);
        Packed<R> x, z;
        FOR_PAIRS(R / 8) x.pair(plane, half) = packed_at(taps.at(own_row() + 8 * half, R / 8 + plane) + own_channel());
        wait_for_products(sums);
        named_barrier(1 + group, GROUP);
        if (index + stride < pieces) load(next);
        commit_copies();

        uint32_t *own_z = &packed_at(layer.z.at(piece.row + own_row())) + own_channel() / 2;
        FOR_PAIRS(R / 8) {
            Gates<bf16> gates(sums, plane, half);
            z.pair(plane, half) = pack(gates.first.z(), gates.second.z());
            // Not needed again before the skip connections, so it should not push x out of the L2 cache.
            __stcs(own_z + (plane * PLANE + half * HALF) / 2, z.pair(plane, half));
        }
        Sums<R> out;
        FOR_PAIRS(R / 8) {
            float2 value = unpack(x.pair(plane, half)), addend = load_pair(bias + plane * 8 + own_channel());
            out.set(plane, half, make_float2(value.x + addend.x, value.y + addend.y));
        }
        multiply(out, z, residual_weights);
        keep_edges(next);
        wait_for_products(out);
        bf16 *own_x = next_x.at(piece.row + own_row()) + own_channel();
        if (next_x.planes) {
            FOR_PAIRS(R / 8) store_pair(own_x + plane * PLANE + half * HALF, out.pair(plane, half)[0], out.pair(plane, half)[1]);
        }
        piece = next;
    }
    wait_for_copies<0>();
}

#define FORWARD(R, GROUPS)                                                                                          \
    extern "C" __global__ __launch_bounds__(GROUPS *GROUP, 1) void layer_forward_##R(Layer layer, Matrix<bf16> next_x) { \
        layer_forward<R, GROUPS>(layer, next_x);                                                                    \
    }

FORWARD(32, 6)
#if HAS_WGMMA
FORWARD(64, 4)
FORWARD(128, 2)
#endif
