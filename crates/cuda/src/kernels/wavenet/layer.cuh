// What the fused layer kernels share. They need bf16, and a hop that keeps each 64-row tile inside one frame.
#pragma once
#include "copy_pipeline.cuh"
#include "wavenet/gate.cuh"

struct Layer {
    Matrix<bf16> x, z, sigmoids, gate_weights, residual_weights;
    const float *residual_bias;
    RowIndexView row_index;
    Edges edges;
    int dilation, reversed;
};

// A tile of 64 rows, with its offset in its frame.
struct RowTile {
    int row, offset;
    Frame frame;

    DEVICE int item_start() const { return row - offset - frame.position; }
};

// The first row of the launch's `index`th tile. It is clamped to the last tile, so that a kernel may prefetch freely.
DEVICE int row_at(const Layer &layer, int index) {
    int last = layer.x.rows / 64 - 1;
    return (layer.reversed ? max(last - index, 0) : min(index, last)) * 64;
}

DEVICE RowTile row_tile_at(const Layer &layer, int index) {
    const int row = row_at(layer, index);
    return {row, int(row % layer.row_index.hop), layer.row_index.frames[row / layer.row_index.hop]};
}

// Gives a warp every `stride`th tile. A lookup costs a division and a load, so the lanes look up 32 tiles at once.
struct TileScheduler {
    const Layer &layer;
    const int stride;
    int index, lane = 0;
    RowTile ahead;

    DEVICE TileScheduler(const Layer &layer, int first, int stride) : layer(layer), stride(stride), index(first) {
        look_ahead();
    }

    DEVICE void look_ahead() { ahead = row_tile_at(layer, index + threadIdx.x % 32 * stride); }
    DEVICE bool is_valid() const { return index < layer.x.rows / 64; }

    DEVICE RowTile row_tile() const {
        auto own = [&](int value) { return __shfl_sync(~0u, value, lane); };
        return {row_at(layer, index), own(ahead.offset), {own(ahead.frame.edge), own(ahead.frame.position)}};
    }

    DEVICE void advance() {
        index += stride, lane = (lane + 1) % 32u;
        if (lane == 0) look_ahead();
    }
};

// Starts copying a tile's two frame edges. `lane` numbers the threads that take part.
template <int R> DEVICE void copy_edges(float *target, const Layer &layer, RowTile row_tile, int lane) {
    if (lane < R)
        cp_async(target + lane * 4, layer.edges.row(row_tile.frame.edge + lane / (R / 2)) + lane % (R / 2) * 4);
}

// Starts copying a tile of a weight matrix, with the first two warpgroups.
template <int PLANES, int ROWS>
DEVICE void load_weights(Tile<bf16, ROWS> tile, const Matrix<bf16> &weights, int first_plane = 0) {
    if (threadIdx.x < 2 * WARPGROUP) CpAsyncCopies<2 * WARPGROUP>().tile<PLANES>(tile, weights, 0, first_plane);
}

// A bump allocator over dynamic shared memory. The launcher adds up the same sizes.
struct SharedMemory {
    char *next = dynamic_shared_memory();

    template <class T> DEVICE T *take(int count) {
        next += count * sizeof(T);
        return reinterpret_cast<T *>(next) - count;
    }

    template <int ROWS> DEVICE Tile<bf16, ROWS> tile(int channels) { return {take<bf16>(ROWS * channels)}; }
};
