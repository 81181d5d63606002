// out = activation(input × weightsᵀ + bias + addend)
#include "product_short.cuh"

enum Activation { NONE, RELU, RELU_GRADIENT, TANH, TANH_GRADIENT };

template <class T> struct Finish {
    const float *bias;
    Matrix<T> addend, tanh_output, out;
    float *plain_out;  // row-major, in place of `out`
    uint32_t *signs;   // a bit for each sum, in the order that the threads hold them
    int activation, plain_width;

    template <int WIDTH> struct Signs {
        uint32_t words[WIDTH / 64];
    };

    // A word covers 64 channels, so that tiles of any width agree.
    DEVICE uint32_t &sign_word(Place place, int word) const {
        int words = (place.plane + place.planes + 31) / 32 * 4;
        return signs[(size_t(place.row / 64u) * words + place.plane / 8 + word) * GROUP + threadIdx.x % GROUP];
    }

    template <int WIDTH> DEVICE Signs<WIDTH> start(Sums<WIDTH> &sums, Place place) const {
        Signs<WIDTH> kept{};
        if (activation == RELU_GRADIENT) {
#pragma unroll
            for (int word = 0; word < WIDTH / 64; word++) kept.words[word] = sign_word(place, word);
        }
        start_from_bias(sums, bias, place);
        if (addend.planes) {
            const T *first = addend.at(place.row, place.plane) + own_channel();
            FOR_PAIRS(WIDTH / 8) {
                float2 value =
                    plane < place.planes ? load_pair(first + plane * PLANE + half * HALF) : make_float2(0, 0);
                sums.pair(plane, half)[0] += value.x, sums.pair(plane, half)[1] += value.y;
            }
        }
        return kept;
    }

    template <int WIDTH> DEVICE void activate(Sums<WIDTH> &sums, Place place, Signs<WIDTH> kept) const {
        if (activation == RELU) {
#pragma unroll
            for (int i = 0; i < WIDTH / 2; i++) {
                if (sums.values[i] <= 0) sums.values[i] = 0;
                else kept.words[i / 32] |= 1u << i % 32;
            }
#pragma unroll
            for (int word = 0; word < WIDTH / 64; word++) sign_word(place, word) = kept.words[word];
        } else if (activation == RELU_GRADIENT) {
#pragma unroll
            for (int i = 0; i < WIDTH / 2; i++)
                if (!(kept.words[i / 32] >> i % 32 & 1)) sums.values[i] = 0;
        }
        // Only the conditioner has a tanh, and its few rows are best served by narrow tiles.
        if constexpr (WIDTH == 64) {
            if (activation == TANH) {
#pragma unroll
                for (float &value : sums.values) value = tanhf(value);
            } else if (activation == TANH_GRADIENT) {
                const T *first = tanh_output.at(place.row, place.plane) + own_channel();
                FOR_PAIRS(WIDTH / 8) {
                    float2 y =
                        plane < place.planes ? load_pair(first + plane * PLANE + half * HALF) : make_float2(0, 0);
                    sums.pair(plane, half)[0] *= 1 - y.x * y.x, sums.pair(plane, half)[1] *= 1 - y.y * y.y;
                }
            }
        }
    }

    template <int WIDTH> DEVICE void finish(Sums<WIDTH> &sums, Place place, Signs<WIDTH> kept) const {
        activate(sums, place, kept);
        if (plain_out) {
            float *first = plain_out + size_t(place.row) * plain_width + place.plane * 8 + own_channel();
            FOR_PAIRS(WIDTH / 8) if (plane < place.planes)
                    store_pair(first + half * 8 * plain_width + plane * 8, sums.pair(plane, half)[0],
                               sums.pair(plane, half)[1]);
        } else {
            T *first = out.at(place.row, place.plane) + own_channel();
            FOR_PAIRS(WIDTH / 8) if (plane < place.planes)
                store_pair(first + plane * PLANE + half * HALF, sums.pair(plane, half)[0], sums.pair(plane, half)[1]);
        }
    }
};

#define PRODUCT(SUFFIX, T, WIDTH)                                                            \
    PRODUCT_KERNEL(WIDTH) product_##WIDTH##_##SUFFIX(Product<T> product, Finish<T> finish) { \
        run_product<WIDTH>(product, finish);                                                 \
    }

PRODUCT(f32, float, 64)
PRODUCT(bf16, bf16, 64)
PRODUCT(bf16, bf16, 128)
PRODUCT(bf16, bf16, 256)

#if HAS_WGMMA
SHORT_PRODUCT_KERNEL short_product(Product<bf16> product, Finish<bf16> finish) {
    finish.addend.planes = 0, finish.plain_out = nullptr;  // there are no registers for these
    run_short_product(product, finish);
}
#endif
