// Each gate's sigmoid, saved beside z so that a wide layer's backward need not recompute the pre-activations. It is
// f16, since bf16 is too coarse for 1 - sigmoid. The same thread index writes and reads it, 16 bytes at a time.
#pragma once
#include "wavenet/gate.cuh"

// A thread's part of PLANES planes of 64 rows.
template <int PLANES> struct SavedSigmoids {
    AFragment<8 * PLANES> pairs;

    DEVICE static uint4 *address(const Matrix<bf16> &matrix, int first_row, int first_plane) {
        return reinterpret_cast<uint4 *>(matrix.at(first_row + threadIdx.x % 64, first_plane + threadIdx.x / 64 % 2));
    }

    DEVICE void set(int plane, int half, const Gates<bf16> &gates) {
        pairs.pair(plane, half) = pack_f16(gates.first.sigmoid, gates.second.sigmoid);
    }

    DEVICE float2 get(int plane, int half) { return unpack_f16(pairs.pair(plane, half)); }

    // A streaming store: this is not read before the backward, and should not evict x from L2.
    DEVICE void store(const Matrix<bf16> &matrix, int first_row, int first_plane) {
#pragma unroll
        for (int plane = 0; plane < PLANES; plane += 2) {
            const uint32_t *four = &pairs.pair(plane, 0);
            __stcs(address(matrix, first_row, first_plane) + plane * BLOCK_ROWS,
                   make_uint4(four[0], four[1], four[2], four[3]));
        }
    }

    DEVICE void load(const Matrix<bf16> &matrix, int first_row, int first_plane) {
#pragma unroll
        for (int plane = 0; plane < PLANES; plane += 2) {
            uint4 words = __ldcs(address(matrix, first_row, first_plane) + plane * BLOCK_ROWS);
            uint32_t *four = &pairs.pair(plane, 0);
            four[0] = words.x, four[1] = words.y, four[2] = words.z, four[3] = words.w;
        }
    }
};
