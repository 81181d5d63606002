// The spectral model's weights on their way into the kernels' order, and their gradients on the way back.
#include "warp_gemm.cuh"

#define KERNEL extern "C" __global__ void
constexpr unsigned NONE = ~0u;

// Each of gridDim.y runs of `count` packed weights is gathered by `indices` from a run of `stride` weights.
template <class T> struct Packing {
    const float *weights;
    const unsigned *indices;
    T *packed;
    unsigned count, stride;
};

template <class T> DEVICE void pack_weights(const Packing<T> &p) {
    wait_for_previous_kernel();
    const unsigned i = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i >= p.count) return;
    auto weight = [&](unsigned index) { return index == NONE ? 0 : p.weights[size_t(blockIdx.y) * p.stride + index]; };
    store_pair(p.packed + size_t(blockIdx.y) * p.count + i, {weight(p.indices[i]), weight(p.indices[i + 1])});
}
BOTH_PRECISIONS(KERNEL, pack_weights, Packing)

// Row r starts at (r / 8) × `run_stride` + (r % 8) × `width`, so that it can be one of eight bands in each frame.
// Of each eight rows only the first `run` exist, and the others read as 0.
template <class T> struct Strided {
    const T *data;
    int run_stride, width, run;
};

// Part p of `partials` is [output_gradient.width, input.width + 8], `stride` apart. Column `input.width` is the bias's.
template <class T> struct WeightGrad {
    Strided<T> output_gradient, input;
    float *partials;
    int stride, tiles;
};

template <class T> struct WeightGrads {
    WeightGrad<T> of[2 * MOST_SLICES];
    int rows;
};

constexpr int SIDE = 96, PITCH = SIDE + 8, STAGES = 3, GRAD_THREADS = 192;

// Block (x, y) sums tile x of output_gradientᵀ × input, SIDE × SIDE, over every gridDim.y-th chunk of rows.
// Each warp has 32 outputs and 48 inputs of it.
template <class T> DEVICE void weight_grad(const WeightGrads<T> &all) {
    constexpr int CHUNK = 128 / sizeof(T), DEPTH = 32 / sizeof(T), PIECE = 16 / sizeof(T), PIECES = SIDE / PIECE;
    int tile = blockIdx.x, which = 0;
    while (tile >= all.of[which].tiles) tile -= all.of[which++].tiles;
    const WeightGrad<T> &grad = all.of[which];
    const int outputs = grad.output_gradient.width, inputs = grad.input.width, across = (inputs + SIDE - 1) / SIDE;
    const int first_output = tile / across * SIDE, first_input = tile % across * SIDE;
    const int lane = threadIdx.x % 32, own_output = threadIdx.x / 32 % 3 * 32, own_input = threadIdx.x / 96 * 48;
    const bool has_work = first_output + own_output < outputs && first_input + own_input < inputs;
    const bool has_bias = first_input + own_input == 0;
    T *shared = reinterpret_cast<T *>(dynamic_shared_memory());
    wait_for_previous_kernel();

    // Each thread copies one 16-byte piece of every DEPTH-th row.
    const int own_row = threadIdx.x / PIECES, own_column = threadIdx.x % PIECES * PIECE;
    int next_row = blockIdx.y * CHUNK + own_row;
    struct Source {
        const T *next;
        int run_stride;
        bool real;
    };
    auto source = [&](const Strided<T> &matrix, int column) {
        const T *next = matrix.data + size_t(next_row / 8) * matrix.run_stride + next_row % 8 * matrix.width + column;
        return Source{next, matrix.run_stride, column < matrix.width && next_row % 8 < matrix.run};
    };
    Source sources[2] = {source(grad.output_gradient, first_output + own_column), source(grad.input, first_input + own_column)};
    auto start = [&](int stage) {
        T *target = shared + (stage * 2 * CHUNK + own_row) * PITCH + own_column;
#pragma unroll
        for (Source &own : sources) {
#pragma unroll
            for (int row = 0; row < CHUNK; row += DEPTH)
                cp_async(target + row * PITCH, own.next + row / 8 * own.run_stride, own.real && next_row + row < all.rows);
            own.next += gridDim.y * (CHUNK / 8) * own.run_stride, target += CHUNK * PITCH;
        }
        next_row += gridDim.y * CHUNK;
        cp_async_commit();
    };
    // 16 columns of DEPTH rows, transposed: an mma's left operand, or the right ones of two.
    auto fragments = [&](uint32_t(&words)[4], const T *corner, bool is_left) {
        auto at = [&](int i, int row, int column) {
            return corner + ((is_left ? i / 2 : i % 2) * DEPTH / 2 + row) * PITCH + (is_left ? i % 2 : i / 2) * 8 + column;
        };
        if constexpr (sizeof(T) == 2) {
            ldmatrix<true>(words, at(lane / 8, lane % 8, 0));
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++) words[i] = __float_as_uint(*at(i, lane % 4, lane / 4));
        }
    };

    float sums[2][7][4] = {};
    for (int step = 0; step < STAGES - 1; step++) start(step);
