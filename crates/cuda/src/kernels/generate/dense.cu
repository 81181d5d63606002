// A plain f32 layer, for the conditioner, which runs once a frame and so needs no tensor cores.
#include "ptx.cuh"

// As in dense.rs.
constexpr int ROWS = 16, THREADS = 128;

// output[row] = bias + input[row × stride ...] × weights, with weights as [inputs][outputs]. Rows may overlap.
extern "C" __global__ void dense(float *output, const float *input, const float *weights, const float *bias, int rows,
                                 int stride, int inputs, int outputs, int with_tanh) {
    __shared__ __align__(16) float staged[THREADS][ROWS];
    int first = blockIdx.x * ROWS, column = min(int(blockIdx.y * THREADS + threadIdx.x), outputs - 1);
    float acc[ROWS] = {};
    for (int start = 0; start < inputs; start += THREADS) {
        int count = min(THREADS, inputs - start);
        __syncthreads();
        if (threadIdx.x < count)
            for (int row = 0; row < ROWS; row++)
                staged[threadIdx.x][row] = input[size_t(min(first + row, rows - 1)) * stride + start + threadIdx.x];
        __syncthreads();
#pragma unroll 8
        for (int k = 0; k < count; k++) {
            float weight = weights[size_t(start + k) * outputs + column];
            for (int row = 0; row < ROWS; row++) acc[row] += staged[k][row] * weight;
        }
    }
    if (blockIdx.y * THREADS + threadIdx.x >= outputs) return;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        float sum = acc[row] + bias[column];
        if (first + row < rows) output[size_t(first + row) * outputs + column] = with_tanh ? tanhf(sum) : sum;
    }
}
