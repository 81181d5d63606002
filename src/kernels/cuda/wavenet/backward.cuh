// What the kernels share that take a whole layer back. They keep the weights' gradients in registers from the first
// rows to the last. Up to 64 channels they compute the gate again, and `layer.z` holds z's gradient from the skips.
#pragma once
#include "partials.cuh"
#include "wavenet/layer.cuh"

// The gradient of x at row t is now[t] + earlier[(t + rotation) % rows]. The part through the earlier tap is stored
// where it was computed, so no block waits for another. Each layer overwrites just what it has read, which keeps both
// in the L2 cache; the rows that come round from the start are zeros. A part not yet written is an absent matrix.
struct SplitGradient {
    Matrix<bf16> now, earlier;
    int rotation;
};

struct LayerGradients {
    Partials<bf16> gate, residual;
    float2 *moments;  // [piece of 64 rows][channel], as edges.cu reads them
    int moments_pitch;
};

// A product with this gives sums over rows: channels 0 and 1 the plain sum, and channels 2 to 5 each piece's moments.
template <int ROWS> DEVICE void write_ramps(Tile<bf16, ROWS> ramps) {
    float offset = threadIdx.x % 64;
    if (threadIdx.x < ROWS)
        store_eight(ramps.at(threadIdx.x, 0),
                    threadIdx.x < 64 ? Eight{{1, 1, 1, offset}} : Eight{{1, 1, 0, 0, 1, offset}});
}

DEVICE void store_moments(const LayerGradients &out, Sums<8> &sums, int first_row, int pieces, int first_channel) {
    int piece = own_channel() / 2 - 1;
    if (piece < 0 || piece >= pieces) return;
    float2 *own = out.moments + size_t(first_row / 64 + piece) * out.moments_pitch + first_channel + own_row();
    own[0] = make_float2(sums.values[0], sums.values[1]), own[8] = make_float2(sums.values[2], sums.values[3]);
}

template <int ROWS> DEVICE uint32_t &own_pair(Tile<bf16, ROWS> tile, int plane, int half) {
    return packed_at(tile.at(own_row() + 8 * half, plane) + own_channel());
}

// The gradient of the sums behind one pair of z.
DEVICE uint2 sums_gradient_of(const Gates<bf16> &gates, const float *z_gradient) {
    return make_uint2(pack(z_gradient[0] * gates.first.by_a(), z_gradient[1] * gates.second.by_a()),
                      pack(z_gradient[0] * gates.first.by_b(), z_gradient[1] * gates.second.by_b()));
}

// From the sums and z's gradient to the sums' gradient, in `gradient` and its tile, and to z, in its tile.
template <int R, int ROWS>
DEVICE void through_gate(Sums<2 * R> &sums, Sums<R> &z_gradient, uint32_t *gradient, Tile<bf16, ROWS> gradient_tile,
                         Tile<bf16, ROWS> z) {
    FOR_PAIRS(R / 8) {
        Gates<bf16> gates(sums, plane, half);
        uint2 both = sums_gradient_of(gates, z_gradient.pair(plane, half));
        own_pair(gradient_tile, 2 * plane, half) = gradient[4 * plane + half] = both.x;
        own_pair(gradient_tile, 2 * plane + 1, half) = gradient[4 * plane + 2 + half] = both.y;
        own_pair(z, plane, half) = pack(gates.first.z(), gates.second.z());
    }
}

// What a piece reads, in shared memory.
template <int ROWS> struct PieceTiles {
    Tile<bf16, ROWS> taps, z, now, earlier;
    float *edges;
};

// Computes the sums again, and z's whole gradient. The whole gradient of the next x also takes the place of `now`.
template <int R, int ROWS>
DEVICE void up_to_gate(const Layer &layer, Piece piece, PieceTiles<ROWS> tiles, Tile<bf16, 2 * R> gate_weights,
                       Tile<bf16, R> residual_weights, Sums<2 * R> &sums, Sums<R> &z_gradient, Packed<R> &x_gradient) {
    FOR_PAIRS(R / 8)
        x_gradient.pair(plane, half) =
            add_pairs(own_pair(tiles.now, plane, half), own_pair(tiles.earlier, plane, half));
    FOR_PAIRS(R / 8) z_gradient.set(plane, half, unpack(own_pair(tiles.z, plane, half)));
    interpolate(sums, tiles.edges, tiles.edges + 2 * R, piece.offset, layer.time.hop);
    FOR_PAIRS(R / 8) own_pair(tiles.now, plane, half) = x_gradient.pair(plane, half);
    multiply<2 * R>(sums, tiles.taps, gate_weights);
    multiply(z_gradient, x_gradient, residual_weights.flipped());
    wait_for_products(sums, z_gradient);
}

// From the sums' gradient to this layer's part of `to_previous`, whose memory was read with `rotation`.
template <int R>
DEVICE void down_to_x(const Layer &layer, Piece piece, Packed<2 * R> &gradient, Packed<R> &x_gradient,
                      Tile<bf16, 2 * R> gate_weights, const SplitGradient &to_previous, int rotation) {
    Sums<2 * R> taps;
    taps.clear();
    FOR_PAIRS(R / 8) taps.set(R / 8 + plane, half, unpack(x_gradient.pair(plane, half)));
    multiply(taps, gradient, gate_weights.flipped());
    wait_for_products(taps);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int row = piece.row + own_row() + 8 * half;
        bf16 *now = to_previous.now.at(row) + own_channel();
        bf16 *earlier = to_previous.earlier.at(wrapped(to_previous.earlier, row + rotation)) + own_channel();
        bool has_earlier = row - layer.dilation >= piece.item_start();
#pragma unroll
        for (int plane = 0; plane < R / 8; plane++) {
            const float *of_earlier = taps.pair(plane, half), *of_now = taps.pair(R / 8 + plane, half);
            packed_at(earlier + plane * PLANE) = has_earlier ? pack(of_earlier[0], of_earlier[1]) : 0;
            store_pair(now + plane * PLANE, of_now[0], of_now[1]);
        }
    }
}
