// Communication between the blocks of a generation pipeline. Mailboxes are double-buffered by sample. That is safe
// because a sample starts only when all blocks have finished the previous one, and so have read the one before that.
#pragma once
#include "job.cuh"
#include "mailbox.cuh"

template <int N> struct Packs {
    uint32_t words[4 * N];

    DEVICE uint4 operator[](int i) const {
        return make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
    }
    DEVICE float value(int word) const { return __uint_as_float(words[word]) * SCALE_UP; }
    DEVICE Fragment fragment(int i) const {
        return {{{value(4 * i), value(4 * i + 1)}, {value(4 * i + 2), value(4 * i + 3)}}};
    }
};

struct Mailbox {
    uint4 *packs;
    uint32_t tag;

    DEVICE uint32_t word(float value) const { return tagged(__float_as_uint(value * SCALE_DOWN), tag); }

    // Sends a fragment to the same lane of another block.
    DEVICE void send_fragment(int tile, Fragment values) const {
        store_relaxed(packs + 32 * tile + lane(), make_uint4(word(values.of[0].x), word(values.of[0].y),
                                                             word(values.of[1].x), word(values.of[1].y)));
    }

    // Sends in the layout of `Vectors<bf16>`. The values stay scaled down, and the receiver scales up its GEMM's
    // result.
    DEVICE void send_pair(int stream, int row, float2 values) const {
        __nv_bfloat162 pair = __floats2bfloat162_rn(values.x * SCALE_DOWN, values.y * SCALE_DOWN);
        store_relaxed(&packs->x + Vectors<bf16>::index(stream, row) / 2,
                      tagged(reinterpret_cast<uint32_t &>(pair), tag));
    }

    DEVICE void send_vectors(int tile, Fragment values) const {
        for (int i = 0; i < 2; i++) send_pair(first_stream() + i, first_row(tile), values.of[i]);
    }

    // For a gated tile, where two rows gave one value. Lanes with neighbouring values swap, to send a pair each.
    DEVICE void send_halved(int tile, float2 values) const {
        const int odd = lane() / 4 % 2;
        const float other = __shfl_xor_sync(~0u, odd ? values.x : values.y, 4);
        send_pair(first_stream() + odd, first_row(tile) / 2 - odd,
                  odd ? make_float2(other, values.y) : make_float2(values.x, other));
    }

    // Sends as f32 [stream][row].
    DEVICE void send_rows(int tile, int rows, Fragment values) const {
        for (int i = 0; i < 2; i++) {
            uint32_t *target = &packs->x + (first_stream() + i) * rows + first_row(tile);
            store_relaxed(target, word(values.of[i].x)), store_relaxed(target + 1, word(values.of[i].y));
        }
    }

    // Issues the loads of packs `first`, `first + step` and so on, without waiting. Packs from `end` on read as zeros.
    template <int N> DEVICE Packs<N> peek(int first, int step, int end) const {
        Packs<N> seen;
#pragma unroll
        for (uint32_t &word : seen.words) word = tag;
        read(seen, first, step, end);
        return seen;
    }

    template <int N> DEVICE void read(Packs<N> &seen, int first, int step, int end) const {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (first + i * step < end) load_relaxed(seen.words + 4 * i, packs + first + i * step);
    }

    // Completes a `peek`: polls until every lane's packs have arrived.
    template <int N> DEVICE Packs<N> await(Packs<N> seen, int first, int step, int end) const {
        for (unsigned polls = 0; !have_arrived(seen.words, tag); count_poll(polls)) read(seen, first, step, end);
        untag(seen.words);
        return seen;
    }

    template <int N> DEVICE Packs<N> receive(int first, int step, int end) const {
        return await(peek<N>(first, step, end), first, step, end);
    }
};

// Laid out as `Parameters` in pipeline.rs.
struct Pipeline {
    // All matrices, packed tile by tile, and where the head's begin.
    const uint4 *weights, *head_weights;
    const float *head_biases;
    uint4 *mailboxes;
    int endpoint_packs, layer_blocks, head_inputs;
    // The first block also samples, so it gets this many fewer WaveNet layers, which may leave it none.
    int offloaded_layers;
};

// The mailboxes of one batch at one time step. The launcher adds up the same sizes.
struct Endpoint {
    const Job &job;
    uint4 *start;
    uint32_t tag;

    DEVICE Endpoint(const Job &job, const Pipeline &pipeline, int batch, int time)
        : job(job), start(pipeline.mailboxes + size_t(2 * batch + (time & 1)) * pipeline.endpoint_packs),
          tag(tag_of_use(time >> 1)) {}

    DEVICE Mailbox logits() const { return {start, tag}; }
    DEVICE Mailbox head_input(int layer) const { return {start + 2 * job.classes + (layer ? 0 : job.head), tag}; }

    // A WaveNet's residual stream and skip sum, as block `block` sends them.
    DEVICE Mailbox residual(int block) const {
        return {head_input(0).packs + job.skip + 2 * block * (job.width + job.skip), tag};
    }
    DEVICE Mailbox skip(int block) const { return {residual(block).packs + 2 * job.width, tag}; }

    // An LSTM layer's output. The last one's is the head's input.
    DEVICE Mailbox output(int layer) const { return {head_input(0).packs + (job.layers - 1 - layer) * job.width, tag}; }
};
