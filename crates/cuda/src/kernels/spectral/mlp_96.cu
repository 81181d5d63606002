// The gated MLP of 96 channels in bf16, on warpgroup MMAs with the weights in shared memory.
//
// Neither the gates nor their gradients ever reach memory: each of the two backward kernels computes them again.
#include "ptx_wgmma_96.cuh"
#include "tile.cuh"
#include "tokens.cuh"

constexpr int WIDTH = 96, GATES = 192, PLANES = WIDTH / 8;

struct Gated {
    float gate, value, product;
};

// The product silu(gate) × value, and the gradients of its factors.
DEVICE Gated gated_backward(float gate, float value, float of_product) {
    const float tanh = tanh_approximate(0.5f * gate), sigmoid = 0.5f + 0.5f * tanh, silu = gate * sigmoid;
    return {of_product * value * (sigmoid + silu * (0.5f - 0.5f * tanh)), of_product * silu, silu * value};
}

// The kernels that keep tokens in registers take the weights in chunks of 32 gates: `up` as [plane of channels][32 gates,
// 32 values][8], then `down` as [plane of gates][channel][8]. The channels are in the order of `warp_gemm.cuh`.
// Hopper holds all chunks at once. The other cards have 99 KB, and alternate between two slots.
constexpr int CHUNKS = GATES / 32, CHUNK_SIZE = 3 * 32 * WIDTH, TOKEN_THREADS = 3 * WARPGROUP;

struct Chunks {
    const bf16 *source;
    float4 *bias;  // [plane][lane % 4], as a thread's accumulators of that plane
    bf16 *slots;
    bool has_all = false;

    DEVICE Chunks(const Mlp<bf16> &mlp) : source(mlp.up) {
        bias = reinterpret_cast<float4 *>(dynamic_shared_memory()), slots = reinterpret_cast<bf16 *>(bias + GATES);
        // The weights were packed several kernels ago.
        for (int chunk = 0; chunk < (HAS_WGMMA ? CHUNKS : 1); chunk++) load(chunk);
        if (threadIdx.x < GATES) {
            const float2 pair = load_pair(mlp.bias + 2 * threadIdx.x);
            bias[threadIdx.x] = {pair.x, pair.y, pair.x, pair.y};
        }
    }

    DEVICE bf16 *slot(int chunk) const { return slots + (HAS_WGMMA ? chunk : chunk % 2) * CHUNK_SIZE; }
    DEVICE bf16 *end() const { return slots + (HAS_WGMMA ? CHUNKS : 2) * CHUNK_SIZE; }
    DEVICE Tile<bf16, 64> up(int chunk) const { return {slot(chunk)}; }
    DEVICE Tile<bf16, WIDTH> down(int chunk) const { return {slot(chunk) + 64 * WIDTH}; }

    DEVICE void load(int chunk) const {
#pragma unroll
        for (int i = 0; i < CHUNK_SIZE; i += 8 * TOKEN_THREADS)
            cp_async(slot(chunk) + i + 8 * threadIdx.x, source + chunk * CHUNK_SIZE + i + 8 * threadIdx.x);
        cp_async_commit();
    }

    // Until `has_all`, the whole block calls this together.
    DEVICE void wait(int chunk) {
        if (has_all) return;
        cp_async_wait<0>();
        fence_smem_writes();
        __syncthreads();
        has_all = HAS_WGMMA;
        if (!has_all) load((chunk + 1) % CHUNKS);
    }

    DEVICE void set_to_bias(int chunk, Accumulator<64> &acc) const {
#pragma unroll
        for (int plane = 0; plane < 8; plane++) {
            const float4 four = bias[32 * chunk + 4 * plane + threadIdx.x % 4];
            acc.set(plane, 0, {four.x, four.y}), acc.set(plane, 1, {four.z, four.w});
        }
    }
};

// Calls `body(tokens, chunks)` for each tile of 64 tokens that this warpgroup has.
template <class Body> DEVICE void for_each_tile(const Mlp<bf16> &mlp, Body body) {
    Chunks chunks(mlp);
    const int group = warpgroup(), count = mlp.shape.frames * mlp.shape.bands;
    wait_for_previous_kernel();
#pragma unroll 1
    for (int tile = blockIdx.x; 64 * tile < count; tile += gridDim.x * (TOKEN_THREADS / WARPGROUP)) {
        const int first = 64 * (tile + group * gridDim.x);
        if (chunks.has_all && first >= count) break;
        body(Tokens<bf16, TILE>(mlp.shape, first + thread_row(), first + thread_row() + 8), chunks);
    }
    cp_async_wait<0>();
}

DEVICE AFragment<WIDTH> as_fragment(const HeldRows<bf16, TILE> &rows) {
    AFragment<WIDTH> fragment;
    FOR_PAIRS(PLANES) fragment.pair(plane, half) = rows.held[plane / 4].words[half][plane % 4];
    return fragment;
}

