// TMA loads of a 64-row tile into shared memory. One elected thread issues all of a warp's loads, so that their
// addresses stay in uniform registers.
#pragma once
#include "copy_pipeline.cuh"
#if HAS_WGMMA

// The warp's number in its warpgroup, in a uniform register.
DEVICE int warp_in_group() { return __shfl_sync(~0u, threadIdx.x / 32 % 4, 0); }

// Loads `rows` rows of each plane, all from one 128-row block. A null `source` gives zeros.
template <int PLANES> DEVICE void tma_load_planes(Tile<bf16, 64> target, const bf16 *source, int rows, Mbarrier done) {
    const int pitch = source ? PLANE : 64 * 8;
    if (!source) source = reinterpret_cast<const bf16 *>(ZEROS);
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++)
        tma_load(shared_address(target.at(0, plane)), source + plane * pitch, rows * 16, done);
}

// Loads 64 rows from any `row`, wrapping around the matrix. Rows before `first_real_row`, a multiple of 64, and all
// rows of an absent matrix are zero-filled. The load is split at a multiple of 64, so each part is all data or zeros.
template <int PLANES>
DEVICE void tma_load_rows(Tile<bf16, 64> target, const Matrix<bf16> &matrix, int row, int first_real_row, Mbarrier done,
                          int first_plane = 0) {
    auto source = [&](int row) {
        return matrix.planes && row >= first_real_row ? matrix.at(wrapped(matrix, row), first_plane) : nullptr;
    };
    const int cut = -row & 63;
    if (cut) tma_load_planes<PLANES>(target, source(row), cut, done);
    tma_load_planes<PLANES>(target.from(cut, 0), source(row + cut), 64 - cut, done);
}
#endif
