// The arguments of a generation launch, and the parts of a step that all kernels share: conditioning and sampling.
#pragma once
#include "skinny_gemm.cuh"

// Laid out as `Job` in job.rs, which explains the fields.
struct Job {
    const float *edges, *table, *biases, *draws;
    const unsigned *forced;
    unsigned *previous, *sampled;
    float *logits;
    uint4 *history;
    float2 *cells;
    int streams, frames, hop, edges_per_stream;
    unsigned clock;
    float inverse_temperature, tail_cut;
    int layers, dilation_cycle, width, skip, head, classes;
};

// Interpolates between the two frame edges around a sample, for a lane's streams. Padding streams repeat the last.
struct Conditioning {
    const float *edge[2];
    int width;
    float part;

    DEVICE Conditioning(const Job &job, int batch, int width, int time) : width(width) {
        part = __fdividef(time % job.hop, job.hop);
        for (int i = 0; i < 2; i++) {
            size_t stream = min(batch * STREAMS + first_stream() + i, job.streams - 1);
            edge[i] = job.edges + (stream * job.edges_per_stream + time / job.hop) * width;
        }
    }

    // `load` and `blend` are separate so that a GEMM between them can hide the loads' latency.
    struct Ends {
        Fragment left, right;
    };

    DEVICE Ends load(int tile) const {
        return {{{load_rows(edge[0], tile), load_rows(edge[1], tile)}},
                {{load_rows(edge[0] + width, tile), load_rows(edge[1] + width, tile)}}};
    }

    DEVICE Fragment blend(Ends ends) const {
        for (int i = 0; i < 2; i++) {
            ends.left.of[i].x += part * (ends.right.of[i].x - ends.left.of[i].x);
            ends.left.of[i].y += part * (ends.right.of[i].y - ends.left.of[i].y);
        }
        return ends.left;
    }
};

// Embedding lookup: the rows of the job's table for the previous classes of the lane's streams.
DEVICE Fragment look_up(const Job &job, const unsigned *previous, int width, int tile) {
    auto rows = [&](int i) { return load_rows(job.table + size_t(previous[first_stream() + i]) * width, tile); };
    return {{rows(0), rows(1)}};
}

// A WaveNet's gate, from a tile in which each tanh row is followed by its sigmoid row.
template <class T> DEVICE void store_gated(Vectors<T> gated, int tile, Fragment acc) {
    auto gate = [](float2 pair) { return tanh_in<T>(pair.x) * sigmoid_in<T>(pair.y); };
    gated.store_halved(tile, make_float2(gate(acc.of[0]), gate(acc.of[1])));
}

// One LSTM unit's step in two streams. `gates` holds (input, forget), then (cell, output) pre-activations. Returns h.
template <class T> DEVICE float2 advance_cells(float2 &cells, const Fragment (&gates)[2]) {
    auto advance = [&](float &cell, int i) {
        cell = sigmoid_in<T>(gates[0].of[i].y) * cell + sigmoid_in<T>(gates[0].of[i].x) * tanh_in<T>(gates[1].of[i].x);
        return sigmoid_in<T>(gates[1].of[i].y) * tanh_in<T>(cell);
    };
    return make_float2(advance(cells.x, 0), advance(cells.y, 1));
}

DEVICE float warp_maximum(float x) {
    // Inverting a negative float's low 31 bits makes integer order match float order, and is its own inverse.
    auto flip = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
    return __int_as_float(flip(__reduce_max_sync(~0u, flip(__float_as_int(x)))));
}

// Inverse-CDF sampling, warp w for stream w. Logits come in packs of four, and lane l takes packs l, l + 32 and so on.
// The output layer's rows are permuted so that those are consecutive classes.
struct Sampler {
    size_t offset;
    bool real;
    float draw;
    unsigned forced;

    DEVICE Sampler(const Job &job, int batch, int time) {
        int stream = batch * STREAMS + warp();
        real = stream < job.streams;
        offset = size_t(stream) * job.frames * job.hop + time;
        draw = real ? job.draws[offset] : 0;
        forced = real && job.forced ? job.forced[offset] : 0;
    }

    // Records the sample and returns the class to feed back. `read` fills an array with the lane's logits.
    template <class Read> DEVICE unsigned choose(const Job &job, Read read) const {
        if (!real) return 0;
        const unsigned chosen = job.classes == 256    ? draw_among<8>(job, read)
                                : job.classes == 512  ? draw_among<16>(job, read)
                                : job.classes == 1024 ? draw_among<32>(job, read)
                                                      : draw_among<4>(job, read);
        if (lane() == 0) job.sampled[offset] = chosen;
        return job.forced ? forced : chosen;
    }

    template <int OWN, class Read> DEVICE unsigned draw_among(const Job &job, Read read) const {
        float own[OWN], largest = -INFINITY, mass = 0;
        read(own);
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            if (OWN == 4 && lane() * OWN >= job.classes) own[i] = -INFINITY;
            else if (job.logits) job.logits[offset * job.classes + lane() * OWN + i] = own[i];
            largest = fmaxf(largest, own[i]);
        }
        largest = warp_maximum(largest);
#pragma unroll
        for (float &odds : own) {
            odds = exp2_approximate((odds - largest) * job.inverse_temperature * float(M_LOG2E));
            mass += odds = odds >= job.tail_cut ? odds : 0;
        }
        float through = mass;
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            float lower = __shfl_up_sync(~0u, through, distance);
            if (lane() >= distance) through += lower;
        }
        float target = draw * __shfl_sync(~0u, through, 31), before = __shfl_up_sync(~0u, through, 1);
        if (lane() == 0) before = 0;
        // Take the last class whose CDF starts at or below the target: unlike the first that passes it, one always
        // exists.
        unsigned chosen = 0;
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            if (own[i] > 0 && before <= target) chosen = lane() * OWN + i;
            before += own[i];
        }
        return __reduce_max_sync(~0u, chosen);
    }
};

// Each WaveNet layer's past inputs, in a ring buffer as long as its dilation.
template <class T> struct Rings {
    uint4 *start;
    int packs, cycle;

    DEVICE Rings(const Job &job, int batch) : packs(Vectors<T>::packs_of(job.width)), cycle(job.dilation_cycle) {
        start = job.history + batch * entries_before(job.layers) * packs;
    }

    DEVICE size_t entries_before(int layer) const {
        return size_t(layer / cycle) * ((size_t(1) << min(cycle, 31)) - 1) + (1u << layer % cycle) - 1;
    }

    // A ring's first entry, and the mask that wraps a clock into it.
    DEVICE uint2 offset(int layer) const { return make_uint2(entries_before(layer), (1u << layer % cycle) - 1); }

    // The entry that holds the input from one dilation before `clock`. The input at `clock` then overwrites it.
    DEVICE uint4 *entry(int layer, unsigned clock) const {
        return start + size_t(offset(layer).x + (clock & offset(layer).y)) * packs;
    }
};