extern "C" __global__ __launch_bounds__(TOKEN_THREADS, 1) void mlp_96(const __grid_constant__ Mlp<bf16> mlp) {
    for_each_tile(mlp, [&](const Tokens<bf16, TILE> &tokens, Chunks &chunks) {
        AFragment<WIDTH> input = as_fragment(tokens.input(mlp.filtered));
        tokens.add_and_normalize(tokens.rows(mlp.before.normalized), mlp.before.rms, mlp.after, [&](GroupSums(&sums)[TILE], int) {
            auto &output = reinterpret_cast<Accumulator<WIDTH> &>(sums);
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++) {
                Accumulator<64> acc;
                AFragment<32> gated;
                chunks.wait(chunk);
                chunks.set_to_bias(chunk, acc);
                mma(acc, input, chunks.up(chunk));
                wait_mma(acc);
                FOR_PAIRS(4) {
                    auto product = [&](int i) {
                        const float half_gate = 0.5f * acc.pair(plane, half)[i];
                        return (half_gate + half_gate * tanh_approximate(half_gate)) * acc.pair(plane + 4, half)[i];
                    };
                    gated.pair(plane, half) = pack(product(0), product(1));
                }
                mma(output, gated, chunks.down(chunk));
            }
            wait_mma(output);
        });
    });
}

// Writes the gradients of the hidden tokens and of the MLP's input.
extern "C" __global__ __launch_bounds__(TOKEN_THREADS, 1) void mlp_96_backward(const __grid_constant__ Mlp<bf16> mlp) {
    for_each_tile(mlp, [&](const Tokens<bf16, TILE> &tokens, Chunks &chunks) {
        // The input waits in shared memory, since three warpgroups have too few registers for it.
        const Tile<bf16, 64> input{chunks.end() + warpgroup() * 64 * WIDTH};
        AFragment<WIDTH> loaded = as_fragment(tokens.input(mlp.filtered)), of_output = as_fragment(tokens.hidden_gradient(mlp.norm));
        named_barrier(1 + warpgroup(), WARPGROUP);
        FOR_PAIRS(PLANES) packed_at(input.at(thread_row() + 8 * half, plane) + thread_channel()) = loaded.pair(plane, half);
        fence_smem_writes();
        named_barrier(1 + warpgroup(), WARPGROUP);
        Accumulator<WIDTH> of_input;
        of_input.clear();
#pragma unroll 1
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            Accumulator<64> acc;
            Accumulator<32> of_gated;
            AFragment<64> of_up;
            of_gated.clear();
            chunks.wait(chunk);
            chunks.set_to_bias(chunk, acc);
            mma<WIDTH>(acc, input, chunks.up(chunk));
            mma(of_gated, of_output, chunks.down(chunk).transposed());
            wait_mma(acc, of_gated);
            FOR_PAIRS(4) {
                const float *gate = acc.pair(plane, half), *value = acc.pair(plane + 4, half), *gradient = of_gated.pair(plane, half);
                const Gated a = gated_backward(gate[0], value[0], gradient[0]), b = gated_backward(gate[1], value[1], gradient[1]);
                of_up.pair(plane, half) = pack(a.gate, b.gate), of_up.pair(plane + 4, half) = pack(a.value, b.value);
            }
            mma(of_input, of_up, chunks.up(chunk).transposed());
            wait_mma(of_input);
        }
#pragma unroll
        for (int n = 0; n < TILE; n++)
            tokens.rows(mlp.of_filtered).store(n, Operand<bf16>::from(reinterpret_cast<GroupSums *>(&of_input)[n]));
    });
}

struct MlpWeightGrad {
    // For each 64 gates, three tiles [plane of channels][64][8]: of the gates, of the values, and of `down` transposed.
    const bf16 *weights;
    const bf16 *bias, *filtered, *of_output;
    // [gridDim.x][gridDim.y][each tile's planes, then the bias][thread]: a warpgroup's accumulators as they stand.
    float4 *partials;
    int tokens;
};

