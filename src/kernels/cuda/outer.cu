// The gradient of a layer's weights, output_gradientᵀ × input, and of its bias, the sum of output_gradient's rows.
#include <type_traits>

#include "partials.cuh"
#include "product.cuh"
#include "supply.cuh"

template <class T> struct Outer {
    Matrix<T> output_gradient;
    Input<T> input;
    Partials<T> partials;
    const uint32_t *classes;  // if given, their one-hot rows stand in for `output_gradient`
    int class_count, backwards, is_beside;
};

template <class T, int ROWS> DEVICE void write_one_hot(Tile<T, ROWS> tile, int hot) {
    Eight values;
#pragma unroll
    for (int i = 0; i < 8; i++) values.at[i] = (hot & 7) == i;
#pragma unroll
    for (int step = 0; step < 16; step += PRODUCT_THREADS / ROWS)
        store_eight(tile.at(threadIdx.x % ROWS, step + threadIdx.x / ROWS), Eight{});
    if (hot >= 0 && hot < 128 && hot / 8 % (PRODUCT_THREADS / ROWS) == threadIdx.x / ROWS)
        store_eight(tile.at(threadIdx.x % ROWS, hot / 8), values);
    publish_tiles();
}

// Block (x, y, z) sums a 128 × WIDTH tile over every gridDim.z-th group of rows.
template <int WIDTH, class T> DEVICE void run_outer(const Outer<T> &outer) {
    using Stages = Ring<T, WIDTH>;
    constexpr int DEPTH = Stages::DEPTH, STAGES = Stages::STAGES;
    using Rows = Tile<T, DEPTH>;
    const int first_output = blockIdx.y * 128, first_plane = blockIdx.x * (WIDTH / 8), group = warpgroup();
    const unsigned steps = outer.input.matrix.rows / DEPTH;
    auto row_of = [&](unsigned step) { return (outer.backwards ? steps - 1 - step : step) * DEPTH; };
    auto class_of = [&](unsigned step) {
        int row = row_of(step) + threadIdx.x % DEPTH;
        return outer.classes && step < steps && row < outer.class_count ? int(outer.classes[row]) : -1;
    };

    Rows ones{Stages::right(STAGES)};
    if (threadIdx.x < DEPTH) store_eight(ones.at(threadIdx.x, 0), Eight{{1, 1}});
    // With two blocks on a multiprocessor, the engine's many short copies are the slower way.
    std::conditional_t<WIDTH == 256, Feed<STAGES, PRODUCT_THREADS>, ThreadFeed<STAGES, PRODUCT_THREADS>> feed;
    if (outer.is_beside) let_next_kernel_start();
    else wait_for_previous_kernel();

    unsigned loaded = 0, used = 0, next = blockIdx.z;
    int next_class;
    bool has_shifted;
    auto look_ahead = [&] {
        next_class = class_of(next);
        has_shifted = ThreadCopies<PRODUCT_THREADS>::has_shifted<DEPTH>(outer.input, row_of(next));
    };
    auto load_next = [&] {
        auto copies = feed.start(loaded);
        if (next < steps) {
            Rows left{Stages::left(loaded % STAGES)};
            if (outer.classes) write_one_hot(left, next_class - first_output);
            else copies.template tile<16>(left, outer.output_gradient, row_of(next), first_output / 8);
            copy_input<WIDTH / 8>(copies, Rows{Stages::right(loaded % STAGES)}, outer.input, row_of(next), first_plane,
                                  has_shifted);
        }
        loaded++, next += gridDim.z;
        look_ahead();
        copies.commit();
    };

    look_ahead();
#pragma unroll 1
    for (int stage = 1; stage < STAGES; stage++) load_next();
    __syncthreads();
    Sums<WIDTH> weights;
    Sums<8> bias;
    weights.clear(), bias.clear();
#pragma unroll 1
    for (unsigned step = blockIdx.z; step < steps; step += gridDim.z, used++) {
        feed.wait(used, outer.input.shift);
        auto gradient = Rows{Stages::left(used % STAGES)}.from(0, group * 8).flipped();
        auto both = [&] {
            multiply<DEPTH>(weights, gradient, Rows{Stages::right(used % STAGES)}.flipped());
            multiply<DEPTH>(bias, gradient, ones.flipped());
        };
        overlap<2>(both, load_next);
    }
    wait_for_products(weights, bias);
    outer.partials.store(blockIdx.z, first_output + group * 64, first_plane, weights);
    if (blockIdx.x == 0) outer.partials.store_bias(blockIdx.z, first_output + group * 64, bias);
    if (outer.is_beside) end_after_previous_kernel();
}

