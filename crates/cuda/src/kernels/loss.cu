// Cross-entropy: each row's negative log-likelihood, and the logits' gradient, (softmax - one-hot) × scale.
#include "gemm_pingpong.cuh"

template <class T> struct Loss {
    const uint32_t *targets;
    float *nll;
    Matrix<T> gradient;  // absent when only scoring
    int rows;            // without padding; padding rows get a zero gradient
    float scale;
};

// Tree reduction of COUNT values. `join` also gets the index bit in which its two operands differ.
template <int COUNT, class Join> DEVICE float fold(const float *values, Join join) {
    if constexpr (COUNT == 1) return *values;
    else return join(fold<COUNT / 2>(values, join), fold<COUNT / 2>(values + COUNT / 2, join), COUNT / 2);
}

// Overwrites half of a pair that was just stored. The barrier keeps strict aliasing from reordering the two stores.
DEVICE void store_over(bf16 *target, float value) {
    asm volatile("" ::: "memory");
    *reinterpret_cast<uint16_t *>(target) = pack(value, 0);
}

// Fused classifier for 256 classes: a row's logits stay in the registers of four threads, and are never stored.
struct LossEpilogue {
    const float *bias;
    Loss<bf16> loss;

    DEVICE int2 init(Accumulator<256> &logits, TileCoord coord) const {
        auto target = [&](int row) { return row < loss.rows ? int(loss.targets[row]) : 0; };
        int2 targets = make_int2(target(coord.row), target(coord.row + 8));
        init_from_bias(logits, bias, coord);
        return targets;
    }

    DEVICE void store(Accumulator<256> &logits, TileCoord coord, int2 targets) const {
        constexpr float LOG2_E = 1.4426950408889634f;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = coord.row + 8 * half, target = half ? targets.y : targets.x;
            float own[64];
#pragma unroll
            for (int i = 0; i < 64; i++) own[i] = logits.pair(i / 2, half)[i % 2];
            // `chosen` is the target's logit only in the thread that holds it.
            const bool has_target = (target & 6) == thread_channel();
            const int own_target = target / 8 * 2 + target % 2;
            float chosen = fold<64>(own, [&](float a, float b, int bit) { return own_target & bit ? b : a; });
            float largest = fold<64>(own, [](float a, float b, int) { return fmaxf(a, b); });
            for (int lanes = 1; lanes < 4; lanes *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, lanes));
            auto exp_of = [&](float logit) { return exp2_approximate(fmaf(logit, LOG2_E, -largest * LOG2_E)); };
#pragma unroll
            for (float &value : own) value = exp_of(value);
            float total = fold<64>(own, [](float a, float b, int) { return a + b; });
            for (int lanes = 1; lanes < 4; lanes *= 2) total += __shfl_xor_sync(~0u, total, lanes);
            if (row < loss.rows && has_target) loss.nll[row] = __logf(total) + largest - chosen;
            if (!loss.gradient.planes) continue;
            float scale = row < loss.rows ? loss.scale : 0, normalizer = __fdividef(scale, total);
            bf16 *first = loss.gradient.at(row) + thread_channel();
#pragma unroll
            for (int plane = 0; plane < 32; plane++)
                store_pair(first + plane * PLANE, own[2 * plane] * normalizer, own[2 * plane + 1] * normalizer);
            // Storing the target's gradient a second time is cheaper than comparing every class with the target.
            if (has_target)
                store_over(first + target / 8 * PLANE + target % 2, fmaf(exp_of(chosen), normalizer, -scale));
        }
    }
};

GEMM_KERNEL(256) gemm_loss(Gemm<bf16> gemm, const float *bias, Loss<bf16> loss) {
    gemm_mainloop<256>(gemm, LossEpilogue{bias, loss});
}

#if HAS_WGMMA
PINGPONG_KERNEL pingpong_gemm_loss(Gemm<bf16> gemm, const float *bias, Loss<bf16> loss) {
    pingpong_mainloop(gemm, LossEpilogue{bias, loss});
}
#endif

// The unfused form, for any number of classes, from row-major logits. Eight lanes take each row.
template <class T> DEVICE void loss_from_logits(const float *all_logits, int classes, const Loss<T> &loss) {
    wait_for_previous_kernel();
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 8, first = threadIdx.x % 8 * 8;
    const float *logits = all_logits + size_t(row) * classes;
    float largest = -INFINITY, total = 0;
    for (int start = first; start < classes; start += 64)
        for (float logit : load_float8(logits + start).at) largest = fmaxf(largest, logit);
    for (int lanes = 1; lanes < 8; lanes *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, lanes));
    for (int start = first; start < classes; start += 64)
        for (float logit : load_float8(logits + start).at) total += expf(logit - largest);
    for (int lanes = 1; lanes < 8; lanes *= 2) total += __shfl_xor_sync(~0u, total, lanes);
    int target = row < loss.rows ? loss.targets[row] : 0;
    if (row < loss.rows && first == 0) loss.nll[row] = logf(total) + largest - logits[target];
    if (!loss.gradient.planes) return;
    float scale = row < loss.rows ? loss.scale : 0, normalizer = scale / total;
    for (int start = first; start < classes; start += 64) {
        Float8 values = load_float8(logits + start);
#pragma unroll
        for (int i = 0; i < 8; i++)
            values.at[i] = expf(values.at[i] - largest) * normalizer - (start + i == target ? scale : 0);
        store_float8(loss.gradient.at(row, start / 8), values);
    }
}

#define LOSS(SUFFIX, T)                                                                        \
    extern "C" __global__ void loss_##SUFFIX(const float *logits, int classes, Loss<T> loss) { \
        loss_from_logits(logits, classes, loss);                                               \
    }
FOR_EACH_PRECISION(LOSS)
