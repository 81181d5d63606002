// Reductions and AdamW over flat parameter buffers.
#include "ptx.cuh"

constexpr int SUM_BLOCKS = 128;

extern "C" __global__ void add_into(float *target, const float *source, unsigned count) {
    wait_for_previous_kernel();
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) target[i] += source[i];
}

// Copies `totals` to `copy`, which is pinned host memory, and zeroes `totals` and `others`.
extern "C" __global__ void drain(float *copy, float *totals, unsigned total_count, float *others, unsigned count) {
    wait_for_previous_kernel();
    unsigned first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    for (unsigned i = first; i < total_count; i += stride) copy[i] = totals[i], totals[i] = 0;
    for (unsigned i = first; i < count; i += stride) others[i] = 0;
}

// Block-wide sum. Only thread 0 gets the result.
__device__ double block_sum(double value) {
    __shared__ double of_warp[32];
    for (int offset = 16; offset; offset /= 2) value += __shfl_xor_sync(~0u, value, offset);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (unsigned warp = 1; warp < blockDim.x / 32; warp++) value += of_warp[warp];
    return value;
}

// Deterministic grid-wide sum: the block that finishes last adds the blocks' partial sums in index order.
extern "C" __global__ void sum_into(float *target, const float *source, unsigned count, unsigned squares,
                                    double *scratch) {
    __shared__ bool is_last;
    wait_for_previous_kernel();
    double sum = 0;
    const unsigned stride = SUM_BLOCKS * blockDim.x;
    for (unsigned first = blockIdx.x * blockDim.x + threadIdx.x; first < count; first += 8 * stride) {
        float values[8];
#pragma unroll
        for (int i = 0; i < 8; i++) values[i] = first + i * stride < count ? source[first + i * stride] : 0;
#pragma unroll
        for (double value : values) sum += squares ? value * value : value;
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) {
        scratch[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicInc(reinterpret_cast<unsigned *>(scratch + SUM_BLOCKS), SUM_BLOCKS - 1) == SUM_BLOCKS - 1;
        __threadfence();
    }
    __syncthreads();
    if (!is_last) return;
    sum = block_sum(threadIdx.x < SUM_BLOCKS ? static_cast<volatile double *>(scratch)[threadIdx.x] : 0.0);
    if (threadIdx.x == 0) *target += float(sum);
}

struct AdamW {
    float learning_rate, beta1, beta2, epsilon, weight_decay, first_correction, second_correction, clip_norm,
        ema_decay;
};

// Rounds as the host's form does, with no fused multiply-add, so that replicas on a CPU and a GPU keep the same bits.
extern "C" __global__ void adamw(float *weights, float *first_moment, float *second_moment, float *ema,
                                 const float *gradient, const float *squared_norm, unsigned count, AdamW step) {
    wait_for_previous_kernel();
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count || !isfinite(*squared_norm)) return;
    float grad = gradient[i] * fminf(step.clip_norm / (sqrtf(*squared_norm) + 1e-6f), 1.0f);
    float first = __fmul_rn(step.beta1, first_moment[i]) + __fmul_rn(1 - step.beta1, grad);
    float second = __fmul_rn(step.beta2, second_moment[i]) + __fmul_rn((1 - step.beta2) * grad, grad);
    float denominator = __fmul_rn(sqrtf(second), 1 / sqrtf(step.second_correction)) + step.epsilon;
    float weight = __fmul_rn(weights[i], 1 - __fmul_rn(step.learning_rate, step.weight_decay)) -
                   step.learning_rate / step.first_correction * first / denominator;
    first_moment[i] = first;
    second_moment[i] = second;
    weights[i] = weight;
    ema[i] = __fmul_rn(step.ema_decay, ema[i]) + __fmul_rn(1 - step.ema_decay, weight);
}
