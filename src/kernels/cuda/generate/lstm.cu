// An LSTM as a pipeline, with each layer spread over several blocks.
//
// The gates of a group of 8 units are two tiles. A warp holds one of them, over the layer's own last output or, above
// the first layer, over the output below. Only the second product waits for the sample.
#include "pipeline.cuh"

// Which tile a warp holds. pipeline.rs counts the same blocks.
struct Seat {
    int layer, block_in_layer, warps_of_group, group, tile;
    bool hears_below;

    DEVICE Seat(const Job &job) {
        const int first_blocks = job.width / 32;
        layer = (blockIdx.x + first_blocks) / (2 * first_blocks);
        block_in_layer = layer ? (blockIdx.x + first_blocks) % (2 * first_blocks) : blockIdx.x;
        warps_of_group = layer ? 4 : 2;
        group = (block_in_layer * WARPS + warp()) / warps_of_group;
        tile = 2 * group + warp() % 2;
        hears_below = warp() % warps_of_group >= 2;
    }

    DEVICE int first_chunk(const Job &job) const {
        const int tiles = 4 * job.width / TILE;
        return (layer ? (2 * layer - 1) * tiles + 2 * tile + hears_below : tile) * (job.width / 32);
    }

    // The warp that adds up the group's shares and advances its cells.
    DEVICE bool has_cells() const { return warp() % warps_of_group == 0; }
};

// All blocks of the first layer draw the same sample, which is quicker than passing it on. A last turn saves the state.
DEVICE void run_layer(const Job &job, const Pipeline &pipeline) {
    const int width = job.width, times = job.frames * job.hop;
    const Seat seat(job);
    Arena arena;
    const Inbox earlier(arena, width), below(arena, width);
    unsigned *previous = arena.take<unsigned>(STREAMS);
    Corner *shares = arena.take<Corner>(THREADS) + threadIdx.x;
    const HeldTile weights(pipeline.weights, seat.first_chunk(job), width);
    const Corner bias =
        seat.layer ? for_both_streams(load_rows(job.biases + (seat.layer - 1) * 4 * width, seat.tile)) : Corner{};

    for_each_turn(job, times + 1, [&](int time, int team) {
        const Post post(job, pipeline, team, time);
        const size_t place = size_t(team) * job.layers + seat.layer;
        uint4 *history = job.history + place * width;
        float2 &kept_cells = job.cells[(place * (width / 8) + seat.group) * 32 + lane()];
        float2 cells = seat.has_cells() ? kept_cells : float2{};
        Corner share = bias;
        if (seat.layer == 0) {
            const Conditioning conditioning(job, team, 4 * width, min(time, times - 1));
            share = conditioning.blend(conditioning.load(seat.tile));
        }
        // The history has no marks, so it has always arrived.
        earlier.fill(time ? Post(job, pipeline, team, time - 1).output(seat.layer) : Box{history, 0});
        if (!seat.hears_below) share = share + weights.multiply(earlier);

        const bool saves = time == times && seat.block_in_layer == 0;
        if (saves) copy_pieces(history, earlier.pieces, width);
        if (seat.layer == 0) {
            unsigned &kept = job.previous[team * STREAMS + warp()];
            const unsigned chosen = time ? sample(job, pipeline, team, time - 1) : kept;
            if (lane() == 0) (saves ? kept : previous[warp()]) = chosen;
        }
        if (seat.layer == 0 || time == times) __syncthreads();
        if (time == times) return;

        if (seat.layer == 0) {
            share = share + look_up(job, previous, 4 * width, seat.tile);
        } else {
            below.fill(post.output(seat.layer - 1));
            if (seat.hears_below) share = weights.multiply(below);
        }
        *shares = share;
        __syncthreads();
        if (!seat.has_cells()) return;
        Corner gates[2] = {share, shares[32]};
        if (seat.layer) gates[0] = gates[0] + shares[64], gates[1] = gates[1] + shares[96];
        post.output(seat.layer).send_halved(seat.group, advance_cells<bf16>(cells, gates));
        kept_cells = cells;
    });
}

PIPELINE(lstm, run_layer)
