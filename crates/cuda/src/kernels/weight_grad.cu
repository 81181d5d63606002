// The gradient of a layer's weights, output_gradientᵀ × input, and of its bias, the sum of output_gradient's rows.
#include <type_traits>

#include "partials.cuh"
#include "gemm.cuh"
#include "tma.cuh"

template <class T> struct WeightGrad {
    Matrix<T> output_gradient;
    Input<T> input;
    Partials<T> partials;
    const uint32_t *classes;  // if given, their one-hot rows stand in for `output_gradient`
    int class_count, reversed, is_concurrent;
};

template <class T, int ROWS> DEVICE void write_one_hot(Tile<T, ROWS> tile, int hot) {
    Float8 values;
#pragma unroll
    for (int i = 0; i < 8; i++) values.at[i] = (hot & 7) == i;
#pragma unroll
    for (int step = 0; step < 16; step += GEMM_THREADS / ROWS)
        store_float8(tile.at(threadIdx.x % ROWS, step + threadIdx.x / ROWS), Float8{});
    if (hot >= 0 && hot < 128 && hot / 8 % (GEMM_THREADS / ROWS) == threadIdx.x / ROWS)
        store_float8(tile.at(threadIdx.x % ROWS, hot / 8), values);
    fence_smem_writes();
}

