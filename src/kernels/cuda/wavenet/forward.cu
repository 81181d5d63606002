// A whole layer going forward: z = gate(taps × gate_weightsᵀ + conditioning), next_x = x + z × residual_weightsᵀ + bias.
// It reads x and writes only z and next_x. The weights stay in shared memory, and each warpgroup works on its own.
#include "wavenet/layer.cuh"

template <int R> DEVICE void layer_forward(const Layer &layer, const Matrix<bf16> &next_x) {
    const int group = warpgroup(), pieces = layer.x.rows / 64, stride = gridDim.x * (blockDim.x / GROUP);
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    auto taps = shared.tile<64>(2 * R).from(0, group * (2 * R / 8));
    auto piece_at = [&](int index) {
        index = min(index, pieces - 1);
        return Piece(layer, (layer.backwards ? pieces - 1 - index : index) * 64);
    };

    // The weights were packed several kernels ago.
    load_weights(gate_weights, layer.gate_weights, 0, 0, 2 * R / 8);
    load_weights(residual_weights, layer.residual_weights, 0, 0, R / 8);
    commit_copies();
    wait_for_previous_kernel();
    int index = group * gridDim.x + blockIdx.x;
    Piece piece = piece_at(index);
    load_taps<R, GROUP>(taps, layer, piece.row, piece);
    commit_copies();
    wait_for_copies<1>();
    publish_tiles();
    __syncthreads();

    for (; index < pieces; index += stride) {
        Piece next = piece_at(index + stride);
        Sums<2 * R> sums;
        interpolate(sums, layer.edges.row(piece.frame.edge), layer.edges.row(piece.frame.edge + 1), piece.offset, 1.0f / layer.time.hop);
        wait_for_copies<0>();
        publish_tiles();
        named_barrier(1 + group, GROUP);
        multiply<2 * R>(sums, taps, gate_weights);
        Packed<R> x, z;
        FOR_PAIRS(R / 8) x.pair(plane, half) = packed_at(taps.at(own_row() + 8 * half, R / 8 + plane) + own_channel());
        wait_for_products(sums);
        named_barrier(1 + group, GROUP);
        if (index + stride < pieces) load_taps<R, GROUP>(taps, layer, next.row, next);
        commit_copies();

        bf16 *own_z = layer.z.at(piece.row + own_row()) + own_channel();
        FOR_PAIRS(R / 8) {
            Gates<bf16> gates(sums, plane, half);
            packed_at(own_z + plane * PLANE + half * HALF) = z.pair(plane, half) = pack(gates.first.z(), gates.second.z());
        }
        if (next_x.planes) {
            Sums<R> out;
            FOR_PAIRS(R / 8) {
                float2 value = unpack(x.pair(plane, half)), bias = load_pair(layer.residual_bias + plane * 8 + own_channel());
                out.set(plane, half, make_float2(value.x + bias.x, value.y + bias.y));
            }
            multiply(out, z, residual_weights);
            wait_for_products(out);
            bf16 *own_x = next_x.at(piece.row + own_row()) + own_channel();
            FOR_PAIRS(R / 8) store_pair(own_x + plane * PLANE + half * HALF, out.pair(plane, half)[0], out.pair(plane, half)[1]);
        }
        piece = next;
    }
    wait_for_copies<0>();
}

#define FORWARD(R, GROUPS)                                                                                          \
    extern "C" __global__ __launch_bounds__(GROUPS *GROUP, 1) void layer_forward_##R(Layer layer, Matrix<bf16> next_x) { \
        layer_forward<R>(layer, next_x);                                                                            \
    }

FORWARD(32, 6)
FORWARD(64, 4)
FORWARD(128, 2)
