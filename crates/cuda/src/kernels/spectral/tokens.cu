// Each stage's read and write layers, and each block's gated MLP at any width, as products of single warps.
#include "activation.cuh"
#include "tokens.cuh"

constexpr int BAND_THREADS = 256;

DEVICE int grid_warp() { return (blockIdx.x * blockDim.x + threadIdx.x) / 32; }

// Eight neighbouring bands, whose bins fill `width` columns each from `first_column` on. The bias may be null.
template <class T> struct Slice {
    const T *weights, *bias;
    int first_column, width;
};

// A read or write layer, or the backward of one. blockIdx.y chooses the slice, and a warp has two frames of it.
template <class T> struct BandLayer {
    Shape shape;
    Slice<T> slices[MOST_SLICES];
    T *bins;  // [frames, columns]
    Hidden<T> before, after;
    NormGradient<T> norm;
    int columns, is_shared;  // whether `before` is one frame that stands for all
};

template <class T, int FIXED> struct SliceTokens : Tokens<T, FIXED> {
    // The widest slices go first.
    static DEVICE int number() { return gridDim.y - 1 - blockIdx.y; }
    static DEVICE int band() { return 8 * number() + threadIdx.x % 32 / 4; }

    // A band that the recipe lacks lies past the last frame.
    static DEVICE int token(const Shape &shape, int frame) { return (band() < shape.bands ? frame : shape.frames) * shape.bands + band(); }

    DEVICE SliceTokens(const Shape &shape) : Tokens<T, FIXED>(shape, token(shape, 2 * grid_warp()), token(shape, 2 * grid_warp() + 1)) {}

    DEVICE Rows<T> bins(const BandLayer<T> &layer) const {
        const Slice<T> &slice = layer.slices[number()];
        size_t offset = size_t(2 * grid_warp()) * layer.columns + slice.first_column + band() % 8 * slice.width;
        return {layer.bins, offset, offset + layer.columns, this->real, slice.width};
    }

    // The forms of a FIXED width copy the weights, which were packed several kernels ago, to shared memory.
    // Call `wait_for_weights` before using them.
    DEVICE const T *fetch_weights(const Slice<T> &slice) const {
        if (!FIXED) return slice.weights;
        T *copy = reinterpret_cast<T *>(dynamic_shared_memory());
        constexpr int PIECE = 16 / sizeof(T);
        const int count = (slice.width + GROUP - 1) / GROUP * FIXED * GROUP * GROUP;
#pragma unroll 1
        for (int i = PIECE * threadIdx.x; i < count; i += PIECE * BAND_THREADS) cp_async(copy + i, slice.weights + i);
        cp_async_commit();
        return copy;
    }

    DEVICE void wait_for_weights() const {
        if (FIXED) cp_async_wait<0>(), __syncthreads();
    }
};

// With `after.rms`, the read layer: adds to `before` and normalizes. Without, the plain GEMM: the write layer's backward.
template <class T, int FIXED = 0> DEVICE void bins_to_tokens(const BandLayer<T> &layer) {
    constexpr int SPAN = Tokens<T, FIXED>::SPAN;
    const SliceTokens<T, FIXED> tokens(layer.shape);
    const Slice<T> &slice = layer.slices[tokens.number()];
    const Rows<T> bins = tokens.bins(layer);
    const T *weights = tokens.fetch_weights(slice);
    const int depth = (slice.width + GROUP - 1) / GROUP, groups = tokens.groups;
    wait_for_previous_kernel();
    auto gemm = [&](GroupSums(&sums)[SPAN], int first) {
        Operand<T> next = bins.load(0), after_next = bins.load(1);
        tokens.wait_for_weights();
#pragma unroll 1
        for (int k = 0; k < depth; k++) {
            const Operand<T> operand = next;
            next = after_next, after_next = bins.load(k + 2);
#pragma unroll
            for (int n = 0; n < SPAN; n++) warp_gemm(sums[n], operand, weights, min(first + n, groups - 1) * depth + k);
        }
    };
    if (layer.after.rms) {
        const size_t own = tokens.band() * GROUP * groups;
        const Rows<T> shared(layer.before.normalized, own, own, tokens.real, GROUP * groups);
        auto with_bias = [&](GroupSums(&sums)[SPAN], int first) {
#pragma unroll
            for (int n = 0; n < SPAN; n++) {
                GroupSums bias = load_bias(slice.bias, min(first + n, groups - 1));
                FOR_EACH_VALUE(half, i) sums[n](half, i) += bias(half, i);
            }
            gemm(sums, first);
        };
        tokens.add_and_normalize(layer.is_shared ? shared : tokens.rows(layer.before.normalized), layer.before.rms, layer.after, with_bias);
        return;
    }
    for (int first = 0; first < groups; first += SPAN) {
        GroupSums sums[SPAN] = {};
        gemm(sums, first);
#pragma unroll
        for (int n = 0; n < SPAN; n++) tokens.rows(layer.after.normalized).store(first + n, Operand<T>::from(sums[n]));
    }
}