#pragma unroll 1
    for (unsigned step = 0; (blockIdx.y + step * gridDim.y) * CHUNK < all.rows; step++) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        start((step + STAGES - 1) % STAGES);
        if (!has_work) continue;
        const T *left = shared + step % STAGES * 2 * CHUNK * PITCH + own_output, *right = left - own_output + CHUNK * PITCH + own_input;
#pragma unroll
        for (int row = 0; row < CHUNK; row += DEPTH) {
            constexpr uint32_t ONES = sizeof(T) == 2 ? 0x3f803f80 : 0x3f800000;
            uint32_t a[2][4], b[3][4];
#pragma unroll
            for (int m = 0; m < 2; m++) fragments(a[m], left + row * PITCH + 16 * m, true);
#pragma unroll
            for (int n = 0; n < 3; n++) fragments(b[n], right + row * PITCH + 16 * n, false);
#pragma unroll
            for (int i = 0; i < 12; i++) mma_sync<T>(sums[i % 2][i / 2], a[i % 2], b[i / 4][i & 2], b[i / 4][(i & 2) + 1]);
            if (has_bias) mma_sync<T>(sums[0][6], a[0], ONES, ONES), mma_sync<T>(sums[1][6], a[1], ONES, ONES);
        }
    }
    cp_async_wait<0>();
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int output = first_output + own_output + 8 * i + lane / 4;
        if (output >= outputs) continue;
        float *row = grad.partials + size_t(blockIdx.y) * grad.stride + output * (inputs + 8) + lane % 4 * 2;
#pragma unroll
        for (int n = 0; n < 7; n++) {
            const int input = n < 6 ? first_input + own_input + 8 * n : inputs;
            if (n < 6 ? input < inputs : has_bias) store_pair(row + input, {sums[i / 2][n][i % 2 * 2], sums[i / 2][n][i % 2 * 2 + 1]});
        }
    }
}
BOTH_PRECISIONS(extern "C" __global__ __launch_bounds__(GRAD_THREADS, 2) void, weight_grad, WeightGrads)

// Up to 128 neighbouring sums, each of `parts` values `stride` apart from `first` on.
struct __align__(16) Run {
    unsigned first, count, stride, parts;
};

// A block of 256 threads adds up one run, in a fixed order, and adds each sum to the gradient at its entry of `indices`.
KERNEL add_partials(const float *partials, const Run *runs, const unsigned *indices, float *gradient) {
    __shared__ float4 of_warps[8][32];
    const Run run = runs[blockIdx.x];
    const unsigned lane = threadIdx.x % 32, index = threadIdx.x < 128 ? indices[blockIdx.x * 128 + threadIdx.x] : NONE;
    wait_for_previous_kernel();
    const float before = index != NONE ? gradient[index] : 0;
    float4 sum = {};
#pragma unroll 4
    for (unsigned part = threadIdx.x / 32; part < run.parts && 4 * lane < run.count; part += 8) {
        const float4 term = reinterpret_cast<const float4 *>(partials + run.first + size_t(part) * run.stride)[lane];
        sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
    }
    of_warps[threadIdx.x / 32][lane] = sum;
    __syncthreads();
    if (index == NONE) return;
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < 8; warp++) total += reinterpret_cast<const float *>(of_warps[warp])[threadIdx.x];
    gradient[index] = before + total;
}

// Tokens, `padded` wide, and the same as `plain` f32 rows of `width`. A null `rms` stands for 1.
template <class T> struct Plain {
    T *tokens;
    const float *rms;
    float *plain;
    unsigned rows, width, padded;
};

template <class T> DEVICE void import_tokens(const Plain<T> &p) {
    wait_for_previous_kernel();
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x, row = i / p.padded, channel = i % p.padded;
    if (row < p.rows) p.tokens[i] = T(channel < p.width ? p.plain[row * p.width + channel] : 0.0f);
}
BOTH_PRECISIONS(KERNEL, import_tokens, Plain)

template <class T> DEVICE void export_tokens(const Plain<T> &p) {
    wait_for_previous_kernel();
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x, row = i / p.width;
    if (row < p.rows) p.plain[i] = float(p.tokens[row * p.padded + i % p.width]) * (p.rms ? p.rms[row] : 1);
}
BOTH_PRECISIONS(KERNEL, export_tokens, Plain)
