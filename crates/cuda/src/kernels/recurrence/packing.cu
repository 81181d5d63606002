// Gathers rows into and out of packed order. Block (x, y) has 128 rows of four planes, and a thread for each row.
#include "matrix.cuh"

// As in packing.rs.
constexpr uint32_t NO_ROW = ~0u;

template <class T> struct Reordering {
    Matrix<T> out, source;
    const uint32_t *rows;  // where each row of `out` comes from
    // Only for the first layer's input, whose source is the embedding.
    const uint32_t *classes;
    const float *edges;
    RowIndexView row_index;
};

template <class T, class Read> DEVICE void fill_rows(const Reordering<T> &job, Read read) {
    wait_for_previous_kernel();
    int row = blockIdx.x * BLOCK_ROWS + threadIdx.x;
    uint32_t from = job.rows[row];
    Float8 values[4] = {};
    if (from != NO_ROW) {
#pragma unroll
        for (int plane = 0; plane < 4; plane++) values[plane] = read(from, blockIdx.y * 4 + plane);
    }
#pragma unroll
    for (int plane = 0; plane < 4; plane++) store_float8(job.out.at(row, blockIdx.y * 4 + plane), values[plane]);
}

template <class T> DEVICE void reorder(const Reordering<T> &job) {
    fill_rows(job, [&](uint32_t row, int plane) { return load_float8(job.source.at(row, plane)); });
}

// The previous class's embedding plus the interpolated conditioning.
template <class T> DEVICE void first_input(const Reordering<T> &job) {
    fill_rows(job, [&](uint32_t row, int plane) {
        const float *edge =
            job.edges + (size_t(job.row_index.frames[row / job.row_index.hop].edge) * job.out.planes + plane) * 8;
        Float8 values = load_float8(job.source.at(job.classes[row], plane));
        Float8 start = load_float8(edge), end = load_float8(edge + job.out.planes * 8);
        float part = float(row % job.row_index.hop) / job.row_index.hop;
#pragma unroll
        for (int i = 0; i < 8; i++) values.at[i] += fmaf(part, end.at[i] - start.at[i], start.at[i]);
        return values;
    });
}

#define PACKING(SUFFIX, T)                                                           \
    extern "C" __global__ void reorder_##SUFFIX(Reordering<T> job) { reorder(job); } \
    extern "C" __global__ void first_input_##SUFFIX(Reordering<T> job) { first_input(job); }
FOR_EACH_PRECISION(PACKING)