// Writes the bins of the tokens that `fetch` gives.
template <class T, int FIXED, class Fetch> DEVICE void tokens_to_bins(const BandLayer<T> &layer, Fetch fetch) {
    const SliceTokens<T, FIXED> tokens(layer.shape);
    const Slice<T> &slice = layer.slices[tokens.number()];
    const T *weights = tokens.fetch_weights(slice);
    wait_for_previous_kernel();
    const HeldRows<T, FIXED> input = fetch(tokens);
    tokens.wait_for_weights();
    const Rows<T> bins = tokens.bins(layer), bias(slice.bias, 0, 0, {true, true}, slice.bias ? slice.width : 0);
    Operand<T> next_bias = bias.load(0);
#pragma unroll 1
    for (int n = 0; GROUP * n < slice.width; n++) {
        GroupSums sums = next_bias.widened();
        next_bias = bias.load(n + 1);
#pragma unroll
        for (int k = 0; k < tokens.groups; k++) warp_gemm(sums, input.get(k), weights, n * tokens.groups + k);
        bins.store(n, Operand<T>::from(sums));
    }
}

// As branches of one kernel, these two would spill registers.
template <class T, int FIXED = 0> DEVICE void write_taps(const BandLayer<T> &layer) {
    tokens_to_bins<T, FIXED>(layer, [&](const auto &tokens) { return tokens.input(layer.before.normalized); });
}

template <class T, int FIXED = 0> DEVICE void read_backward(const BandLayer<T> &layer) {
    tokens_to_bins<T, FIXED>(layer, [&](const auto &tokens) { return tokens.hidden_gradient(layer.norm); });
}

template <class T, int FIXED> DEVICE Tokens<T, FIXED> consecutive_tokens(const Shape &shape) {
    const int first = 16 * grid_warp() + threadIdx.x % 32 / 4;
    return {shape, first, first + 8};
}

template <class T, int FIXED>
DEVICE void gate_and_value(const Mlp<T> &mlp, const HeldRows<T, FIXED> &input, int groups, int chunk, GroupSums &gate, GroupSums &value) {
    gate = load_bias(mlp.bias, 2 * chunk), value = load_bias(mlp.bias, 2 * chunk + 1);
#pragma unroll
    for (int k = 0; k < (FIXED ? FIXED : groups); k++) {
        const Operand<T> operand = input.get(k);
        warp_gemm(gate, operand, mlp.up, 2 * chunk * groups + k);
        warp_gemm(value, operand, mlp.up, (2 * chunk + 1) * groups + k);
    }
}

// The gated values stay in registers, unless the rows are wider than a SPAN and need them again.
template <class T, int FIXED = 0> DEVICE void mlp(const Mlp<T> &mlp) {
    constexpr int SPAN = Tokens<T, FIXED>::SPAN;
    const auto tokens = consecutive_tokens<T, FIXED>(mlp.shape);
    const int groups = tokens.groups, chunks = mlp.shape.gate_groups;
    wait_for_previous_kernel();
    const HeldRows<T, FIXED> input = tokens.input(mlp.filtered);
    const Rows<T> kept = tokens.rows(mlp.gated, groups > SPAN ? GROUP * chunks : 0);
    tokens.add_and_normalize(tokens.rows(mlp.before.normalized), mlp.before.rms, mlp.after, [&](GroupSums(&sums)[SPAN], int first) {
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk++) {
            Operand<T> gated;
            if (first == 0) {
                GroupSums gate, value;
                gate_and_value(mlp, input, groups, chunk, gate, value);
                FOR_EACH_VALUE(half, i) value(half, i) *= gate(half, i) * sigmoid_in<T>(gate(half, i));
                kept.store(chunk, gated = Operand<T>::from(value));
            } else {
                gated = kept.load(chunk);
            }
#pragma unroll
            for (int n = 0; n < SPAN; n++) warp_gemm(sums[n], gated, mlp.down, min(first + n, groups - 1) * chunks + chunk);
        }
    });
}

