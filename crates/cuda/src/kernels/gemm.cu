// out = activation(input × weightsᵀ + bias + addend)
#include "gemm_pingpong.cuh"

enum Activation { NONE, RELU, RELU_GRADIENT, TANH, TANH_GRADIENT };

template <class T> struct LinearEpilogue {
    const float *bias;
    Matrix<T> addend, tanh_output, out;
    float *row_major_out;  // row-major, in place of `out`
    uint32_t *relu_mask;   // one bit per accumulator element, in register order
    int activation, row_major_width;

    template <int WIDTH> struct ReluMask {
        uint32_t words[WIDTH / 64];
    };

    // A word covers 64 channels, so the layout is the same for every tile width.
    DEVICE uint32_t &mask_word(TileCoord coord, int word) const {
        int words = (coord.plane + coord.planes + 31) / 32 * 4;
        return relu_mask[(size_t(coord.row / 64u) * words + coord.plane / 8 + word) * WARPGROUP +
                         threadIdx.x % WARPGROUP];
    }

    template <int WIDTH> DEVICE ReluMask<WIDTH> init(Accumulator<WIDTH> &acc, TileCoord coord) const {
        ReluMask<WIDTH> saved{};
        if (activation == RELU_GRADIENT) {
#pragma unroll
            for (int word = 0; word < WIDTH / 64; word++) saved.words[word] = mask_word(coord, word);
        }
        init_from_bias(acc, bias, coord);
        if (addend.planes) {
            const T *first = addend.at(coord.row, coord.plane) + thread_channel();
            FOR_PAIRS(WIDTH / 8) {
                float2 value =
                    plane < coord.planes ? load_pair(first + plane * PLANE + half * HALF) : make_float2(0, 0);
                acc.pair(plane, half)[0] += value.x, acc.pair(plane, half)[1] += value.y;
            }
        }
        return saved;
    }

    template <int WIDTH> DEVICE void activate(Accumulator<WIDTH> &acc, TileCoord coord, ReluMask<WIDTH> saved) const {
        if (activation == RELU) {
#pragma unroll
            for (int i = 0; i < WIDTH / 2; i++) {
                if (acc.values[i] <= 0) acc.values[i] = 0;
                else saved.words[i / 32] |= 1u << i % 32;
            }
#pragma unroll
            for (int word = 0; word < WIDTH / 64; word++) mask_word(coord, word) = saved.words[word];
        } else if (activation == RELU_GRADIENT) {
#pragma unroll
            for (int i = 0; i < WIDTH / 2; i++)
                if (!(saved.words[i / 32] >> i % 32 & 1)) acc.values[i] = 0;
        }
        // Only the conditioner uses tanh, and it has so few rows that it always runs the narrowest tile.
        if constexpr (WIDTH == 64) {
            if (activation == TANH) {
#pragma unroll
                for (float &value : acc.values) value = tanhf(value);
            } else if (activation == TANH_GRADIENT) {
                const T *first = tanh_output.at(coord.row, coord.plane) + thread_channel();
                FOR_PAIRS(WIDTH / 8) {
                    float2 y =
                        plane < coord.planes ? load_pair(first + plane * PLANE + half * HALF) : make_float2(0, 0);
                    acc.pair(plane, half)[0] *= 1 - y.x * y.x, acc.pair(plane, half)[1] *= 1 - y.y * y.y;
                }
            }
        }
    }

    template <int WIDTH> DEVICE void store(Accumulator<WIDTH> &acc, TileCoord coord, ReluMask<WIDTH> saved) const {
        activate(acc, coord, saved);
        if (row_major_out) {
            float *first = row_major_out + size_t(coord.row) * row_major_width + coord.plane * 8 + thread_channel();
            FOR_PAIRS(WIDTH / 8)
            if (plane < coord.planes) store_pair(first + half * 8 * row_major_width + plane * 8,
                                                 acc.pair(plane, half)[0], acc.pair(plane, half)[1]);
        } else {
            T *first = out.at(coord.row, coord.plane) + thread_channel();
            FOR_PAIRS(WIDTH / 8) if (plane < coord.planes)
                store_pair(first + plane * PLANE + half * HALF, acc.pair(plane, half)[0], acc.pair(plane, half)[1]);
        }
    }
};

#define GEMM(SUFFIX, T, WIDTH)                                                             \
    GEMM_KERNEL(WIDTH) gemm_##WIDTH##_##SUFFIX(Gemm<T> gemm, LinearEpilogue<T> epilogue) { \
        gemm_mainloop<WIDTH>(gemm, epilogue);                                              \
    }

GEMM(f32, float, 64)
GEMM(bf16, bf16, 64)
GEMM(bf16, bf16, 128)
GEMM(bf16, bf16, 256)

#if HAS_WGMMA
PINGPONG_KERNEL pingpong_gemm(Gemm<bf16> gemm, LinearEpilogue<bf16> epilogue) {
    epilogue.addend.planes = 0, epilogue.row_major_out = nullptr;  // compiled out, to save registers
    pingpong_mainloop(gemm, epilogue);
}
#endif
