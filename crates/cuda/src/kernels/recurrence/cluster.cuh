// What the LSTM's persistent forward and backward kernels share.
//
// A cluster (the blocks along x of a cooperative grid; not Hopper's hardware cluster) takes a group of 8 items, the N
// of one mma, through all their time steps. Each block owns PLANES planes of 8 hidden units, and keeps their recurrent
// weights in registers. The hidden axis is also cut into slices of 16 units, which go round-robin to a block's warps.
// After each step the blocks exchange values through the L2 cache.
#pragma once
#include "mailbox.cuh"
#include "random.cuh"
#include "tile.cuh"

// As in mod.rs and packing.rs.
constexpr int WARPS = 8, THREADS = 32 * WARPS, ITEMS = 8;
// How many rows ahead the loop prefetches its operands to the L2 cache.
constexpr int LOOKAHEAD = 4 * ITEMS;

// Up to 8 items, longest first. A time step has a row for each item that has not ended.
struct Group {
    int first_row, end_row;
    int lengths[ITEMS], items[ITEMS];
};

// Laid out as `Loop` in mod.rs, which explains the fields.
template <class T> struct Loop {
    Matrix<T> weights, gates, output, previous, forget_complement, dh_dc;
    const Group *groups;
    uint32_t *mailboxes;
    const uint32_t *dropout_keys;
    float *state;
    int group_count, hidden, state_pitch;
    uint32_t dropout_threshold;
    float dropout_scale;

    DEVICE int planes() const { return output.planes; }
    DEVICE int slices() const { return output.planes / 2; }
};

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int warp() { return __shfl_sync(~0u, int(threadIdx.x / 32), 0); }

// N values of type T, packed in 32-bit words.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Words {
    static constexpr int COUNT = N * sizeof(T) / 4;
    uint32_t at[COUNT];

    DEVICE static Words &in(T *address) { return *reinterpret_cast<Words *>(address); }

    DEVICE float2 pair(int index) const {
        if constexpr (sizeof(T) == 2) return unpack(at[index]);
        else return make_float2(__uint_as_float(at[2 * index]), __uint_as_float(at[2 * index + 1]));
    }

    DEVICE void set_pair(int index, float first, float second) {
        if constexpr (sizeof(T) == 2) at[index] = pack(first, second);
        else at[2 * index] = __float_as_uint(first), at[2 * index + 1] = __float_as_uint(second);
    }
};

template <class T> DEVICE Words<T, 2> pair_of(float first, float second) {
    Words<T, 2> pair;
    pair.set_pair(0, first, second);
    return pair;
}

// acc[16 × 8] += a[16 × 16] × b[16 × 8]. Pair i of `a` is in half i % 2 of M and half i / 2 of K.
DEVICE void mma_tile(float *acc, const Words<bf16, 8> &a, const uint32_t *b) { mma_bf16(acc, a.at, b[0], b[1]); }

DEVICE void mma_tile(float *acc, const Words<float, 8> &a, const uint32_t *b) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t a_high[4], a_low[4], b_high[2], b_low[2];
#pragma unroll
        for (int i = 0; i < 4; i++)
            split_tf32(__uint_as_float(a.at[4 * half + i % 2 * 2 + i / 2]), a_high[i], a_low[i]);
#pragma unroll
        for (int i = 0; i < 2; i++) split_tf32(__uint_as_float(b[2 * half + i]), b_high[i], b_low[i]);
        mma_tf32(acc, a_low, b_high[0], b_high[1]);
        mma_tf32(acc, a_high, b_low[0], b_low[1]);
        mma_tf32(acc, a_high, b_high[0], b_high[1]);
    }
}

// A thread's weights: 2 × PLANES fragments for each of its warp's slices, which it takes PLANES at a time. The first
// HELD slices stay in registers, and the others are reloaded through the L1 cache.
template <class T, int PLANES> struct RecurrentWeights {
    static constexpr int TILES = 2 * PLANES, HELD = PLANES == 2 ? 2 : sizeof(T) == 2 ? 3 : 1;
    Words<T, 8> held[HELD][TILES];
    T *row;

    DEVICE RecurrentWeights(Matrix<T> weights) : row(weights.at(blockIdx.x * THREADS + threadIdx.x)) {
#pragma unroll
        for (int i = 0; i < HELD * TILES; i++) held[i / TILES][i % TILES] = Words<T, 8>::in(row + i * PLANE);
    }

    template <bool IS_FIRST> DEVICE Words<T, 8> fragment(int first_slice, int slice, int tile) const {
        if (IS_FIRST && slice < HELD) return held[slice][tile];
        return Words<T, 8>::in(row + ((first_slice + slice) * TILES + tile) * PLANE);
    }
};

