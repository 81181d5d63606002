// What the fused backward kernels share. They accumulate the weight gradients in registers over all their rows. Up to
// 64 channels they recompute the gate, and `layer.z` holds the gradient that z gets from the skip connections.
#pragma once
#include "partials.cuh"
#include "wavenet/layer.cuh"

// The gradient of x at row t is now[t] + delayed[(t + rotation) % rows]. The delayed tap's part is stored at the row
// that computed it, so no block waits for another. Each layer overwrites exactly what it read, which keeps both parts
// in the L2 cache. Rows that wrap around are zeros, and a part that has not been written yet is an absent matrix.
struct SplitGradient {
    Matrix<bf16> now, delayed;
    int rotation;
};

struct LayerGradients {
    Partials<bf16> gate, residual;
    float2 *moments;  // [64-row tile][channel], as edges.cu reads them
    int moments_pitch;
};

// A B operand that reduces over rows: channels 0 and 1 give the sum, and 2 to 5 the two moments of each 64-row tile.
template <int ROWS> DEVICE void write_ramps(Tile<bf16, ROWS> ramps) {
    float offset = threadIdx.x % 64;
    if (threadIdx.x < ROWS)
        store_float8(ramps.at(threadIdx.x, 0),
                     threadIdx.x < 64 ? Float8{{1, 1, 1, offset}} : Float8{{1, 1, 0, 0, 1, offset}});
}

DEVICE void store_moments(const LayerGradients &out, Accumulator<8> &moments, int first_row, int row_tiles,
                          int first_channel) {
    int row_tile = thread_channel() / 2 - 1;
    if (row_tile < 0 || row_tile >= row_tiles) return;
    float2 *own = out.moments + size_t(first_row / 64 + row_tile) * out.moments_pitch + first_channel + thread_row();
    own[0] = make_float2(moments.values[0], moments.values[1]);
    own[8] = make_float2(moments.values[2], moments.values[3]);
}

template <int ROWS> DEVICE uint32_t &thread_pair(Tile<bf16, ROWS> tile, int plane, int half) {
    return packed_at(tile.at(thread_row() + 8 * half, plane) + thread_channel());
}

// The gradients of the tanh's and the sigmoid's pre-activations, for one pair of z.
DEVICE uint2 preact_grad_of(const Gates<bf16> &gates, const float *z_gradient) {
    return make_uint2(pack(z_gradient[0] * gates.first.dz_da(), z_gradient[1] * gates.second.dz_da()),
                      pack(z_gradient[0] * gates.first.dz_db(), z_gradient[1] * gates.second.dz_db()));
}

// The gate's backward. Writes the pre-activations' gradient to `gradient` and `gradient_tile`, and z to its tile.
template <int R, int ROWS>
DEVICE void gate_backward(Accumulator<2 * R> &preact, Accumulator<R> &z_gradient, uint32_t *gradient,
                          Tile<bf16, ROWS> gradient_tile, Tile<bf16, ROWS> z) {
    FOR_PAIRS(R / 8) {
        Gates<bf16> gates(preact, plane, half);
        uint2 both = preact_grad_of(gates, z_gradient.pair(plane, half));
        thread_pair(gradient_tile, 2 * plane, half) = gradient[4 * plane + half] = both.x;
        thread_pair(gradient_tile, 2 * plane + 1, half) = gradient[4 * plane + 2 + half] = both.y;
        thread_pair(z, plane, half) = pack(gates.first.z(), gates.second.z());
    }
}

// One pipeline stage's operands in shared memory.
template <int ROWS> struct StageTiles {
    Tile<bf16, ROWS> taps, z, now;
    float *edges;
};

// Recomputes the pre-activations, and adds the residual path to z's gradient. `x_gradient` comes in with the delayed
// part of the next layer's gradient; it and `tiles.now` leave with both parts summed.
template <int R, int ROWS>
DEVICE void recompute_preact(const Layer &layer, RowTile row_tile, StageTiles<ROWS> tiles,
                             Tile<bf16, 2 * R> gate_weights, Tile<bf16, R> residual_weights, Accumulator<2 * R> &preact,
                             Accumulator<R> &z_gradient, AFragment<R> &x_gradient) {
    FOR_PAIRS(R / 8)
        x_gradient.pair(plane, half) = add_pairs(thread_pair(tiles.now, plane, half), x_gradient.pair(plane, half));
    FOR_PAIRS(R / 8) z_gradient.set(plane, half, unpack(thread_pair(tiles.z, plane, half)));
    interpolate(preact, tiles.edges, tiles.edges + 2 * R, row_tile.offset, layer.row_index.hop);
    FOR_PAIRS(R / 8) thread_pair(tiles.now, plane, half) = x_gradient.pair(plane, half);
    mma<2 * R>(preact, tiles.taps, gate_weights);
    mma(z_gradient, x_gradient, residual_weights.transposed());
    wait_mma(preact, z_gradient);
}

// Computes x's gradient from the pre-activations', and stores it over the values that were read with `rotation`.
template <int R>
DEVICE void input_grad(const Layer &layer, RowTile row_tile, AFragment<2 * R> &gradient, AFragment<R> &x_gradient,
                       Tile<bf16, 2 * R> gate_weights, const SplitGradient &to_previous, int rotation) {
    Accumulator<2 * R> taps;
    taps.clear();
    FOR_PAIRS(R / 8) taps.set(R / 8 + plane, half, unpack(x_gradient.pair(plane, half)));
    mma(taps, gradient, gate_weights.transposed());
    wait_mma(taps);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int row = row_tile.row + thread_row() + 8 * half;
        bf16 *now = to_previous.now.at(row) + thread_channel();
        bf16 *delayed = to_previous.delayed.at(wrapped(to_previous.delayed, row + rotation)) + thread_channel();
        bool has_delayed = row - layer.dilation >= row_tile.item_start();
#pragma unroll
        for (int plane = 0; plane < R / 8; plane++) {
            const float *of_delayed = taps.pair(plane, half), *of_now = taps.pair(R / 8 + plane, half);
            packed_at(delayed + plane * PLANE) = has_delayed ? pack(of_delayed[0], of_delayed[1]) : 0;
            store_pair(now + plane * PLANE, of_now[0], of_now[1]);
        }
    }
}
