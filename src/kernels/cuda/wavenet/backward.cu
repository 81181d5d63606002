// A whole layer going back. It computes the gate again, and keeps the weights' gradients in registers from the first
// rows to the last. `layer.z` holds the gradient that z gets from the skip connections.
#include "partials.cuh"
#include "wavenet/layer.cuh"

constexpr int THREADS = 2 * GROUP;

// The gradient of x at row t is now[t] + earlier[t + shift]: the part through the earlier tap is stored where it was
// computed, so that no block waits for another.
struct SplitGradient {
    Matrix<bf16> now, earlier;
    int shift;
};

struct LayerGradients {
    Partials<bf16> gate, residual;
    float2 *moments;  // [piece of 64 rows][channel], as edges.cu reads them
    int moments_pitch;
};

// A product with this gives sums over rows: channels 0 and 1 the plain sum, and channels 2 to 5 each piece's moments.
template <int ROWS> DEVICE void write_ramps(Tile<bf16, ROWS> ramps) {
    float offset = threadIdx.x % 64;
    if (threadIdx.x < ROWS) store_eight(ramps.at(threadIdx.x, 0), threadIdx.x < 64 ? Eight{{1, 1, 1, offset}} : Eight{{1, 1, 0, 0, 1, offset}});
}

DEVICE void store_moments(const LayerGradients &out, Sums<8> &sums, int first_row, int pieces, int first_channel) {
    int piece = own_channel() / 2 - 1;
    if (piece < 0 || piece >= pieces) return;
    float2 *own = out.moments + size_t(first_row / 64 + piece) * out.moments_pitch + first_channel + own_row();
    own[0] = make_float2(sums.values[0], sums.values[1]), own[8] = make_float2(sums.values[2], sums.values[3]);
}

// Starts copying WIDTH channels of a piece's two edges, with the 64 threads numbered `lane`.
template <int WIDTH> DEVICE void load_edges(float *target, const Layer &layer, Piece piece, int first_channel, int lane) {
    if (lane < WIDTH / 2)
        copy_async(target + lane * 4, layer.edges.row(piece.frame.edge + lane / (WIDTH / 4)) + first_channel + lane % (WIDTH / 4) * 4);
}

// From the sums and z's gradient to the sums' gradient, in registers and at `own_gradient`, and to z, at `own_z`.
template <int PLANE_SIZE, int R>
DEVICE void through_gate(Sums<2 * R> &sums, Sums<R> &z_gradient, Packed<2 * R> &gradient, bf16 *own_gradient, bf16 *own_z) {
    FOR_PAIRS(R / 8) {
        Gates<bf16> gates(sums, plane, half);
        const float *slope = z_gradient.pair(plane, half);
        bf16 *of_a = own_gradient + 2 * plane * PLANE_SIZE + half * HALF;
        packed_at(of_a) = gradient.pair(2 * plane, half) = pack(slope[0] * gates.first.by_a(), slope[1] * gates.second.by_a());
        packed_at(of_a + PLANE_SIZE) = gradient.pair(2 * plane + 1, half) = pack(slope[0] * gates.first.by_b(), slope[1] * gates.second.by_b());
        store_pair(own_z + plane * PLANE_SIZE + half * HALF, gates.first.z(), gates.second.z());
    }
}

