// Layout conversions, the embedding lookup and an add. Block (x, y) has 128 rows of plane y, and a thread for each row.
#include "matrix.cuh"

DEVICE int thread_row() { return blockIdx.x * BLOCK_ROWS + threadIdx.x; }

// From row-major f32 [rows, width], padded with zeros.
template <class T> DEVICE void import_rows(Matrix<T> out, const float *row_major, int rows, int width) {
    int row = thread_row();
    Float8 values;
#pragma unroll
    for (int i = 0, channel = blockIdx.y * 8; i < 8; i++, channel++)
        values.at[i] = row < rows && channel < width ? row_major[size_t(row) * width + channel] : 0;
    store_float8(out.at(row, blockIdx.y), values);
}

template <class T> DEVICE void export_rows(Matrix<T> source, float *row_major, int rows, int width) {
    int row = thread_row();
    Float8 values = load_float8(source.at(row, blockIdx.y));
#pragma unroll
    for (int i = 0, channel = blockIdx.y * 8; i < 8; i++, channel++)
        if (row < rows && channel < width) row_major[size_t(row) * width + channel] = values.at[i];
}

// one-hot(classes) × table, as a gather of rows. Each block takes four planes.
template <class T> DEVICE void embed(Matrix<T> out, Matrix<T> table, const uint32_t *classes, int rows) {
    int row = thread_row();
    const T *source = table.at(row < rows ? classes[row] : 0, blockIdx.y * 4);
    Float8 values[4];
#pragma unroll
    for (int plane = 0; plane < 4; plane++) values[plane] = load_float8(source + plane * PLANE);
#pragma unroll
    for (int plane = 0; plane < 4; plane++) store_float8(out.at(row, blockIdx.y * 4 + plane), values[plane]);
}

// sum[t] += other[(t + rotation) % rows]
template <class T> DEVICE void add_rotated(Matrix<T> sum, Matrix<T> other, int rotation) {
    int row = thread_row();
    Float8 values = load_float8(sum.at(row, blockIdx.y)),
           more = load_float8(other.at((row + rotation) % other.rows, blockIdx.y));
#pragma unroll
    for (int i = 0; i < 8; i++) values.at[i] += more.at[i];
    store_float8(sum.at(row, blockIdx.y), values);
}

#define ROWS(SUFFIX, T)                                                                                            \
    extern "C" __global__ void import_rows_##SUFFIX(Matrix<T> out, const float *row_major, int rows, int width) {  \
        wait_for_previous_kernel(), import_rows(out, row_major, rows, width);                                      \
    }                                                                                                              \
    extern "C" __global__ void export_rows_##SUFFIX(Matrix<T> source, float *row_major, int rows, int width) {     \
        wait_for_previous_kernel(), export_rows(source, row_major, rows, width);                                   \
    }                                                                                                              \
    extern "C" __global__ void embed_##SUFFIX(Matrix<T> out, Matrix<T> table, const uint32_t *classes, int rows) { \
        let_next_kernel_start(), embed(out, table, classes, rows), end_after_previous_kernel();                    \
    }                                                                                                              \
    extern "C" __global__ void add_rotated_##SUFFIX(Matrix<T> sum, Matrix<T> other, int rotation) {                \
        wait_for_previous_kernel(), add_rotated(sum, other, rotation);                                             \
    }
FOR_EACH_PRECISION(ROWS)
