// A whole layer going forward:
//     z = gate(taps × gate_weightsᵀ + conditioning), next_x = x + z × residual_weightsᵀ + bias.
// It writes only z, next_x and, if asked at 128 channels, the openings. The weights stay in shared memory, and each
// warpgroup works on its own.
#include "wavenet/earlier.cuh"
#include "wavenet/openings.cuh"

template <int R, int GROUPS> DEVICE void layer_forward(const Layer &layer, const Matrix<bf16> &next_x) {
    constexpr int WIDTH = R < 64 ? R : 64;  // channels of z at a time
    const int group = warpgroup(), pieces = layer.x.rows / 64, stride = gridDim.x * GROUPS;
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    auto earlier_x = shared.tile<64>(GROUPS * R).from(0, group * (R / 8));
    float *bias = shared.take<float>(R), *edges = shared.take<float>(GROUPS * 4 * R) + group * 4 * R;
    EarlierTap<R, GROUPS> earlier{earlier_x, edges};
    Packed<R> x, z;
    auto own_pairs = [&](const Matrix<bf16> &matrix, Piece piece) {
        return &packed_at(matrix.at(piece.row + own_row())) + own_channel() / 2;
    };
    auto load_x = [&](Piece piece) {
        const uint32_t *own = own_pairs(layer.x, piece);
        FOR_PAIRS(R / 8) x.pair(plane, half) = own[(plane * PLANE + half * HALF) / 2];
    };

    // The weights and the timetable were written several kernels ago.
    load_weights<2 * R / 8>(gate_weights, layer.gate_weights);
    load_weights<R / 8>(residual_weights, layer.residual_weights);
    if (threadIdx.x < R / 4) copy_async(bias + threadIdx.x * 4, layer.residual_bias + threadIdx.x * 4);
    commit_copies();
    int index = group * gridDim.x + blockIdx.x;
    Piece piece = piece_at(layer, index);
    earlier.init();
    wait_for_copies<0>();
    publish_tiles();
    __syncthreads();
    wait_for_previous_kernel();
    if (index < pieces) earlier.start(layer, piece);
    load_x(piece);

    for (; index < pieces; index += stride) {
        Piece next = piece_at(layer, index + stride);
        earlier.wait();
#pragma unroll
        for (int first = 0; first < R; first += WIDTH) {
            Sums<2 * WIDTH> sums;
            interpolate(sums, edges + 2 * first, edges + 2 * R + 2 * first, piece.offset, layer.time.hop);
            multiply<R>(sums, earlier_x, gate_weights.from(2 * first, 0));
            multiply(sums, x, gate_weights.from(2 * first, R / 8));
            wait_for_products(sums);
            if (first + WIDTH == R) {
                named_barrier(1 + group, GROUP);
                if (index + stride < pieces) earlier.start(layer, next);
            }
            uint32_t *own_z = own_pairs(layer.z, piece);
            Openings<2> openings;
            FOR_PAIRS(WIDTH / 8) {
                Gates<bf16> gates(sums, plane, half);
                uint32_t pair = z.pair(first / 8 + plane, half) = pack(gates.first.z(), gates.second.z());
                // Not needed again before the skip connections, so it should not push x out of the L2 cache.
                __stcs(own_z + ((first / 8 + plane) * PLANE + half * HALF) / 2, pair);
                openings.set(plane % 2, half, gates);
                if (R == 128 && plane % 2 && half && layer.openings.planes)
                    openings.store(layer.openings, piece.row, first / 8 + plane - 1);
            }
            // Or the compiler would put off these gates, and hold two sets of sums.
            if (first + WIDTH < R) named_barrier(1 + group, GROUP);
        }
        Sums<R> out;
        FOR_PAIRS(R / 8) {
            float2 value = unpack(x.pair(plane, half)), addend = load_pair(bias + plane * 8 + own_channel());
            out.set(plane, half, make_float2(value.x + addend.x, value.y + addend.y));
        }
        load_x(next);
        multiply(out, z, residual_weights);
        wait_for_products(out);
        if (next_x.planes) {
            uint32_t *own_next_x = own_pairs(next_x, piece);
            FOR_PAIRS(R / 8)
                own_next_x[(plane * PLANE + half * HALF) / 2] =
                    pack(out.pair(plane, half)[0], out.pair(plane, half)[1]);
        }
        piece = next;
    }
}

#define FORWARD(R, GROUPS)                                                                                  \
    extern "C" __global__ __launch_bounds__(GROUPS *GROUP, 1) void layer_forward_##R(Layer layer,           \
                                                                                     Matrix<bf16> next_x) { \
        layer_forward<R, GROUPS>(layer, next_x);                                                            \
    }

FORWARD(32, 6)
#if HAS_WGMMA
FORWARD(64, 4)
FORWARD(128, 3)
#endif