// For 32 or 64 channels. The block takes 128 rows at a time: each warpgroup has 64 of them for the gradient of x,
// and half of each weight matrix for the sums over all 128.
template <int R> DEVICE void layer_backward(const Layer &layer, const SplitGradient &from_next, const SplitGradient &to_previous, const LayerGradients &out) {
    using Rows = Tile<bf16, 128>;
    struct Stage {
        Rows taps, now, z, earlier;
        float *edges;
    };
    constexpr int STAGE_BYTES = 128 * 5 * R * 2 + 2 * 4 * R * 4, GATE_WIDTH = R == 64 ? 128 : 32;
    const int group = warpgroup(), tiles = layer.x.rows / 128, own = (group * 64 + own_row()) * 8 + own_channel();
    const int gate_output = R == 64 ? group * 64 : 0, gate_plane = R == 64 ? 0 : group * 4, residual_plane = group * (R / 16);
    SharedMemory shared;
    auto gate_weights = shared.tile<2 * R>(2 * R);
    auto residual_weights = shared.tile<R>(R);
    Rows ramps = shared.tile<128>(8);
    // The sums' gradient takes the place of `earlier` and of this spare, which lies between the two stages' `earlier`.
    char *stages = shared.next, *spare = stages + STAGE_BYTES;
    auto stage_at = [&](int odd) {
        SharedMemory memory{odd ? spare + 2 * 128 * R * 2 : stages};
        Stage stage{memory.tile<128>(2 * R), memory.tile<128>(R), memory.tile<128>(R), {}, memory.take<float>(2 * 4 * R)};
        stage.earlier = {reinterpret_cast<bf16 *>(spare) + (odd ? 128 * R : -128 * R)};
        return stage;
    };
    auto row_of = [&](int tile) {
        tile = min(tile, tiles - 1);
        return (layer.backwards ? tiles - 1 - tile : tile) * 128;
    };
    auto piece_to_load = [&](int tile) { return Piece(layer, row_of(tile) + threadIdx.x % 128 / 64 * 64); };
    auto load = [&](Stage stage, int tile, Piece piece) {
        int row = row_of(tile);
        load_taps<R, THREADS>(stage.taps, layer, row, piece);
        load_tile<R / 8, THREADS>(stage.z, layer.z, row, 0);
        load_tile<R / 8, THREADS>(stage.now, from_next.now, row, 0);
        load_tile<R / 8, THREADS>(stage.earlier, from_next.earlier, row + from_next.shift, 0);
        if (threadIdx.x < 128) load_edges<2 * R>(stage.edges + threadIdx.x / 64 * 4 * R, layer, piece, 0, threadIdx.x % 64);
    };

    load_weights(gate_weights, layer.gate_weights, 0, 0, 2 * R / 8);
    load_weights(residual_weights, layer.residual_weights, 0, 0, R / 8);
    write_ramps(ramps);
    wait_for_previous_kernel();
    load(stage_at(0), blockIdx.x, piece_to_load(blockIdx.x));
    commit_copies();
    Piece next = piece_to_load(blockIdx.x + gridDim.x);

    Sums<GATE_WIDTH> gate_gradient;
    Sums<R / 2> residual_gradient;
    Sums<8> bias_gradient;
    gate_gradient.clear(), residual_gradient.clear(), bias_gradient.clear();
    for (int tile = blockIdx.x, odd = 0; tile < tiles; tile += gridDim.x, odd ^= 1) {
        Stage stage = stage_at(odd);
        Rows sums_gradient{reinterpret_cast<bf16 *>(spare) - (odd ? 0 : 128 * R)};
        Piece piece(layer, row_of(tile) + group * 64);
        wait_for_copies<0>();
        publish_tiles();
        __syncthreads();
        if (tile + gridDim.x < tiles) load(stage_at(odd ^ 1), tile + gridDim.x, next);
        commit_copies();
        next = piece_to_load(tile + 2 * gridDim.x);

        Sums<2 * R> sums;
        const float *edges = stage.edges + group * 4 * R;
        interpolate(sums, edges, edges + 2 * R, piece.offset, 1.0f / layer.time.hop);
        multiply<2 * R>(sums, stage.taps.from(group * 64, 0), gate_weights);
        Packed<R> x_gradient;
        Sums<R> z_gradient;
        FOR_PAIRS(R / 8) {
            int at = own + plane * PLANE + half * HALF;
            packed_at(stage.now.data + at) = x_gradient.pair(plane, half) = add_pairs(packed_at(stage.now.data + at), packed_at(stage.earlier.data + at));
            z_gradient.set(plane, half, load_pair(stage.z.data + at));
        }
        multiply(z_gradient, x_gradient, residual_weights.flipped());
        wait_for_products(sums, z_gradient);

        Packed<2 * R> gradient;
        through_gate<PLANE>(sums, z_gradient, gradient, sums_gradient.data + own, stage.z.data + own);
        publish_tiles();
        Sums<2 * R> taps_gradient;
        Sums<8> moments;
        taps_gradient.clear(), moments.clear();
        FOR_PAIRS(R / 8) taps_gradient.set(R / 8 + plane, half, unpack(x_gradient.pair(plane, half)));
        multiply(taps_gradient, gradient, gate_weights.flipped());
        __syncthreads();
        multiply<128>(gate_gradient, sums_gradient.from(0, gate_output / 8).flipped(), stage.taps.from(0, gate_plane).flipped());
        multiply<128>(moments, sums_gradient.from(0, gate_output / 8).flipped(), ramps.flipped());
        // With 32 channels these two read past `now` into `z`, for rows of the result that are never stored.
        multiply<128>(residual_gradient, stage.now.flipped(), stage.z.from(0, residual_plane).flipped());
        multiply<128>(bias_gradient, stage.now.flipped(), ramps.flipped());

        wait_for_products<4>(taps_gradient);
        int row = piece.row + own_row();
        bf16 *now = to_previous.now.at(row) + own_channel(), *earlier = to_previous.earlier.at(row) + own_channel();
        FOR_PAIRS(R / 8) {
            const float *of_earlier = taps_gradient.pair(plane, half), *of_now = taps_gradient.pair(R / 8 + plane, half);
            bool has_earlier = row + 8 * half - layer.dilation >= piece.item_start();
            packed_at(earlier + plane * PLANE + half * HALF) = has_earlier ? pack(of_earlier[0], of_earlier[1]) : 0;
            store_pair(now + plane * PLANE + half * HALF, of_now[0], of_now[1]);
        }
        wait_for_products(gate_gradient, moments, residual_gradient, bias_gradient);
        if (R == 64 || group == 0) store_moments(out, moments, row_of(tile), 2, gate_output);
    }
    wait_for_copies<0>();
    out.gate.store(blockIdx.x, gate_output, gate_plane, gate_gradient);
    out.residual.store(blockIdx.x, 0, residual_plane, residual_gradient);
    if (group == 0) out.residual.store_bias(blockIdx.x, 0, bias_gradient);
}

