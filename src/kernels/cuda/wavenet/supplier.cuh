// A warpgroup that does nothing but fill a ring of stages with pieces, on Hopper. Each of its threads has one copy.
#pragma once
#include "wavenet/layer.cuh"

// Every thread lists all the operands, by their place in the first stage, and keeps the copy that falls to it.
struct Supplier {
    int turn = copy_turn(), stage_bytes = 0;
    uint32_t target;
    const char *source = nullptr;
    int pitch, shift = 0;  // for an edge, `pitch` is its length in bytes
    bool has_copy = false, is_edge = false, is_second_part = true, is_real = true, ends_with_item = false;

    // True if one of the next `count` copies is this thread's. `own` says which.
    DEVICE bool takes(int count, int &own) {
        own = turn, turn -= count;
        has_copy |= own >= 0 && own < count;
        return own >= 0 && own < count;
    }

    // The rows `by` later, round the matrix. Cut in two at a multiple of 64, each part is all real or all zeros.
    DEVICE void rows(Tile<bf16, 64> tile, const Matrix<bf16> &matrix, int planes, int by = 0, bool inside_item = false) {
        int own;
        stage_bytes += planes * 64 * 16;
        if (!takes(by % 64 ? 2 * planes : planes, own)) return;
        is_second_part = own < planes, own %= planes;
        target = shared_address(tile.at(0, own)), source = reinterpret_cast<const char *>(matrix.at(0, own));
        pitch = matrix.pitch, shift = by, is_real = matrix.planes, ends_with_item = inside_item;
    }

    DEVICE void taps(Tile<bf16, 64> tile, const Layer &layer, int planes) {
        rows(tile, layer.x, planes, -layer.dilation, true);
        rows(tile.from(0, planes), layer.x, planes);
    }

    DEVICE void edges(float *both, const Layer &layer, int channels) {
        int own;
        stage_bytes += 2 * channels * 4;
        if (!takes(2, own)) return;
        target = shared_address(both + own * channels), source = reinterpret_cast<const char *>(layer.edges.row(own));
        pitch = channels * 4, is_edge = true;
    }

    // Sends pieces `first`, `first + stride` and so on, each as soon as its stage is `freed`.
    template <int STAGES>
    DEVICE void run(const Layer &layer, int first, int stride, int stage_pitch, Signals<STAGES> &filled,
                    Signals<STAGES> &freed) const {
        const int cut = -shift & 63, start = is_second_part ? cut : 0,
                  bytes = is_edge ? pitch : (is_second_part ? 64 - cut : cut) * 16;
        for (int step = 0, index = first; index < layer.x.rows / 64; step++, index += stride) {
            Piece piece = piece_at(layer, index);
            int row = piece.row + shift + start;
            const char *from = reinterpret_cast<const char *>(ZEROS + threadIdx.x % 16 * 64);
            if (is_edge) from = source + size_t(piece.frame.edge) * layer.edges.pitch * 4;
            else if (is_real && !(ends_with_item && row < piece.item_start())) {
                unsigned at = wrapped(layer.x, row);
                from = source + (size_t(at / BLOCK_ROWS) * pitch * BLOCK_ROWS + at % BLOCK_ROWS) * 16;
            }
            freed.wait(step - STAGES);
            if (threadIdx.x % GROUP == 0) filled.of(step).expect(stage_bytes);
            if (has_copy) copy_bulk(target + start * 16 + step % STAGES * stage_pitch, from, bytes, filled.of(step));
            __syncwarp();
        }
    }
};
