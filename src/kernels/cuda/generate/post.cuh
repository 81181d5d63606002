// What the blocks of a pipeline send each other for one team's sample. Each place is used once a sample: the next
// sample cannot start before all blocks have done their part of this one.
#pragma once
#include "job.cuh"
#include "mail.cuh"

template <int N> struct Pieces {
    uint32_t words[4 * N];

    DEVICE uint4 operator[](int i) const { return make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]); }
    DEVICE float value(int word) const { return __uint_as_float(words[word]) * GROW; }
    DEVICE Corner corner(int i) const { return {{{value(4 * i), value(4 * i + 1)}, {value(4 * i + 2), value(4 * i + 3)}}}; }
};

struct Box {
    uint4 *pieces;
    uint32_t mark;

    DEVICE uint32_t word(float value) const { return marked(__float_as_uint(value * SHRINK), mark); }

    // To the same lane of another block.
    DEVICE void send_corner(int tile, Corner values) const {
        store_relaxed(pieces + 32 * tile + lane(), make_uint4(word(values.of[0].x), word(values.of[0].y), word(values.of[1].x), word(values.of[1].y)));
    }

    // Laid out as `Vectors<bf16>`. They stay shrunk, so whoever multiplies them grows the sums.
    DEVICE void send_vectors(int tile, Corner values) const {
        for (int i = 0; i < 2; i++) {
            __nv_bfloat162 pair = __floats2bfloat162_rn(values.of[i].x * SHRINK, values.of[i].y * SHRINK);
            store_relaxed(&pieces->x + Vectors<bf16>::index(first_stream() + i, first_row(tile)) / 2, marked(reinterpret_cast<uint32_t &>(pair), mark));
        }
    }

    // As f32 [stream][row].
    DEVICE void send_rows(int tile, int rows, Corner values) const {
        for (int i = 0; i < 2; i++) {
            uint32_t *target = &pieces->x + (first_stream() + i) * rows + first_row(tile);
            store_relaxed(target, word(values.of[i].x)), store_relaxed(target + 1, word(values.of[i].y));
        }
    }

    // Starts reading pieces `first`, `first + step` and so on. Those from `end` on are zeros.
    template <int N> DEVICE Pieces<N> peek(int first, int step, int end) const {
        Pieces<N> seen;
#pragma unroll
        for (int i = 0; i < N; i++) {
            for (int word = 0; word < 4; word++) seen.words[4 * i + word] = mark;
            if (first + i * step < end) load_relaxed(seen.words + 4 * i, pieces + first + i * step);
        }
        return seen;
    }

    // Finishes a `peek`, and repeats it until the whole warp has its pieces.
    template <int N> DEVICE Pieces<N> await(Pieces<N> seen, int first, int step, int end) const {
        for (unsigned polls = 0; !have_arrived(seen.words, mark); keep_waiting(polls)) seen = peek<N>(first, step, end);
        return seen;
    }

    template <int N> DEVICE Pieces<N> receive(int first, int step, int end) const { return await(peek<N>(first, step, end), first, step, end); }
};

// One team's boxes. pipeline.rs adds up the same sizes.
struct Post {
    const Job &job;
    uint4 *start;
    uint32_t mark;

    DEVICE Post(const Job &job, uint4 *boxes, int team_pieces, int team, int time)
        : job(job), start(boxes + size_t(team) * team_pieces), mark(mark_of_use(time)) {}

    // The inputs of the head's two layers, and its output.
    DEVICE Box head(int layer) const { return {start + layer * job.skip, mark}; }
    // The residual stream and the skip sum on their way out of a block of layers.
    DEVICE Box residual(int block) const { return {start + 2 * (job.skip + job.classes + block * (job.width + job.skip)), mark}; }
    DEVICE Box skip(int block) const { return {residual(block).pieces + 2 * job.width, mark}; }
};
