// What the blocks of a pipeline send each other for one team's sample. Two sets of boxes take turns: a sample
// cannot start before all blocks have done their part of the last one, so they have read all of the one before it.
#pragma once
#include "job.cuh"
#include "mail.cuh"

template <int N> struct Pieces {
    uint32_t words[4 * N];

    DEVICE uint4 operator[](int i) const {
        return make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
    }
    DEVICE float value(int word) const { return __uint_as_float(words[word]) * GROW; }
    DEVICE Corner corner(int i) const {
        return {{{value(4 * i), value(4 * i + 1)}, {value(4 * i + 2), value(4 * i + 3)}}};
    }
};

struct Box {
    uint4 *pieces;
    uint32_t mark;

    DEVICE uint32_t word(float value) const { return marked(__float_as_uint(value * SHRINK), mark); }

    // To the same lane of another block.
    DEVICE void send_corner(int tile, Corner values) const {
        store_relaxed(pieces + 32 * tile + lane(), make_uint4(word(values.of[0].x), word(values.of[0].y),
                                                              word(values.of[1].x), word(values.of[1].y)));
    }

    // Laid out as `Vectors<bf16>`. They stay shrunk, so whoever multiplies them grows the sums.
    DEVICE void send_pair(int stream, int row, float2 values) const {
        __nv_bfloat162 pair = __floats2bfloat162_rn(values.x * SHRINK, values.y * SHRINK);
        store_relaxed(&pieces->x + Vectors<bf16>::index(stream, row) / 2,
                      marked(reinterpret_cast<uint32_t &>(pair), mark));
    }

    DEVICE void send_vectors(int tile, Corner values) const {
        for (int i = 0; i < 2; i++) send_pair(first_stream() + i, first_row(tile), values.of[i]);
    }

    // For a tile whose pairs of rows each gave one value. The lanes of neighbouring values take a stream each.
    DEVICE void send_halved(int tile, float2 values) const {
        const int odd = lane() / 4 % 2;
        const float other = __shfl_xor_sync(~0u, odd ? values.x : values.y, 4);
        send_pair(first_stream() + odd, first_row(tile) / 2 - odd,
                  odd ? make_float2(other, values.y) : make_float2(values.x, other));
    }

    // As f32 [stream][row].
    DEVICE void send_rows(int tile, int rows, Corner values) const {
        for (int i = 0; i < 2; i++) {
            uint32_t *target = &pieces->x + (first_stream() + i) * rows + first_row(tile);
            store_relaxed(target, word(values.of[i].x)), store_relaxed(target + 1, word(values.of[i].y));
        }
    }

    // Starts reading pieces `first`, `first + step` and so on. Those from `end` on will be zeros.
    template <int N> DEVICE Pieces<N> peek(int first, int step, int end) const {
        Pieces<N> seen;
#pragma unroll
        for (uint32_t &word : seen.words) word = mark;
        read(seen, first, step, end);
        return seen;
    }

    template <int N> DEVICE void read(Pieces<N> &seen, int first, int step, int end) const {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (first + i * step < end) load_relaxed(seen.words + 4 * i, pieces + first + i * step);
    }

    // Finishes a `peek`, and repeats it until the whole warp has its pieces.
    template <int N> DEVICE Pieces<N> await(Pieces<N> seen, int first, int step, int end) const {
        for (unsigned polls = 0; !have_arrived(seen.words, mark); keep_waiting(polls)) read(seen, first, step, end);
        unmark(seen.words);
        return seen;
    }

    template <int N> DEVICE Pieces<N> receive(int first, int step, int end) const {
        return await(peek<N>(first, step, end), first, step, end);
    }
};

// Laid out as `Parameters` in pipeline.rs.
struct Pipeline {
    // Every matrix of the network, tile by tile, and where the head's begin.
    const uint4 *weights, *head_weights;
    const float *head_biases;
    uint4 *boxes;
    int post_pieces, layer_blocks, head_inputs;
    // How many of a WaveNet's layers the first block is spared because it samples. That may be all of its share.
    int spared_layers;
};

// One team's boxes for one sample. pipeline.rs adds up the same sizes.
struct Post {
    const Job &job;
    uint4 *start;
    uint32_t mark;

    DEVICE Post(const Job &job, const Pipeline &pipeline, int team, int time)
        : job(job), start(pipeline.boxes + size_t(2 * team + (time & 1)) * pipeline.post_pieces),
          mark(mark_of_use(time >> 1)) {}

    DEVICE Box logits() const { return {start, mark}; }
    DEVICE Box head_input(int layer) const { return {start + 2 * job.classes + (layer ? 0 : job.head), mark}; }

    // A WaveNet's residual stream and skip sum, on their way out of a block of layers.
    DEVICE Box residual(int block) const {
        return {head_input(0).pieces + job.skip + 2 * block * (job.width + job.skip), mark};
    }
    DEVICE Box skip(int block) const { return {residual(block).pieces + 2 * job.width, mark}; }

    // An LSTM layer's output. The last one's is the head's input.
    DEVICE Box output(int layer) const { return {head_input(0).pieces + (job.layers - 1 - layer) * job.width, mark}; }
};
