// Weight-stationary generation in bf16. A pipeline is a row of blocks along x, the layers' and then the head's, that
// keep their weights in registers. Each sample passes through all of them, and several batches are in flight at once.
#pragma once
#include "endpoint.cuh"

// As in pipeline.rs.
constexpr int MAX_INPUTS = 640;

// 32 columns of a weight tile: 64 packs of 16 bytes in memory.
struct Chunk {
    uint4 first, second;

    DEVICE static Chunk at(const uint4 *tiles, int index) {
        return {tiles[64 * index + lane()], tiles[64 * index + 32 + lane()]};
    }
    DEVICE void add_to(TileAccumulator<bf16> &acc, uint4 pack) const { acc.add(first, second, pack); }
};

template <class Visit> DEVICE void for_each_turn(const Job &job, int times, Visit visit) {
    for (int time = 0; time < times; time++)
        for (int batch = blockIdx.y; batch * STREAMS < job.streams; batch += gridDim.y) visit(time, batch);
}

// Vectors received from a mailbox, in shared memory: still scaled down, and zero-padded.
struct Inbox {
    static constexpr int OWN = (MAX_INPUTS + THREADS - 1) / THREADS;
    uint4 *packs;
    int width;

    DEVICE Inbox(SharedMemory &shared, int width) : packs(shared.take<uint4>(OWN * THREADS)), width(width) {}

    DEVICE void fill(Mailbox mailbox) const {
        Packs<OWN> received = mailbox.receive<OWN>(threadIdx.x, THREADS, width);
#pragma unroll
        for (int i = 0; i < OWN; i++) packs[i * THREADS + threadIdx.x] = received[i];
        __syncthreads();
    }
};

// A warp's tile of a matrix, in registers.
struct RegisterTile {
    static constexpr int MAX_CHUNKS = MAX_INPUTS / 32, AT_ONCE = 4;
    Chunk chunks[MAX_CHUNKS];

    DEVICE RegisterTile(const uint4 *tiles, int first_chunk, int width) {
#pragma unroll
        for (int chunk = 0; chunk < MAX_CHUNKS; chunk++)
            chunks[chunk] = Chunk::at(tiles, first_chunk + min(chunk, width / 32 - 1));
    }

    DEVICE Fragment mma(const Inbox &inbox) const {
        TileAccumulator<bf16> acc[2];
#pragma unroll
        for (int start = 0; start < MAX_CHUNKS; start += AT_ONCE) {
            if (32 * start >= inbox.width) break;
#pragma unroll
            for (int chunk = start; chunk < start + AT_ONCE; chunk++)
                chunks[chunk].add_to(acc[chunk % 2], inbox.packs[32 * chunk + lane()]);
        }
        Fragment total = acc[0].total() + acc[1].total();
        for (float2 &rows : total.of) rows = make_float2(rows.x * SCALE_UP, rows.y * SCALE_UP);
        return total;
    }
};

// Samples the class of warp w's stream from the logits of step `time`.
DEVICE unsigned sample(const Job &job, const Pipeline &pipeline, int batch, int time) {
    const int packs = job.classes / 4;
    Mailbox mailbox = Endpoint(job, pipeline, batch, time).logits();
    mailbox.packs += warp() * packs;
    return Sampler(job, batch, time).choose(job, [&](auto &own) {
        constexpr int OWN_PACKS = sizeof own / sizeof(uint4);
        const Packs<OWN_PACKS> received =
            mailbox.receive<OWN_PACKS>(lane(), 32, OWN_PACKS == 1 ? packs : 32 * OWN_PACKS);
#pragma unroll
        for (int i = 0; i < 4 * OWN_PACKS; i++) own[i] = received.value(i);
    });
}

// Each warp has one tile of one of the head's two layers.
DEVICE void run_head(const Job &job, const Pipeline &pipeline) {
    const int hidden_tiles = job.head / TILE, hidden_blocks = (hidden_tiles + WARPS - 1) / WARPS;
    const int block = blockIdx.x - pipeline.layer_blocks, layer = block >= hidden_blocks;
    const int tiles = layer ? job.classes / TILE : hidden_tiles;
    const int tile = (block - layer * hidden_blocks) * WARPS + warp();
    const int stored_tile = min(tile, tiles - 1);
    SharedMemory shared;
    const Inbox inbox(shared, layer ? job.head : pipeline.head_inputs);
    const RegisterTile weights(pipeline.head_weights,
                               (layer * hidden_tiles * pipeline.head_inputs + stored_tile * inbox.width) / 32,
                               inbox.width);
    const Fragment bias = for_both_streams(load_rows(pipeline.head_biases + layer * job.head, stored_tile));

    for_each_turn(job, job.frames * job.hop, [&](int time, int batch) {
        const Endpoint endpoint(job, pipeline, batch, time);
        inbox.fill(endpoint.head_input(layer));
        const Fragment total = weights.mma(inbox) + bias;
        if (tile < tiles && layer) endpoint.logits().send_rows(tile, job.classes, total);
        else if (tile < tiles) endpoint.head_input(1).send_vectors(tile, relu(total));
        __syncthreads();
    });
}

#define PIPELINE(NAME, ...)                                                                        \
    extern "C" __global__ void __launch_bounds__(THREADS, 1)                                       \
        NAME(const __grid_constant__ Job job, const __grid_constant__ Pipeline pipeline) {         \
        blockIdx.x < pipeline.layer_blocks ? __VA_ARGS__(job, pipeline) : run_head(job, pipeline); \
    }