// Block (x, y) keeps the gradients of 64 gates' weights in registers. Its two warpgroups each take every so-manyth step of
// 32 tokens, and compute the gates transposed, so that those are the left operands of the gradients as they stand.
extern "C" __global__ __launch_bounds__(2 * WARPGROUP, 1) void mlp_96_weight_grad(const __grid_constant__ MlpWeightGrad grad) {
    constexpr int STEP = 32, STAGES = HAS_WGMMA ? 4 : 2, TILE_SIZE = 64 * WIDTH, QUADS = 3 * PLANES + 1;
    const int group = warpgroup(), thread = threadIdx.x % WARPGROUP, stride = 2 * STEP * gridDim.x;
    bf16 *weights = reinterpret_cast<bf16 *>(dynamic_shared_memory()), *ring = weights + (3 + group * STAGES) * TILE_SIZE;
    // The weights were packed several kernels ago.
#pragma unroll
    for (int i = 0; i < 3 * TILE_SIZE; i += 16 * WARPGROUP)
        cp_async(weights + i + 8 * threadIdx.x, grad.weights + blockIdx.y * 3 * TILE_SIZE + i + 8 * threadIdx.x);
    cp_async_commit();
    float bias[2][2], of_bias[2][2] = {};
#pragma unroll
    for (int i = 0; i < 4; i++)
        bias[i / 2][i % 2] = grad.bias[128 * blockIdx.y + thread_row() / 32 * 64 + thread_row() % 32 + i / 2 * 32 + i % 2 * 8];
    wait_for_previous_kernel();

    const int first = (2 * blockIdx.x + group) * STEP, own_row = thread / 32 * 8 + thread % 8, own_plane = thread % 32 / 8;
    auto start = [&](int step) {
        const int token = first + step * stride + own_row;
        const size_t offset = size_t(min(token, grad.tokens - 1)) * WIDTH + 8 * own_plane;
        bf16 *target = Tile<bf16, STEP>{ring + step % STAGES * TILE_SIZE}.at(own_row, own_plane);
#pragma unroll
        for (int i = 0; i < 6; i++)
            cp_async(target + i * 32 * STEP, (i < 3 ? grad.filtered : grad.of_output) + offset + i % 3 * 32, token < grad.tokens);
        cp_async_commit();
    };
    for (int step = 0; step < STAGES - 1; step++) start(step);
    cp_async_wait<STAGES - 1>();
    fence_smem_writes();
    __syncthreads();

    Accumulator<WIDTH> of_weights[3];
    of_weights[0].clear(), of_weights[1].clear(), of_weights[2].clear();
#pragma unroll 1
    for (unsigned step = 0; first + step * stride < grad.tokens; step++) {
        const Tile<bf16, STEP> input{ring + step % STAGES * TILE_SIZE}, of_output = input.from(0, PLANES);
        Accumulator<STEP> gate, value, of_gated;
        of_gated.clear();
        FOR_PAIRS(4) gate.set(plane, half, {bias[0][half], bias[0][half]}), value.set(plane, half, {bias[1][half], bias[1][half]});
        cp_async_wait<STAGES - 2>();
        fence_smem_writes();
        named_barrier(1 + group, WARPGROUP);
        mma<WIDTH>(gate, Tile<bf16, 64>{weights}, input);
        mma<WIDTH>(value, Tile<bf16, 64>{weights + TILE_SIZE}, input);
        mma<WIDTH>(of_gated, Tile<bf16, 64>{weights + 2 * TILE_SIZE}, of_output);
        start(step + STAGES - 1);
        wait_mma(gate, value, of_gated);
        AFragment<STEP> left[3];
        FOR_PAIRS(4) {
            auto at = [&](int i) {
                return gated_backward(gate.pair(plane, half)[i], value.pair(plane, half)[i], of_gated.pair(plane, half)[i]);
            };
            const Gated a = at(0), b = at(1);
            left[0].pair(plane, half) = pack(a.gate, b.gate), of_bias[0][half] += a.gate + b.gate;
            left[1].pair(plane, half) = pack(a.value, b.value), of_bias[1][half] += a.value + b.value;
            left[2].pair(plane, half) = pack(a.product, b.product);
        }
#pragma unroll
        for (int i = 0; i < 3; i++) mma(of_weights[i], left[i], (i < 2 ? input : of_output).transposed());
        wait_mma(of_weights[0], of_weights[1], of_weights[2]);
    }

    // The second warpgroup hands its sums to the first.
    float4 *handed = reinterpret_cast<float4 *>(weights) + thread;
    float4 *partials = grad.partials + (blockIdx.x * gridDim.y + blockIdx.y) * QUADS * WARPGROUP + thread;
    const float4 of_biases = {row_sum(of_bias[0][0]), row_sum(of_bias[0][1]), row_sum(of_bias[1][0]), row_sum(of_bias[1][1])};
    auto own = [&](int quad) {
        const float *four = of_weights[quad / PLANES % 3].pair(quad % PLANES, 0);
        return quad < 3 * PLANES ? float4{four[0], four[1], four[2], four[3]} : of_biases;
    };
    cp_async_wait<0>();
    __syncthreads();
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++)
        if (group) handed[quad * WARPGROUP] = own(quad);
    __syncthreads();
    if (group) return;
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
        const float4 a = own(quad), b = handed[quad * WARPGROUP];
        partials[quad * WARPGROUP] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    }
}
