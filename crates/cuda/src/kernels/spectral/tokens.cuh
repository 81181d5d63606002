// The hidden tokens are stored after their RMS norm, beside the RMS, since that is what all but the residual sum read.
// So the norm is the epilogue of the GEMM before it, and its gradient the prologue of that GEMM's backward.
#pragma once
#include "warp_gemm.cuh"

// Groups of a result that a warp sums at a time, unless their count is FIXED when the kernel is compiled.
constexpr int TILE = 3;

// Rows are `groups` × 32 wide, of which `width` are channels and the rest 0.
struct Shape {
    int frames, bands, width, groups, gate_groups;
};

// A null `rms` stands for 1.
template <class T> struct Hidden {
    T *normalized;
    float *rms;
};

// `of_hidden` becomes the gradient of `hidden`: what it held, if `adds`, plus `of_normalized` taken back through the norm.
template <class T> struct NormGradient {
    Hidden<T> hidden;
    const T *of_normalized;
    T *of_hidden;
    int adds;
};

// This lane's two tokens.
template <class T, int FIXED> struct Tokens {
    static constexpr int SPAN = FIXED ? FIXED : TILE;
    int index[2], groups;
    bool real[2];
    float per_channel;

    DEVICE Tokens(const Shape &shape, int first, int second) : index{first, second}, groups(FIXED ? FIXED : shape.groups) {
        real[0] = first < shape.frames * shape.bands, real[1] = second < shape.frames * shape.bands;
        per_channel = reciprocal_approximate(shape.width);
    }

    DEVICE Rows<T> rows(const T *matrix, int width) const {
        return {matrix, size_t(index[0]) * width, size_t(index[1]) * width, real, width};
    }
    DEVICE Rows<T> rows(const T *matrix) const { return rows(matrix, GROUP * groups); }
    DEVICE float rms(const float *all, int half) const { return all && real[half] ? all[index[half]] : 1; }

    // after = norm(before × its RMS + gemm). `gemm(sums, first)` adds SPAN groups from `first` on.
    template <class Gemm>
    DEVICE void add_and_normalize(const Rows<T> &before, const float *before_rms, Hidden<T> after, Gemm gemm) const {
        const Rows<T> output = rows(after.normalized);
        const float scale[2] = {rms(before_rms, 0), rms(before_rms, 1)};
        float squares[2] = {}, factor[2] = {1, 1};
        int first = 0;
#pragma unroll 1
        for (;; first += SPAN) {
            GroupSums sums[SPAN];
#pragma unroll
            for (int n = 0; n < SPAN; n++) {
                sums[n] = before.load(first + n).widened();
                FOR_EACH_VALUE(half, i) sums[n](half, i) *= scale[half];
            }
            gemm(sums, first);
#pragma unroll
            for (int n = 0; n < SPAN; n++)
                if (first + n < groups) FOR_EACH_VALUE(half, i) squares[half] += sums[n](half, i) * sums[n](half, i);
            const bool is_last = first + SPAN >= groups;
#pragma unroll
            for (int half = 0; half < 2 && is_last; half++) {
                float power = row_sum(squares[half]) * per_channel + NORM_EPSILON;
                factor[half] = rsqrt_approximate(power);
                if (real[half] && threadIdx.x % 4 == 0) after.rms[index[half]] = power * factor[half];
            }
#pragma unroll
            for (int n = 0; n < SPAN; n++) {
                FOR_EACH_VALUE(half, i) sums[n](half, i) *= factor[half];
                output.store(first + n, Operand<T>::from(sums[n]));
            }
            if (is_last) break;
        }
        // Wider rows were stored before their RMS was known.
        for (int group = 0; group < first; group++) {
            GroupSums sums = output.load(group).widened();
            FOR_EACH_VALUE(half, i) sums(half, i) *= factor[half];
            output.store(group, Operand<T>::from(sums));
        }
    }

    DEVICE HeldRows<T, FIXED> input(const T *matrix) const {
        HeldRows<T, FIXED> input{rows(matrix)};
        input.fetch();
        return input;
    }

    DEVICE HeldRows<T, FIXED> hidden_gradient(const NormGradient<T> &norm) const {
        HeldRows<T, FIXED> normalized = input(norm.hidden.normalized), incoming = input(norm.of_normalized);
        // A branch on `adds` would hold these loads back until the sums are known.
        HeldRows<T, FIXED> result{rows(norm.of_hidden)}, earlier{rows(norm.of_hidden).only_if(norm.adds)};
        earlier.fetch();
        float along[2] = {};
        const float factor[2] = {reciprocal_approximate(rms(norm.hidden.rms, 0)), reciprocal_approximate(rms(norm.hidden.rms, 1))};
#pragma unroll
        for (int group = 0; group < groups; group++) {
            const Operand<T> n = normalized.get(group), gradient = incoming.get(group);
            FOR_EACH_VALUE(half, i) along[half] += n(half, i) * gradient(half, i);
        }
        along[0] = row_sum(along[0]) * per_channel, along[1] = row_sum(along[1]) * per_channel;
        normalized.keep_packed(), incoming.keep_packed();
#pragma unroll
        for (int group = 0; group < groups; group++) {
            const Operand<T> n = normalized.get(group), gradient = incoming.get(group);
            GroupSums sums = earlier.get(group).widened();
            FOR_EACH_VALUE(half, i) sums(half, i) += (gradient(half, i) - n(half, i) * along[half]) * factor[half];
            result.set(group, Operand<T>::from(sums));
        }
        return result;
    }
};

// The `up` layer's outputs alternate between a group of gates and a group of their values.
template <class T> struct Mlp {
    Shape shape;
    // `mlp_96.cu` has all its weights at `up`.
    const T *bias, *up, *down, *up_transposed, *down_transposed;
    const T *filtered;  // the input
    Hidden<T> before, after;
    NormGradient<T> norm;
    // The gradients of the input and of `up`'s outputs, and the input of `down`.
    T *of_filtered, *of_up, *gated;
};