// Carries pairs of values between the blocks of a cluster. It is double-buffered: a block sends again only after it has
// received from all the others, and by then they have read the older buffer.
template <class T> struct Mailbox {
    using Pair = Words<T, 2>;
    static constexpr int SLOT = 32 * Pair::COUNT;
    uint32_t *buffers;
    unsigned buffer_words, exchange = 0;

    // A slot has a pair for each lane.
    DEVICE Mailbox(uint32_t *memory, int slots) : buffer_words(slots * SLOT) {
        buffers = memory + size_t(blockIdx.y) * 2 * buffer_words + lane();
    }

    DEVICE uint32_t *buffer() const { return buffers + exchange % 2 * buffer_words; }
    DEVICE uint32_t tag() const { return tag_of_use(exchange / 2); }

    DEVICE void send(int slot, Pair pair) const {
#pragma unroll
        for (int i = 0; i < Pair::COUNT; i++) store_relaxed(buffer() + slot * SLOT + 32 * i, tagged(pair.at[i], tag()));
    }

    // Waits for pair i from slot `first + offset(i)`. Pairs whose offset reaches `limit` are zero.
    template <int N, class Offset>
    DEVICE void receive(Words<T, 2 * N> &pairs, int first, int limit, Offset offset) const {
        const uint32_t *source = buffer() + first * SLOT, expected = tag();
#pragma unroll
        for (uint32_t &word : pairs.at) word = expected;
        for (unsigned polls = 0;; count_poll(polls)) {
#pragma unroll
            for (int i = 0; i < N * Pair::COUNT; i++) {
                int slot = offset(i / Pair::COUNT);
                if (slot < limit) pairs.at[i] = load_relaxed(source + slot * SLOT + i % Pair::COUNT * 32);
            }
            if (have_arrived(pairs.at, expected)) return untag(pairs.at);
        }
    }
};

// The cells that a thread owns: warp p has the block's plane p, and each lane two neighbouring units of one item.
template <int PLANES> struct Cells {
    int plane, item_in_group = lane() / 4;
    bool exist;

    DEVICE Cells(int planes) : plane(blockIdx.x * PLANES + warp()) { exist = warp() < PLANES && plane < planes; }

    DEVICE int unit() const { return plane * 8 + thread_channel(); }
    template <class T> DEVICE Words<T, 2> &pair(const Matrix<T> &matrix, int row) const {
        return Words<T, 2>::in(matrix.at(row, plane) + thread_channel());
    }
    // Input, forget, cell and output gate of the first unit, then of the second.
    template <class T> DEVICE Words<T, 8> &gates(const Matrix<T> &matrix, int row) const {
        return Words<T, 8>::in(matrix.at(row, unit() / 2));
    }

    // Visits the padding rows after the last group, divided among the clusters.
    template <class T, class Visit> DEVICE void for_padding_rows(const Loop<T> &loop, Visit visit) const {
        int first = loop.groups[loop.group_count - 1].end_row + blockIdx.y * ITEMS + item_in_group;
        for (int row = first; exist && row < loop.output.rows; row += gridDim.y * ITEMS) visit(row);
    }
};

// How many of the group's items are still running at `step`. Each lane passes its own item's length.
DEVICE int rows_at(int step, int length) { return __popc(__ballot_sync(~0u, step < length)) / 4; }

// The dropout multipliers of two neighbouring units.
template <class T> DEVICE float2 dropout(const Loop<T> &loop, uint32_t key, int step, int unit) {
    if (!loop.dropout_keys) return make_float2(1, 1);
    auto factor = [&](int unit) {
        return hash32(key, uint32_t(step) * loop.hidden + unit) < loop.dropout_threshold ? 0 : loop.dropout_scale;
    };
    return make_float2(factor(unit), factor(unit + 1));
}

#define LOOP_KERNEL(NAME, PLANES, SUFFIX, T)                               \
    extern "C" __global__ void __launch_bounds__(THREADS, 1)               \
        NAME##_##PLANES##_##SUFFIX(const __grid_constant__ Loop<T> loop) { \
        NAME<T, PLANES>(loop);                                             \
    }
#define LOOP_KERNELS(NAME)           \
    LOOP_KERNEL(NAME, 2, bf16, bf16) \
    LOOP_KERNEL(NAME, 5, bf16, bf16) \
    LOOP_KERNEL(NAME, 2, f32, float) \
    LOOP_KERNEL(NAME, 5, f32, float)