#define OUTER(SUFFIX, T, WIDTH) \
    PRODUCT_KERNEL(WIDTH) outer_##WIDTH##_##SUFFIX(Outer<T> outer) { run_outer<WIDTH>(outer); }

OUTER(f32, float, 64)
OUTER(bf16, bf16, 64)
OUTER(bf16, bf16, 128)
OUTER(bf16, bf16, 256)

#if HAS_WGMMA
// The same for plain tiles of 128 × 256. A third warpgroup starts the copies, 16 planes in each of three warps.
extern "C" __global__ __launch_bounds__(3 * GROUP, 1) void supplied_outer(Outer<bf16> outer) {
    using Stages = Ring<bf16, 256>;
    using Rows = Tile<bf16, Stages::DEPTH>;
    constexpr int STAGES = Stages::STAGES;
    __shared__ Signals<STAGES> filled, freed;
    const int first_output = blockIdx.y * 128, first_plane = blockIdx.x * 32, group = warpgroup();
    const int pieces = outer.input.matrix.rows / 64;
    Rows ones{Stages::right(STAGES)};
    if (threadIdx.x < 64) store_eight(ones.at(threadIdx.x, 0), Eight{{1, 1}});
    filled.init(3), freed.init(8);
    __syncthreads();
    wait_for_previous_kernel();

    if (group == 2) {
        const int warp = own_warp();
        if (warp == 3 || !is_elected()) return;
        const Matrix<bf16> matrix = warp ? outer.input.matrix : outer.output_gradient;
        const int first = warp ? first_plane + 16 * (warp - 1) : first_output / 8;
        for (int step = 0, index = blockIdx.z; index < pieces; step++, index += gridDim.z) {
            const bf16 *source = matrix.at((outer.backwards ? pieces - 1 - index : index) * 64, first);
            const Rows target =
                warp ? Rows{Stages::right(step % STAGES)}.from(0, 16 * (warp - 1)) : Rows{Stages::left(step % STAGES)};
            freed.wait(step - STAGES);
            filled.of(step).expect(16 * 1024);
#pragma unroll
            for (int plane = 0; plane < 16; plane += 4)
                copy_planes<4>(target.from(0, plane), first + plane < matrix.planes ? source + plane * PLANE : nullptr,
                               64, filled.of(step));
        }
        return;
    }
    auto sum_rows = [&](auto has_bias) {
        Sums<256> weights;
        Sums<8> bias;
        weights.clear(), bias.clear();
#pragma unroll 1
        for (int step = 0, index = blockIdx.z; index < pieces; step++, index += gridDim.z) {
            auto gradient = Rows{Stages::left(step % STAGES)}.from(0, group * 8).flipped();
            filled.wait(step);
            multiply<64>(weights, gradient, Rows{Stages::right(step % STAGES)}.flipped());
            if constexpr (has_bias.value) multiply<64>(bias, gradient, ones.flipped());
            wait_for_products<1 + has_bias.value>();
            if (step) arrive_as_warp(freed.of(step - 1));
        }
        wait_for_products(weights, bias);
        outer.partials.store(blockIdx.z, first_output + group * 64, first_plane, weights);
        if constexpr (has_bias.value) outer.partials.store_bias(blockIdx.z, first_output + group * 64, bias);
    };
    // The bias costs a product of its own, so only the blocks that store it have one.
    if (blockIdx.x == 0) sum_rows(std::true_type());
    else sum_rows(std::false_type());
}
#endif