// Split-K over rows: block (x, y, z) accumulates a 128 × WIDTH tile over every gridDim.z-th group of rows.
template <int WIDTH, class T> DEVICE void weight_grad(const WeightGrad<T> &args) {
    using Stages = GemmStages<T, WIDTH>;
    constexpr int DEPTH = Stages::DEPTH, STAGES = Stages::STAGES;
    using Rows = Tile<T, DEPTH>;
    const int first_output = blockIdx.y * 128, first_plane = blockIdx.x * (WIDTH / 8), group = warpgroup();
    const unsigned steps = args.input.matrix.rows / DEPTH;
    auto row_of = [&](unsigned step) { return (args.reversed ? steps - 1 - step : step) * DEPTH; };
    auto class_of = [&](unsigned step) {
        int row = row_of(step) + threadIdx.x % DEPTH;
        return args.classes && step < steps && row < args.class_count ? int(args.classes[row]) : -1;
    };

    Rows ones{Stages::b(STAGES)};
    if (threadIdx.x < DEPTH) store_float8(ones.at(threadIdx.x, 0), Float8{{1, 1}});
    // With two blocks on a multiprocessor, cp.async is faster than many short TMA loads.
    std::conditional_t<WIDTH == 256, CopyPipeline<STAGES, GEMM_THREADS>, CpAsyncPipeline<STAGES, GEMM_THREADS>>
        pipeline;
    if (args.is_concurrent) let_next_kernel_start();
    else wait_for_previous_kernel();

    unsigned loaded = 0, used = 0, next = blockIdx.z;
    int next_class;
    bool has_shifted;
    auto look_ahead = [&] {
        next_class = class_of(next);
        has_shifted = CpAsyncCopies<GEMM_THREADS>::has_shifted<DEPTH>(args.input, row_of(next));
    };
    auto load_next = [&] {
        auto copies = pipeline.start(loaded);
        if (next < steps) {
            Rows a{Stages::a(loaded % STAGES)};
            if (args.classes) write_one_hot(a, next_class - first_output);
            else copies.template tile<16>(a, args.output_gradient, row_of(next), first_output / 8);
            copy_input<WIDTH / 8>(copies, Rows{Stages::b(loaded % STAGES)}, args.input, row_of(next), first_plane,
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
    Accumulator<WIDTH> weights;
    Accumulator<8> bias;
    weights.clear(), bias.clear();
#pragma unroll 1
    for (unsigned step = blockIdx.z; step < steps; step += gridDim.z, used++) {
        pipeline.wait(used, args.input.shift);
        auto gradient = Rows{Stages::a(used % STAGES)}.from(0, group * 8).transposed();
        auto both = [&] {
            mma<DEPTH>(weights, gradient, Rows{Stages::b(used % STAGES)}.transposed());
            mma<DEPTH>(bias, gradient, ones.transposed());
        };
        overlap<2>(both, load_next);
    }
    wait_mma(weights, bias);
    args.partials.store(blockIdx.z, first_output + group * 64, first_plane, weights);
    if (blockIdx.x == 0) args.partials.store_bias(blockIdx.z, first_output + group * 64, bias);
    if (args.is_concurrent) end_after_previous_kernel();
}

#define WEIGHT_GRAD(SUFFIX, T, WIDTH) \
    GEMM_KERNEL(WIDTH) weight_grad_##WIDTH##_##SUFFIX(WeightGrad<T> args) { weight_grad<WIDTH>(args); }

WEIGHT_GRAD(f32, float, 64)
WEIGHT_GRAD(bf16, bf16, 64)
WEIGHT_GRAD(bf16, bf16, 128)
WEIGHT_GRAD(bf16, bf16, 256)

#if HAS_WGMMA
// The warp-specialized form for 128 × 256 tiles without taps. Three producer warps each load 16 planes by TMA.
extern "C" __global__ __launch_bounds__(3 * WARPGROUP, 1) void weight_grad_tma(WeightGrad<bf16> args) {
    using Stages = GemmStages<bf16, 256>;
    using Rows = Tile<bf16, Stages::DEPTH>;
    constexpr int STAGES = Stages::STAGES;
    __shared__ Mbarriers<STAGES> full, empty;
    const int first_output = blockIdx.y * 128, first_plane = blockIdx.x * 32, group = warpgroup();
    const int row_tiles = args.input.matrix.rows / 64;
    Rows ones{Stages::b(STAGES)};
    if (threadIdx.x < 64) store_float8(ones.at(threadIdx.x, 0), Float8{{1, 1}});
    full.init(3), empty.init(8);
    __syncthreads();
    wait_for_previous_kernel();

    if (group == 2) {
        const int warp = warp_in_group();
        if (warp == 3 || !elect_one()) return;
        const Matrix<bf16> matrix = warp ? args.input.matrix : args.output_gradient;
        const int first = warp ? first_plane + 16 * (warp - 1) : first_output / 8;
        for (int step = 0, index = blockIdx.z; index < row_tiles; step++, index += gridDim.z) {
            const bf16 *source = matrix.at((args.reversed ? row_tiles - 1 - index : index) * 64, first);
            const Rows target =
                warp ? Rows{Stages::b(step % STAGES)}.from(0, 16 * (warp - 1)) : Rows{Stages::a(step % STAGES)};
            empty.wait(step - STAGES);
            full.of(step).arrive_expect_tx(16 * 1024);
#pragma unroll
            for (int plane = 0; plane < 16; plane += 4)
                tma_load_planes<4>(target.from(0, plane),
                                   first + plane < matrix.planes ? source + plane * PLANE : nullptr, 64, full.of(step));
        }
        return;
    }
    auto sum_rows = [&](auto has_bias) {
        Accumulator<256> weights;
        Accumulator<8> bias;
        weights.clear(), bias.clear();
#pragma unroll 1
        for (int step = 0, index = blockIdx.z; index < row_tiles; step++, index += gridDim.z) {
            auto gradient = Rows{Stages::a(step % STAGES)}.from(0, group * 8).transposed();
            full.wait(step);
            mma<64>(weights, gradient, Rows{Stages::b(step % STAGES)}.transposed());
            if constexpr (has_bias.value) mma<64>(bias, gradient, ones.transposed());
            wait_mma<1 + has_bias.value>();
            if (step) arrive_as_warp(empty.of(step - 1));
        }
        wait_mma(weights, bias);
        args.partials.store(blockIdx.z, first_output + group * 64, first_plane, weights);
        if constexpr (has_bias.value) args.partials.store_bias(blockIdx.z, first_output + group * 64, bias);
    };
    // The bias gradient costs an extra MMA, so only the blocks that store it compute it.
    if (blockIdx.x == 0) sum_rows(std::true_type());
    else sum_rows(std::false_type());
}
#endif
