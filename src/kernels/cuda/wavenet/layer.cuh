// What the whole-layer kernels share. They need bf16 and a hop that is a multiple of 64, so that 64 rows lie in one frame.
#pragma once
#include "wavenet/gate.cuh"

struct Layer {
    Matrix<bf16> x, z, gate_weights, residual_weights;
    const float *residual_bias;
    Timeline time;
    Edges edges;
    int dilation, backwards;
};

// 64 rows, and where they lie in their frame and their item.
struct Piece {
    int row, offset;
    Frame frame;

    DEVICE Piece(const Layer &layer, int row) : row(row), offset(row % layer.time.hop), frame(layer.time.frames[row / layer.time.hop]) {}
    DEVICE int item_start() const { return row - offset - frame.position; }
};

// Starts copying x[t - dilation] and x[t], side by side. With 128 rows, each thread passes the piece that its row is in.
template <int R, int THREADS, int ROWS> DEVICE void load_taps(Tile<bf16, ROWS> taps, const Layer &layer, int first_row, Piece piece) {
    load_tile<R / 8, THREADS>(taps, layer.x, first_row - layer.dilation, 0, piece.item_start());
    load_tile<R / 8, THREADS>(taps.from(0, R / 8), layer.x, first_row, 0);
}

// Starts copying ROWS rows of a weight matrix, with all threads of the block.
template <int ROWS> DEVICE void load_weights(Tile<bf16, ROWS> tile, const Matrix<bf16> &weights, int first_row, int first_plane, int planes) {
    for (int i = threadIdx.x; i < ROWS * planes; i += blockDim.x)
        copy_async(tile.at(i % ROWS, i / ROWS), weights.at(first_row + i % ROWS, first_plane + i / ROWS));
}

// Hands out the block's dynamic shared memory from its start.
struct SharedMemory {
    char *next = dynamic_shared_memory();

    template <class T> DEVICE T *take(int count) {
        next += count * sizeof(T);
        return reinterpret_cast<T *>(next) - count;
    }

    template <int ROWS> DEVICE Tile<bf16, ROWS> tile(int channels) { return {take<bf16>(ROWS * channels)}; }
};
