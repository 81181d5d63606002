// Matrix products in which a warp owns 16 whole rows, so they need no shared memory and no barriers.
//
// Columns come in groups of 32. Lane (g, t) = (lane / 4, lane % 4) holds columns 8t to 8t + 7 of rows g and g + 8, of an
// operand and of a result alike: rows move in 16-byte pieces, and one GEMM's result is the next one's operand as it
// stands. The weights are stored in the order that makes this so (`Order::gemm` in `weights.rs`), and read through L1.
#pragma once
#include "common.cuh"

constexpr int GROUP = 32;

// sums += a × b by one mma. f32 takes three in tf32, for the high and low parts, since one alone keeps only 10 bits.
template <class T> DEVICE void mma_sync(float *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (sizeof(T) == 2) {
        mma_bf16(sums, a, b0, b1);
    } else {
        auto low = [](uint32_t x) { return __float_as_uint(__uint_as_float(x) - __uint_as_float(x & 0xffffe000)); };
        const uint32_t a_low[4] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
        mma_tf32(sums, a_low, b0, b1), mma_tf32(sums, a, low(b0), low(b1)), mma_tf32(sums, a, b0, b1);
    }
}

// A group of 16 rows in f32.
struct GroupSums {
    float at[4][4];
    DEVICE float &operator()(int half, int i) { return at[i / 2][2 * half + i % 2]; }
};

#define FOR_EACH_VALUE(half, i)                                  \
    _Pragma("unroll") for (int half = 0; half < 2; half++)       \
    _Pragma("unroll") for (int i = 0; i < 8; i++)

// The same in T.
template <class T> struct Operand {
    static constexpr int QUADS = sizeof(T) / 2;
    uint32_t words[2][4 * QUADS];

    DEVICE float operator()(int half, int i) const {
        if constexpr (sizeof(T) == 4) return __uint_as_float(words[half][i]);
        else return i % 2 ? unpack(words[half][i / 2]).y : unpack(words[half][i / 2]).x;
    }

    static DEVICE Operand from(GroupSums &sums) {
        Operand operand;
        FOR_EACH_VALUE(half, i) {
            if constexpr (sizeof(T) == 4) operand.words[half][i] = __float_as_uint(sums(half, i));
            else if (i % 2 == 0) operand.words[half][i / 2] = pack(sums(half, i), sums(half, i + 1));
        }
        return operand;
    }

    DEVICE GroupSums widened() const {
        GroupSums sums;
        FOR_EACH_VALUE(half, i) sums(half, i) = (*this)(half, i);
        return sums;
    }
};

// This lane's two rows of a matrix. What lies past `width`, or in a row that is not `real`, reads as 0 and is not written.
template <class T> struct Rows {
    T *first[2];
    int columns[2];

    DEVICE Rows(const T *matrix, size_t offset0, size_t offset1, const bool (&real)[2], int width) {
        const int own = threadIdx.x % 4 * 8;
        first[0] = const_cast<T *>(matrix) + offset0 + own, first[1] = const_cast<T *>(matrix) + offset1 + own;
        columns[0] = real[0] ? width - own : 0, columns[1] = real[1] ? width - own : 0;
    }

    DEVICE Rows only_if(bool exists) const {
        Rows rows = *this;
        rows.columns[0] = exists ? columns[0] : 0, rows.columns[1] = exists ? columns[1] : 0;
        return rows;
    }

    DEVICE Operand<T> load(int group) const {
        Operand<T> operand;
#pragma unroll
        for (int i = 0; i < 2 * Operand<T>::QUADS; i++) {
            uint4 quad = {};
            if (GROUP * group < columns[i % 2]) quad = reinterpret_cast<const uint4 *>(first[i % 2] + GROUP * group)[i / 2];
            uint32_t *words = operand.words[i % 2] + i / 2 * 4;
            words[0] = quad.x, words[1] = quad.y, words[2] = quad.z, words[3] = quad.w;
        }
        return operand;
    }

    DEVICE void store(int group, const Operand<T> &operand) const {
#pragma unroll
        for (int i = 0; i < 2 * Operand<T>::QUADS; i++) {
            const uint32_t *words = operand.words[i % 2] + i / 2 * 4;
            if (GROUP * group < columns[i % 2])
                reinterpret_cast<uint4 *>(first[i % 2] + GROUP * group)[i / 2] = {words[0], words[1], words[2], words[3]};
        }
    }
};

template <class T> DEVICE GroupSums load_bias(const T *bias, int group) {
    return Rows<T>(bias + GROUP * group, 0, 0, {true, true}, GROUP).load(0).widened();
}

// Rows that several products read: from registers if their count of groups is FIXED, and else from memory each time.
template <class T, int FIXED> struct HeldRows {
    Rows<T> rows;
    Operand<T> held[FIXED ? FIXED : 1];

    DEVICE void fetch() {
#pragma unroll
        for (int group = 0; group < FIXED; group++) held[group] = rows.load(group);
    }

    // Else the compiler keeps the values that it has widened for their next use, in twice the registers.
    DEVICE void keep_packed() {
#pragma unroll
        for (int i = 0; i < 8 * FIXED; i++) asm volatile("" : "+r"(held[i / 8].words[i % 2][i / 2 % 4]));
    }

    DEVICE Operand<T> get(int group) const { return FIXED ? held[group] : rows.load(group); }

    DEVICE void set(int group, const Operand<T> &operand) {
        rows.store(group, operand);
        if (FIXED) held[group] = operand;
    }
};

// sums += operand × the transpose of the weights' 32 × 32 tile number `tile`.
template <class T> DEVICE void warp_gemm(GroupSums &sums, const Operand<T> &operand, const T *weights, int tile) {
    constexpr int QUADS = Operand<T>::QUADS;
    const uint4 *source = reinterpret_cast<const uint4 *>(weights) + threadIdx.x % 32 + tile * (4 * QUADS * 32);
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
        const uint32_t *upper = operand.words[0] + 4 * quad, *lower = operand.words[1] + 4 * quad;
        uint4 b[4];
#pragma unroll
        for (int j = 0; j < 4; j++) b[j] = source[(j * QUADS + quad) * 32];
#pragma unroll
        for (int j = 0; j < 4; j++) mma_sync<T>(sums.at[j], {upper[0], lower[0], upper[1], lower[1]}, b[j].x, b[j].y);
#pragma unroll
        for (int j = 0; j < 4; j++) mma_sync<T>(sums.at[j], {upper[2], lower[2], upper[3], lower[3]}, b[j].z, b[j].w);
    }
}

// The sum over the four lanes that share a row.
DEVICE float row_sum(float value) {
    value += __shfl_xor_sync(~0u, value, 1);
    return value + __shfl_xor_sync(~0u, value, 2);
}
