// Steppers in bf16 whose weights never move. A pipeline is a row of blocks (along x): first those of the layers, then
// those of the head. Samples go round it, and each block serves the pipeline's teams in turn.
#pragma once
#include "post.cuh"

// As in pipeline.rs.
constexpr int MOST_INPUTS = 640;

// 32 columns of a tile, which is 64 pieces in memory.
struct Chunk {
    uint4 first, second;

    DEVICE static Chunk at(const uint4 *tiles, int index) {
        return {tiles[64 * index + lane()], tiles[64 * index + 32 + lane()]};
    }
    DEVICE void add_to(TileSums<bf16> &sums, uint4 piece) const { sums.add(first, second, piece); }
};

template <class Visit> DEVICE void for_each_turn(const Job &job, int times, Visit visit) {
    for (int time = 0; time < times; time++)
        for (int team = blockIdx.y; team * STREAMS < job.streams; team += gridDim.y) visit(time, team);
}

// Vectors that came by post, in shared memory. They are still shrunk, and followed by zeros.
struct Inbox {
    static constexpr int OWN = (MOST_INPUTS + THREADS - 1) / THREADS;
    uint4 *pieces;
    int width;

    DEVICE Inbox(Arena &arena, int width) : pieces(arena.take<uint4>(OWN * THREADS)), width(width) {}

    DEVICE void fill(Box box) const {
        Pieces<OWN> received = box.receive<OWN>(threadIdx.x, THREADS, width);
#pragma unroll
        for (int i = 0; i < OWN; i++) pieces[i * THREADS + threadIdx.x] = received[i];
        __syncthreads();
    }
};

// A warp's tile of a matrix, in registers.
struct HeldTile {
    static constexpr int MOST_CHUNKS = MOST_INPUTS / 32, AT_ONCE = 4;
    Chunk chunks[MOST_CHUNKS];

    DEVICE HeldTile(const uint4 *tiles, int first_chunk, int width) {
#pragma unroll
        for (int chunk = 0; chunk < MOST_CHUNKS; chunk++)
            chunks[chunk] = Chunk::at(tiles, first_chunk + min(chunk, width / 32 - 1));
    }

    DEVICE Corner multiply(const Inbox &inbox) const {
        TileSums<bf16> sums[2];
#pragma unroll
        for (int start = 0; start < MOST_CHUNKS; start += AT_ONCE) {
            if (32 * start >= inbox.width) break;
#pragma unroll
            for (int chunk = start; chunk < start + AT_ONCE; chunk++)
                chunks[chunk].add_to(sums[chunk % 2], inbox.pieces[32 * chunk + lane()]);
        }
        Corner total = sums[0].total() + sums[1].total();
        for (float2 &rows : total.of) rows = make_float2(rows.x * GROW, rows.y * GROW);
        return total;
    }
};

// The class that warp w's stream takes from the logits of `time`.
DEVICE unsigned sample(const Job &job, const Pipeline &pipeline, int team, int time) {
    const int pieces = job.classes / 4;
    Box box = Post(job, pipeline, team, time).logits();
    box.pieces += warp() * pieces;
    return Sampler(job, team, time).choose(job, [&](auto &own) {
        constexpr int OWN_PIECES = sizeof own / sizeof(uint4);
        const Pieces<OWN_PIECES> received =
            box.receive<OWN_PIECES>(lane(), 32, OWN_PIECES == 1 ? pieces : 32 * OWN_PIECES);
#pragma unroll
        for (int i = 0; i < 4 * OWN_PIECES; i++) own[i] = received.value(i);
    });
}

// Each warp has one tile of one of the head's two layers.
DEVICE void run_head(const Job &job, const Pipeline &pipeline) {
    const int hidden_tiles = job.head / TILE, hidden_blocks = (hidden_tiles + WARPS - 1) / WARPS;
    const int block = blockIdx.x - pipeline.layer_blocks, layer = block >= hidden_blocks;
    const int tiles = layer ? job.classes / TILE : hidden_tiles;
    const int tile = (block - layer * hidden_blocks) * WARPS + warp();
    const int stored_tile = min(tile, tiles - 1);
    Arena arena;
    const Inbox inbox(arena, layer ? job.head : pipeline.head_inputs);
    const HeldTile weights(pipeline.head_weights,
                           (layer * hidden_tiles * pipeline.head_inputs + stored_tile * inbox.width) / 32, inbox.width);
    const Corner bias = for_both_streams(load_rows(pipeline.head_biases + layer * job.head, stored_tile));

    for_each_turn(job, job.frames * job.hop, [&](int time, int team) {
        const Post post(job, pipeline, team, time);
        inbox.fill(post.head_input(layer));
        const Corner total = weights.multiply(inbox) + bias;
        if (tile < tiles && layer) post.logits().send_rows(tile, job.classes, total);
        else if (tile < tiles) post.head_input(1).send_vectors(tile, relu(total));
        __syncthreads();
    });
}

#define PIPELINE(NAME, ...)                                                                        \
    extern "C" __global__ void __launch_bounds__(THREADS, 1)                                       \
        NAME(const __grid_constant__ Job job, const __grid_constant__ Pipeline pipeline) {         \
        blockIdx.x < pipeline.layer_blocks ? __VA_ARGS__(job, pipeline) : run_head(job, pipeline); \
    }
