// WaveNet generation as a pipeline, with a few layers in each block.
//
// The critical path is a chain of small dependent GEMMs, whose weights are in registers. The delayed taps (before the
// sample arrives) and the skips (after it has left) are off that path, and read their weights from shared memory.
#include "pipeline.cuh"

// Up to MAX_LAYERS consecutive layers of WIDTH residual channels. All warps work on the gates and skips. Where there
// are fewer residual tiles than warps, sets of warps take the layers' residual GEMMs in turn, to save registers.
template <int WIDTH, int MAX_LAYERS> struct Layers {
    static constexpr int CHUNKS = WIDTH / 32, GATE_TILES = WIDTH / 8, RESIDUAL_TILES = WIDTH / TILE;
    static constexpr int OWN_GATES = (GATE_TILES + WARPS - 1) / WARPS, WARP_SETS = WARPS / RESIDUAL_TILES;
    static constexpr int OWN_RESIDUALS = (MAX_LAYERS + WARP_SETS - 1) / WARP_SETS;
    using Starts = Fragment[MAX_LAYERS][OWN_GATES];

    const Job &job;
    int first, count;
    Chunk gates[MAX_LAYERS][OWN_GATES][CHUNKS], residuals[OWN_RESIDUALS][CHUNKS];
    float2 biases[OWN_RESIDUALS];
    // In shared memory, for each layer: its ring's start and mask, its weights, its input and its gated values.
    uint2 *rings;
    uint4 *older_weights, *skip_weights, *inputs, *gated;
    // Passes the residual stream from one warp set to the next.
    Fragment *exchange;

    DEVICE static int gate_tile(int own) { return min(own * WARPS + warp(), GATE_TILES - 1); }
    DEVICE static int warp_set() { return warp() / RESIDUAL_TILES; }
    DEVICE static int residual_tile() { return warp() % RESIDUAL_TILES; }
    DEVICE int skip_tiles() const { return job.skip / TILE; }
    // Layers past the block's last repeat it, which is faster than a branch between the loads.
    DEVICE int clamped(int layer) const { return max(min(layer, count - 1), 0); }

    DEVICE Layers(const Job &job, const Pipeline &pipeline, SharedMemory &shared) : job(job) {
        const int offloaded = pipeline.offloaded_layers, shares = job.layers + offloaded;
        auto first_of = [&](int block) { return max(block * shares / pipeline.layer_blocks - offloaded, 0); };
        first = first_of(blockIdx.x), count = first_of(blockIdx.x + 1) - first;
        constexpr int TILE_PACKS = 64 * CHUNKS;
        rings = shared.take<uint2>(8);
        older_weights = shared.take<uint4>(count * GATE_TILES * TILE_PACKS);
        skip_weights = shared.take<uint4>(count * skip_tiles() * TILE_PACKS);
        inputs = shared.take<uint4>(count * WIDTH), gated = shared.take<uint4>(count * WIDTH);
        exchange = shared.take<Fragment>(32 * RESIDUAL_TILES) + 32 * residual_tile() + lane();
        if (threadIdx.x < count) rings[threadIdx.x] = Rings<bf16>(job, 0).offset(first + threadIdx.x);
        auto gate_of = [&](int layer) {
            return pipeline.weights +
                   size_t(first + clamped(layer)) * (2 * GATE_TILES + RESIDUAL_TILES + skip_tiles()) * TILE_PACKS;
        };
        auto outputs_of = [&](int layer) { return gate_of(layer) + 2 * GATE_TILES * TILE_PACKS; };
#pragma unroll
        for (int own = 0; own < OWN_RESIDUALS; own++) {
            const int layer = own * WARP_SETS + warp_set();
            biases[own] = load_rows(job.biases + (first + clamped(layer)) * (WIDTH + job.skip), residual_tile());
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                residuals[own][chunk] = Chunk::at(outputs_of(layer), residual_tile() * CHUNKS + chunk);
        }
#pragma unroll
        for (int layer = 0; layer < MAX_LAYERS; layer++) {
            const uint4 *gate = gate_of(layer), *outputs = outputs_of(layer);
#pragma unroll
            for (int i = 0; i < OWN_GATES * CHUNKS; i++)
                gates[layer][i / CHUNKS][i % CHUNKS] =
                    Chunk::at(gate, (2 * gate_tile(i / CHUNKS) + 1) * CHUNKS + i % CHUNKS);
            if (layer >= count) continue;
#pragma unroll 1
            for (int i = threadIdx.x; i < GATE_TILES * TILE_PACKS; i += THREADS)
                cp_async(older_weights + layer * GATE_TILES * TILE_PACKS + i, gate + i + i / TILE_PACKS * TILE_PACKS);
#pragma unroll 1
            for (int i = threadIdx.x; i < skip_tiles() * TILE_PACKS; i += THREADS)
                cp_async(skip_weights + layer * skip_tiles() * TILE_PACKS + i,
                         outputs + RESIDUAL_TILES * TILE_PACKS + i);
        }
        cp_async_commit();
        cp_async_wait<0>();
        __syncthreads();
    }

    DEVICE uint4 *ring_entry(uint4 *history, int layer, int time) const {
        return history + size_t(rings[layer].x + (job.clock + time & rings[layer].y)) * WIDTH;
    }

    // The part of each gate's pre-activations that does not depend on the last sample.
    DEVICE void prepare(Starts &starts, uint4 *history, int batch, int time) const {
        Conditioning conditioning(job, batch, job.layers * 2 * WIDTH, time);
        uint4 older[MAX_LAYERS][CHUNKS];
#pragma unroll
        for (int layer = 0; layer < MAX_LAYERS; layer++) {
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                older[layer][chunk] = ring_entry(history, clamped(layer), time)[32 * chunk + lane()];
#pragma unroll
            for (int own = 0; own < OWN_GATES; own++)
                starts[layer][own] =
                    conditioning.blend(conditioning.load((first + clamped(layer)) * GATE_TILES + gate_tile(own)));
        }
#pragma unroll
        for (int i = 0; i < MAX_LAYERS * OWN_GATES; i++) {
            int layer = i / OWN_GATES, own = i % OWN_GATES;
            TileAccumulator<bf16> acc(starts[layer][own]);
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                Chunk::at(older_weights, (clamped(layer) * GATE_TILES + gate_tile(own)) * CHUNKS + chunk)
                    .add_to(acc, older[layer][chunk]);
            starts[layer][own] = acc.total();
        }
    }

    // Takes the residual stream `x`, held by the first warp set, through the layers, and sends it to the next block.
    DEVICE void advance(Fragment x, const Starts &starts, Mailbox next) const {
        bool is_active = warp_set() == 0;
#pragma unroll
        for (int layer = 0; layer < MAX_LAYERS; layer++) {
            if (layer == count) break;
            Vectors<bf16> input{inputs + layer * WIDTH}, z{gated + layer * WIDTH};
            if (is_active) input.store(residual_tile(), x);
            if (is_active && WARP_SETS > 1) *exchange = x;
            __syncthreads();
            is_active = warp_set() == layer % WARP_SETS;
            Fragment totals[OWN_GATES];
#pragma unroll
            for (int own = 0; own < OWN_GATES; own++)
                totals[own] = mma(starts[layer][own], gates[layer][own], input);
            if (WARP_SETS > 1) x = *exchange;
#pragma unroll
            for (int own = 0; own < OWN_GATES; own++)
                if (GATE_TILES % WARPS == 0 || own * WARPS + warp() < GATE_TILES)
                    store_gated(z, own * WARPS + warp(), totals[own]);
            __syncthreads();
            if (is_active) x = mma(x + for_both_streams(biases[layer / WARP_SETS]), residuals[layer / WARP_SETS], z);
        }
        if (is_active) next.send_fragment(residual_tile(), x);
    }

    DEVICE static Fragment mma(Fragment start, const Chunk (&weights)[CHUNKS], Vectors<bf16> vectors) {
        TileAccumulator<bf16> acc(start);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) weights[chunk].add_to(acc, vectors.packs[32 * chunk + lane()]);
        return acc.total();
    }

    // Adds the layers' skips to the sum from the block before, and sends it on.
    DEVICE void pass_skips(const Endpoint &endpoint) const {
        const Mailbox earlier = endpoint.skip(max(int(blockIdx.x) - 1, 0));
        const int end = first ? 32 * skip_tiles() : 0;
        for (int start = 2 * warp(); start < skip_tiles(); start += 2 * WARPS) {
            Packs<2> so_far = earlier.peek<2>(32 * start + lane(), 32, end);
            TileAccumulator<bf16> acc[2];
#pragma unroll
            for (int layer = 0; layer < MAX_LAYERS; layer++) {
                if (layer == count) break;
#pragma unroll
                for (int chunk = 0; chunk < CHUNKS; chunk++) {
                    uint4 pack = gated[layer * WIDTH + 32 * chunk + lane()];
                    for (int i = 0; i < 2; i++)
                        Chunk::at(skip_weights, (layer * skip_tiles() + start + i) * CHUNKS + chunk)
                            .add_to(acc[i], pack);
                }
            }
            so_far = earlier.await(so_far, 32 * start + lane(), 32, end);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                Fragment total = acc[i].total() + (first ? so_far.fragment(i)
                                                         : for_both_streams(load_rows(job.biases + WIDTH, start + i)));
                if (first + count == job.layers) endpoint.head_input(0).send_vectors(start + i, relu(total));
                else endpoint.skip(blockIdx.x).send_fragment(start + i, total);
            }
        }
    }

    DEVICE void remember(uint4 *history, int time) const {
        for (int i = threadIdx.x; i < count * WIDTH; i += THREADS)
            ring_entry(history, i / WIDTH, time)[i % WIDTH] = inputs[i];
    }
};

