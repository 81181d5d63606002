// Generation for any shape. One block generates 8 streams, and streams all weights from the L2 cache for every sample.
// Each warp's weights are stored in order of use, so its cp.async prefetch runs on across layers and samples.
#include "job.cuh"

// As in streamed.rs.
constexpr int DEEP = 12, SHALLOW = 3;

struct Streamed {
    const uint4 *weights;
    // Where each warp's chunks start, and where the last one's end.
    int starts[WARPS + 1];
    // Chunks in flight for each warp: DEEP or SHALLOW.
    int depth;
};

// A warp's ring of prefetched weights. Each lane copies only what it reads itself, so the ring needs no barrier.
struct WeightStream {
    static constexpr int CHUNK_PACKS = 64;
    const uint4 *source;
    uint4 *ring;
    int chunks, depth, next_chunk = 0, slot = 0;

    DEVICE WeightStream(const Streamed &streamed, uint4 *rings) : depth(streamed.depth) {
        source = streamed.weights + size_t(streamed.starts[warp()]) * CHUNK_PACKS + lane();
        chunks = streamed.starts[warp() + 1] - streamed.starts[warp()];
        ring = rings + warp() * depth * CHUNK_PACKS + lane();
        for (int i = 0; i < depth && chunks; i++) refill();
    }

    DEVICE void refill() {
        for (int half = 0; half < CHUNK_PACKS; half += 32)
            cp_async(ring + slot * CHUNK_PACKS + half, source + size_t(next_chunk) * CHUNK_PACKS + half);
        cp_async_commit();
        if (++next_chunk == chunks) next_chunk = 0;
        if (++slot == depth) slot = 0;
    }

    // Multiplies the warp's next tile with `width` rows of the vectors.
    template <class T> DEVICE void add(TileAccumulator<T> &acc, Vectors<T> vectors, int width) {
#pragma unroll 2
        for (int pack = 0; pack < Vectors<T>::packs_of(width); pack += 32) {
            depth == DEEP ? cp_async_wait<DEEP - 1>() : cp_async_wait<SHALLOW - 1>();
            acc.add(ring[slot * CHUNK_PACKS], ring[slot * CHUNK_PACKS + 32], vectors.packs[pack + lane()]);
            refill();
        }
    }

    template <class T> DEVICE Fragment mma(Vectors<T> vectors, int width) {
        TileAccumulator<T> acc;
        add(acc, vectors, width);
        return acc.total();
    }
};

template <class T> struct Head {
    Vectors<T> hidden;
    // [stream][classes + 4], padded to avoid bank conflicts.
    float *logits;
    unsigned *previous;

    DEVICE Head(const Job &job, SharedMemory &shared) {
        hidden = shared.vectors<T>(job.head);
        logits = shared.take<float>(STREAMS * (job.classes + 4));
        previous = shared.take<unsigned>(STREAMS);
        if (threadIdx.x < STREAMS) previous[threadIdx.x] = job.previous[blockIdx.x * STREAMS + threadIdx.x];
        __syncthreads();
    }

    DEVICE float *logits_of(const Job &job, int stream) const { return logits + stream * (job.classes + 4); }

    DEVICE void sample(const Job &job, WeightStream &stream, Vectors<T> inputs, int width, const float *biases,
                       int time) const {
        Sampler sampler(job, blockIdx.x, time);
        for (int tile = warp(); tile < job.head / TILE; tile += WARPS) {
            Fragment bias = for_both_streams(load_rows(biases, tile));
            hidden.store(tile, relu(stream.mma(inputs, width) + bias));
        }
        __syncthreads();
        for (int tile = warp(); tile < job.classes / TILE; tile += WARPS) {
            Fragment bias = for_both_streams(load_rows(biases + job.head, tile));
            Fragment total = stream.mma(hidden, job.head) + bias;
            for (int i = 0; i < 2; i++)
                *reinterpret_cast<float2 *>(logits_of(job, first_stream() + i) + first_row(tile)) = total.of[i];
        }
        __syncthreads();
        unsigned chosen = sampler.choose(job, [&](auto &own) {
#pragma unroll
            for (int i = 0; i < sizeof own / sizeof(float); i++)
                own[i] = logits_of(job, warp())[(i / 4 * 128 + 4 * lane() & job.classes - 1) + i % 4];
        });
        if (lane() == 0) previous[warp()] = chosen;
        __syncthreads();
    }

    DEVICE void save_state(const Job &job) const {
        if (threadIdx.x < STREAMS) job.previous[blockIdx.x * STREAMS + threadIdx.x] = previous[threadIdx.x];
        cp_async_wait<0>();
    }
};

