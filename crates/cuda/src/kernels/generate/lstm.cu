// LSTM generation as a pipeline, with each layer spread over several blocks.
//
// The gates of 8 units are two tiles. A warp holds one tile of the recurrent weights or, above the first layer, of the
// input weights. Only the input GEMM has to wait for the current sample.
#include "pipeline.cuh"

// Which tile a warp holds. lstm.rs counts the same blocks.
struct WarpRole {
    int layer, block_in_layer, warps_of_group, group, tile;
    bool reads_below;

    DEVICE WarpRole(const Job &job) {
        const int first_blocks = job.width / 32;
        layer = (blockIdx.x + first_blocks) / (2 * first_blocks);
        block_in_layer = layer ? (blockIdx.x + first_blocks) % (2 * first_blocks) : blockIdx.x;
        warps_of_group = layer ? 4 : 2;
        group = (block_in_layer * WARPS + warp()) / warps_of_group;
        tile = 2 * group + warp() % 2;
        reads_below = warp() % warps_of_group >= 2;
    }

    DEVICE int first_chunk(const Job &job) const {
        const int tiles = 4 * job.width / TILE;
        return (layer ? (2 * layer - 1) * tiles + 2 * tile + reads_below : tile) * (job.width / 32);
    }

    // Whether this warp reduces the group's partial sums and updates its cells.
    DEVICE bool has_cells() const { return warp() % warps_of_group == 0; }
};

// Every block of the first layer draws the same sample, which is faster than a broadcast. One extra step saves state.
DEVICE void run_layer(const Job &job, const Pipeline &pipeline) {
    const int width = job.width, times = job.frames * job.hop;
    const WarpRole role(job);
    SharedMemory shared;
    const Inbox earlier(shared, width), below(shared, width);
    unsigned *previous = shared.take<unsigned>(STREAMS);
    Fragment *partials = shared.take<Fragment>(THREADS) + threadIdx.x;
    const RegisterTile weights(pipeline.weights, role.first_chunk(job), width);
    const Fragment bias =
        role.layer ? for_both_streams(load_rows(job.biases + (role.layer - 1) * 4 * width, role.tile)) : Fragment{};

    for_each_turn(job, times + 1, [&](int time, int batch) {
        const Endpoint endpoint(job, pipeline, batch, time);
        const size_t offset = size_t(batch) * job.layers + role.layer;
        uint4 *history = job.history + offset * width;
        float2 &kept_cells = job.cells[(offset * (width / 8) + role.group) * 32 + lane()];
        float2 cells = role.has_cells() ? kept_cells : float2{};
        Fragment partial = bias;
        if (role.layer == 0) {
            const Conditioning conditioning(job, batch, 4 * width, min(time, times - 1));
            partial = conditioning.blend(conditioning.load(role.tile));
        }
        // The saved history has clear tag bits, so reading it with tag 0 never waits.
        earlier.fill(time ? Endpoint(job, pipeline, batch, time - 1).output(role.layer) : Mailbox{history, 0});
        if (!role.reads_below) partial = partial + weights.mma(earlier);

        const bool saves = time == times && role.block_in_layer == 0;
        if (saves) copy_packs(history, earlier.packs, width);
        if (role.layer == 0) {
            unsigned &kept = job.previous[batch * STREAMS + warp()];
            const unsigned chosen = time ? sample(job, pipeline, batch, time - 1) : kept;
            if (lane() == 0) (saves ? kept : previous[warp()]) = chosen;
        }
        if (role.layer == 0 || time == times) __syncthreads();
        if (time == times) return;

        if (role.layer == 0) {
            partial = partial + look_up(job, previous, 4 * width, role.tile);
        } else {
            below.fill(endpoint.output(role.layer - 1));
            if (role.reads_below) partial = weights.mma(below);
        }
        *partials = partial;
        __syncthreads();
        if (!role.has_cells()) return;
        Fragment gates[2] = {partial, partials[32]};
        if (role.layer) gates[0] = gates[0] + partials[64], gates[1] = gates[1] + partials[96];
        endpoint.output(role.layer).send_halved(role.group, advance_cells<bf16>(cells, gates));
        kept_cells = cells;
    });
}

PIPELINE(lstm, run_layer)