// The first block also samples, so it runs one more step.
template <int WIDTH, int MAX_LAYERS> DEVICE void run_layers(const Job &job, const Pipeline &pipeline) {
    SharedMemory shared;
    unsigned *previous = shared.take<unsigned>(STREAMS);
    const Layers<WIDTH, MAX_LAYERS> layers(job, pipeline, shared);
    const int times = job.frames * job.hop;
    const Rings<bf16> first_rings(job, 0);
    const size_t history_packs = first_rings.entries_before(job.layers) * WIDTH;
    for_each_turn(job, times + (blockIdx.x == 0), [&](int time, int batch) {
        const Endpoint endpoint(job, pipeline, batch, time);
        uint4 *history = job.history + batch * history_packs;
        typename Layers<WIDTH, MAX_LAYERS>::Starts starts;
        if (layers.count) layers.prepare(starts, history, batch, min(time, times - 1));
        Fragment x{};
        if (blockIdx.x == 0) {
            unsigned &kept = job.previous[batch * STREAMS + warp()];
            unsigned chosen = time ? sample(job, pipeline, batch, time - 1) : kept;
            if (lane() == 0) (time == times ? kept : previous[warp()]) = chosen;
            __syncthreads();
            if (time == times) return;
            if (layers.warp_set() == 0) x = look_up(job, previous, WIDTH, warp());
        } else if (layers.warp_set() == 0) {
            x = endpoint.residual(blockIdx.x - 1).receive<1>(threadIdx.x, 0, THREADS).fragment(0);
        }
        layers.advance(x, starts, endpoint.residual(blockIdx.x));
        if (layers.count) layers.pass_skips(endpoint);
        layers.remember(history, time);
        __syncthreads();
    });
}

// `MAX_LAYERS` in wavenet.rs has the same numbers.
PIPELINE(wavenet_32, run_layers<32, 5>)
PIPELINE(wavenet_64, run_layers<64, 4>)
PIPELINE(wavenet_96, run_layers<96, 1>)
PIPELINE(wavenet_128, run_layers<128, 1>)
