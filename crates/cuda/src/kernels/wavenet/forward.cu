// A layer's forward in one kernel:
//
// z = gate(taps × gate_weightsᵀ + conditioning), next_x = x + z × residual_weightsᵀ + bias
//
// It writes only z, next_x and, when training at 128 channels, the sigmoids. The weights stay in shared memory, and the
// warpgroups take tiles independently.
#include "wavenet/delayed_tap.cuh"
#include "wavenet/saved_sigmoids.cuh"

template <int R, int GROUPS> DEVICE void layer_forward(const Layer &layer, const Matrix<bf16> &next_x) {
    constexpr int WIDTH = R < 64 ? R : 64;  // channels of z at a time
    const int group = warpgroup(), row_tiles = layer.x.rows / 64, stride = gridDim.x * GROUPS;
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    auto delayed_x = shared.tile<64>(GROUPS * R).from(0, group * (R / 8));
    float *bias = shared.take<float>(R), *edges = shared.take<float>(GROUPS * 4 * R) + group * 4 * R;
    DelayedTap<R, GROUPS> delayed{delayed_x, edges};
    AFragment<R> x, z;
    auto thread_pairs = [&](const Matrix<bf16> &matrix, RowTile row_tile) {
        return &packed_at(matrix.at(row_tile.row + thread_row())) + thread_channel() / 2;
    };
    auto load_x = [&](RowTile row_tile) {
        const uint32_t *own = thread_pairs(layer.x, row_tile);
        FOR_PAIRS(R / 8) x.pair(plane, half) = own[(plane * PLANE + half * HALF) / 2];
    };

    // The weights and the row index were written several kernels ago, so they can be read before the wait.
    load_weights<2 * R / 8>(gate_weights, layer.gate_weights);
    load_weights<R / 8>(residual_weights, layer.residual_weights);
    if (threadIdx.x < R / 4) cp_async(bias + threadIdx.x * 4, layer.residual_bias + threadIdx.x * 4);
    cp_async_commit();
    int index = group * gridDim.x + blockIdx.x;
    RowTile row_tile = row_tile_at(layer, index);
    delayed.init();
    cp_async_wait<0>();
    fence_smem_writes();
    __syncthreads();
    wait_for_previous_kernel();
    if (index < row_tiles) delayed.start(layer, row_tile);
    load_x(row_tile);

    for (; index < row_tiles; index += stride) {
        RowTile next = row_tile_at(layer, index + stride);
        delayed.wait();
#pragma unroll
        for (int first = 0; first < R; first += WIDTH) {
            Accumulator<2 * WIDTH> preact;
            interpolate(preact, edges + 2 * first, edges + 2 * R + 2 * first, row_tile.offset, layer.row_index.hop);
            mma<R>(preact, delayed_x, gate_weights.from(2 * first, 0));
            mma(preact, x, gate_weights.from(2 * first, R / 8));
            wait_mma(preact);
            if (first + WIDTH == R) {
                named_barrier(1 + group, WARPGROUP);
                if (index + stride < row_tiles) delayed.start(layer, next);
            }
            uint32_t *own_z = thread_pairs(layer.z, row_tile);
            SavedSigmoids<2> sigmoids;
            FOR_PAIRS(WIDTH / 8) {
                Gates<bf16> gates(preact, plane, half);
                uint32_t pair = z.pair(first / 8 + plane, half) = pack(gates.first.z(), gates.second.z());
                // A streaming store: z is not read before the skip GEMM, and should not evict x from L2.
                __stcs(own_z + ((first / 8 + plane) * PLANE + half * HALF) / 2, pair);
                sigmoids.set(plane % 2, half, gates);
                if (R == 128 && plane % 2 && half && layer.sigmoids.planes)
                    sigmoids.store(layer.sigmoids, row_tile.row, first / 8 + plane - 1);
            }
            // Without this barrier the compiler would defer these gates, and keep two sets of accumulators live.
            if (first + WIDTH < R) named_barrier(1 + group, WARPGROUP);
        }
        Accumulator<R> out;
        FOR_PAIRS(R / 8) {
            float2 value = unpack(x.pair(plane, half)), addend = load_pair(bias + plane * 8 + thread_channel());
            out.set(plane, half, make_float2(value.x + addend.x, value.y + addend.y));
        }
        load_x(next);
        mma(out, z, residual_weights);
        wait_mma(out);
        if (next_x.planes) {
            uint32_t *own_next_x = thread_pairs(next_x, row_tile);
            FOR_PAIRS(R / 8)
                own_next_x[(plane * PLANE + half * HALF) / 2] =
                    pack(out.pair(plane, half)[0], out.pair(plane, half)[1]);
        }
        row_tile = next;
    }
}

#define FORWARD(R, GROUPS)                                                                                      \
    extern "C" __global__ __launch_bounds__(GROUPS *WARPGROUP, 1) void layer_forward_##R(Layer layer,           \
                                                                                         Matrix<bf16> next_x) { \
        layer_forward<R, GROUPS>(layer, next_x);                                                                \
    }

FORWARD(32, 6)
#if HAS_WGMMA
FORWARD(64, 4)
FORWARD(128, 3)
#endif