// A layer is two GEMMs: the gate over both taps, then the residual and skip outputs together.
template <class T> DEVICE void wavenet(const Job &job, const Streamed &streamed) {
    const int width = job.width, gate_tiles = 2 * width / TILE, output_tiles = (width + job.skip) / TILE;
    SharedMemory shared;
    WeightStream stream(streamed, shared.take<uint4>(WARPS * streamed.depth * WeightStream::CHUNK_PACKS));
    Head<T> head(job, shared);
    Vectors<T> taps = shared.vectors<T>(2 * width), current = taps.after(width);
    Vectors<T> gated = shared.vectors<T>(width), skips = shared.vectors<T>(job.skip);
    // The residual stream and the skip sum in f32. Each lane keeps its own part.
    Fragment *totals = shared.take<Fragment>(32 * output_tiles) + lane();
    Rings<T> rings(job, blockIdx.x);
    uint4 *entry = rings.entry(0, job.clock);
    copy_packs(taps.packs, entry, rings.packs);

    for (int time = 0; time < job.frames * job.hop; time++) {
        Conditioning conditioning(job, blockIdx.x, job.layers * 2 * width, time);
        for (int tile = warp(); tile < output_tiles; tile += WARPS) {
            totals[32 * tile] = tile < width / TILE ? look_up(job, head.previous, width, tile) : Fragment{};
            if (tile < width / TILE) current.store(tile, totals[32 * tile]);
        }
        __syncthreads();
        for (int layer = 0; layer < job.layers; layer++) {
            bool last = layer + 1 == job.layers;
            copy_packs(entry, current.packs, rings.packs);
            entry = rings.entry(last ? 0 : layer + 1, job.clock + time + last);
            uint4 next_older = threadIdx.x < rings.packs ? entry[threadIdx.x] : uint4{};
            for (int tile = warp(); tile < gate_tiles; tile += WARPS) {
                auto ends = conditioning.load(layer * gate_tiles + tile);
                Fragment acc = stream.mma(taps, 2 * width);
                acc = acc + conditioning.blend(ends);
                store_gated(gated, tile, acc);
            }
            __syncthreads();
            for (int tile = warp(); tile < output_tiles; tile += WARPS) {
                Fragment bias = for_both_streams(load_rows(job.biases, layer * output_tiles + tile));
                Fragment total = stream.mma(gated, width) + totals[32 * tile] + bias;
                totals[32 * tile] = total;
                if (tile < width / TILE) current.store(tile, total);
                else if (last) skips.store(tile - width / TILE, relu(total));
            }
            if (threadIdx.x < rings.packs) taps.packs[threadIdx.x] = next_older;
            copy_packs(taps.packs, entry, rings.packs, THREADS);
            __syncthreads();
        }
        head.sample(job, stream, skips, job.skip, job.biases + job.layers * output_tiles * TILE, time);
    }
    head.save_state(job);
}

// The first layer's input GEMM is folded into the table and the edges. Two tiles hold the gates of 8 units.
template <class T> DEVICE void lstm(const Job &job, const Streamed &streamed) {
    const int width = job.width, groups = width / 8, packs = Vectors<T>::packs_of(width);
    SharedMemory shared;
    WeightStream stream(streamed, shared.take<uint4>(WARPS * streamed.depth * WeightStream::CHUNK_PACKS));
    Head<T> head(job, shared);
    Vectors<T> earlier = shared.vectors<T>(width), below = shared.vectors<T>(width), output = shared.vectors<T>(width);
    uint4 *history = job.history + size_t(blockIdx.x) * job.layers * packs;
    float2 *cells = job.cells + size_t(blockIdx.x) * job.layers * groups * 32 + lane();
    copy_packs(earlier.packs, history, packs);
    __syncthreads();

    for (int time = 0; time < job.frames * job.hop; time++) {
        Conditioning conditioning(job, blockIdx.x, 4 * width, time);
        for (int layer = 0; layer < job.layers; layer++) {
            for (int group = warp(); group < groups; group += WARPS) {
                float2 cell = cells[(layer * groups + group) * 32];
                Fragment gates[2];
                for (int half = 0; half < 2; half++) {
                    int tile = 2 * group + half;
                    if (layer == 0) {
                        auto ends = conditioning.load(tile);
                        Fragment input = look_up(job, head.previous, 4 * width, tile);
                        gates[half] = stream.mma(earlier, width) + input;
                        gates[half] = gates[half] + conditioning.blend(ends);
                    } else {
                        Fragment bias = for_both_streams(load_rows(job.biases + (layer - 1) * 4 * width, tile));
                        TileAccumulator<T> acc;
                        stream.add(acc, earlier, width);
                        stream.add(acc, below, width);
                        gates[half] = acc.total() + bias;
                    }
                }
                output.store_halved(group, advance_cells<T>(cell, gates));
                cells[(layer * groups + group) * 32] = cell;
            }
            __syncthreads();
            copy_packs(history + layer * packs, output.packs, packs);
            copy_packs(earlier.packs, job.layers == 1 ? output.packs : history + (layer + 1) % job.layers * packs,
                       packs);
            Vectors<T> spare = below;
            below = output;
            output = spare;
            __syncthreads();
        }
        head.sample(job, stream, below, width, job.biases + (job.layers - 1) * 4 * width, time);
    }
    head.save_state(job);
}

#define STEPPER(name, body)                                        \
    extern "C" __global__ void __launch_bounds__(THREADS, 1)       \
        name(Job job, const __grid_constant__ Streamed streamed) { \
        body(job, streamed);                                       \
    }
STEPPER(wavenet_bf16, wavenet<bf16>)
STEPPER(wavenet_f32, wavenet<float>)
STEPPER(lstm_bf16, lstm<bf16>)
STEPPER(lstm_f32, lstm<float>)