template <class T, int FIXED = 0> DEVICE void mlp_backward(const Mlp<T> &mlp) {
    constexpr int SPAN = Tokens<T, FIXED>::SPAN;
    const auto tokens = consecutive_tokens<T, FIXED>(mlp.shape);
    const int groups = tokens.groups, chunks = mlp.shape.gate_groups;
    const Rows<T> of_up = tokens.rows(mlp.of_up, 2 * GROUP * chunks), gated = tokens.rows(mlp.gated, GROUP * chunks);
    wait_for_previous_kernel();
    const HeldRows<T, FIXED> input = tokens.input(mlp.filtered), of_output = tokens.hidden_gradient(mlp.norm);
#pragma unroll 1
    for (int first = 0; first < groups; first += SPAN) {
        GroupSums sums[SPAN] = {};
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk++) {
            Operand<T> of_gate, of_value;
            if (first == 0) {
                GroupSums gate, value, product = {};
                gate_and_value(mlp, input, groups, chunk, gate, value);
#pragma unroll
                for (int k = 0; k < groups; k++) warp_gemm(product, of_output.get(k), mlp.down_transposed, chunk * groups + k);
                // The gate and the value become their gradients, and the product's gradient becomes the product.
                FOR_EACH_VALUE(half, i) {
                    const float sigmoid = sigmoid_in<T>(gate(half, i)), silu = gate(half, i) * sigmoid;
                    const float gradient = product(half, i), v = value(half, i);
                    gate(half, i) = gradient * v * (sigmoid + silu - silu * sigmoid);
                    value(half, i) = gradient * silu, product(half, i) = silu * v;
                }
                of_up.store(2 * chunk, of_gate = Operand<T>::from(gate));
                of_up.store(2 * chunk + 1, of_value = Operand<T>::from(value));
                gated.store(chunk, Operand<T>::from(product));
            } else {
                of_gate = of_up.load(2 * chunk), of_value = of_up.load(2 * chunk + 1);
            }
#pragma unroll
            for (int n = 0; n < SPAN; n++) {
                const int tile = 2 * (min(first + n, groups - 1) * chunks + chunk);
                warp_gemm(sums[n], of_gate, mlp.up_transposed, tile), warp_gemm(sums[n], of_value, mlp.up_transposed, tile + 1);
            }
        }
#pragma unroll
        for (int n = 0; n < SPAN; n++) tokens.rows(mlp.of_filtered).store(first + n, Operand<T>::from(sums[n]));
    }
}

// Declares NAME for rows of WIDTH channels in bf16, with the registers for so many BLOCKS on a multiprocessor.
#define FIXED_KERNEL(NAME, WIDTH, ARGUMENTS, THREADS, BLOCKS)                                                                         \
    extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void NAME##_##WIDTH##_bf16(const __grid_constant__ ARGUMENTS<bf16> a) { \
        NAME<bf16, WIDTH / GROUP>(a);                                                                                                \
    }
#define BAND_KERNELS(NAME, BLOCKS_OF_64, BLOCKS_OF_96)                                              \
    BOTH_PRECISIONS(extern "C" __global__ __launch_bounds__(BAND_THREADS, 2) void, NAME, BandLayer) \
    FIXED_KERNEL(NAME, 64, BandLayer, BAND_THREADS, BLOCKS_OF_64)                                   \
    FIXED_KERNEL(NAME, 96, BandLayer, BAND_THREADS, BLOCKS_OF_96)
#define MLP_KERNELS(NAME, BLOCKS_OF_64)                                              \
    BOTH_PRECISIONS(extern "C" __global__ __launch_bounds__(128, 3) void, NAME, Mlp) \
    FIXED_KERNEL(NAME, 64, Mlp, 128, BLOCKS_OF_64)
BAND_KERNELS(bins_to_tokens, 2, 2)
BAND_KERNELS(write_taps, 3, 2)
BAND_KERNELS(read_backward, 2, 2)
MLP_KERNELS(mlp, 4)
MLP_KERNELS(mlp_backward, 3)