#define BACKWARD(R, BLOCKS)                                                                               \
    extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void layer_backward_##R(                     \
        Layer layer, SplitGradient from_next, SplitGradient to_previous, LayerGradients out) {            \
        layer_backward<R>(layer, from_next, to_previous, out);                                            \
    }

BACKWARD(32, 2)
BACKWARD(64, 1)

// For 128 channels, whose weight gradients outgrow one block's registers. Two blocks take the same 64 rows, and each of
// their four warpgroups 32 channels of z. The sums' gradient is written out, for a product to carry on to x.
extern "C" __global__ __launch_bounds__(THREADS, 1) void gate_backward_128(Layer layer, Matrix<bf16> from_next,
                                                                           Matrix<bf16> sums_gradient_out, LayerGradients out) {
    constexpr int R = 128;
    using Rows = Tile<bf16, 64>;
    struct Stage {
        Rows taps, x_gradient, z;
        float *edges;
    };
    const int group = warpgroup(), side = blockIdx.x % 2, quarter = 2 * side + group, part = blockIdx.x / 2, parts = gridDim.x / 2;
    const int pieces = layer.x.rows / 64, own = own_row() * 8 + own_channel();
    SharedMemory shared;
    auto gate_weights = shared.tile<R>(2 * R);
    auto residual_weights = shared.tile<R>(R / 2);
    Rows ramps = shared.tile<64>(8), sums_gradient = shared.tile<64>(R).from(0, group * 8);
    auto stage_at = [&](int odd) {
        SharedMemory memory{shared.next + odd * (64 * (3 * R + R / 2) * 2 + 2 * R * 4)};
        return Stage{memory.tile<64>(2 * R), memory.tile<64>(R), memory.tile<64>(R / 2), memory.take<float>(2 * R)};
    };
    auto piece_at = [&](int index) {
        index = min(index, pieces - 1);
        return Piece(layer, (layer.backwards ? pieces - 1 - index : index) * 64);
    };
    auto load = [&](Stage stage, Piece piece) {
        load_taps<R, THREADS>(stage.taps, layer, piece.row, piece);
        load_tile<R / 8, THREADS>(stage.x_gradient, from_next, piece.row, 0);
        load_tile<R / 16, THREADS>(stage.z, layer.z, piece.row, side * (R / 16));
        load_edges<R>(stage.edges, layer, piece, side * R, threadIdx.x);
    };

    load_weights(gate_weights, layer.gate_weights, side * R, 0, 2 * R / 8);
    load_weights(residual_weights, layer.residual_weights, 0, side * (R / 16), R / 16);
    write_ramps(ramps);
    wait_for_previous_kernel();
    Piece piece = piece_at(part), next = piece_at(part + parts);
    load(stage_at(0), piece);
    commit_copies();

    Sums<2 * R> gate_gradient;
    Sums<64> residual_gradient;
    Sums<8> bias_gradient;
    gate_gradient.clear(), residual_gradient.clear(), bias_gradient.clear();
    for (int index = part, odd = 0; index < pieces; index += parts, odd ^= 1) {
        Stage stage = stage_at(odd);
        wait_for_copies<0>();
        publish_tiles();
        __syncthreads();

        Sums<64> sums;
        Sums<32> z_gradient;
        bf16 *own_z = stage.z.at(0, group * 4) + own;
        interpolate(sums, stage.edges + group * 64, stage.edges + R + group * 64, piece.offset, 1.0f / layer.time.hop);
        FOR_PAIRS(4) z_gradient.set(plane, half, load_pair(own_z + plane * Rows::PLANE_SIZE + half * HALF));
        multiply<2 * R>(sums, stage.taps, gate_weights.from(group * 64, 0));
        multiply<R>(z_gradient, stage.x_gradient, residual_weights.from(0, group * 4).flipped());
        if (index + parts < pieces) load(stage_at(odd ^ 1), next);
        commit_copies();
        Piece after_next = piece_at(index + 2 * parts);
        wait_for_products(sums, z_gradient);

        Packed<64> gradient;
        through_gate<Rows::PLANE_SIZE>(sums, z_gradient, gradient, sums_gradient.data + own, own_z);
        publish_tiles();
        __syncthreads();
        Sums<8> moments;
        moments.clear();
        auto own_outputs = stage.x_gradient.from(0, group * 8).flipped();
        multiply<64>(moments, sums_gradient.flipped(), ramps.flipped());
        multiply<64>(gate_gradient, sums_gradient.flipped(), stage.taps.flipped());
        multiply<64>(residual_gradient, own_outputs, stage.z.flipped());
        multiply<64>(bias_gradient, own_outputs, ramps.flipped());
        bf16 *own_out = sums_gradient_out.at(piece.row + own_row(), quarter * 8) + own_channel();
        FOR_PAIRS(8) packed_at(own_out + plane * PLANE + half * HALF) = gradient.pair(plane, half);
        wait_for_products(moments, gate_gradient, residual_gradient, bias_gradient);
        store_moments(out, moments, piece.row, 1, quarter * 64);
        piece = next, next = after_next;
    }
    wait_for_copies<0>();
    out.gate.store(part, quarter * 64, 0, gate_gradient);
    out.residual.store(part, group * 64, side * 8, residual_gradient);
    if (side == 0) out.residual.store_bias(part, group * 64, bias_gradient);
}
