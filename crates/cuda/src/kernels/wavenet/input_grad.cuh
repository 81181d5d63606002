// The consumer blocks of backward_128.cu: x's gradient = both taps of the pre-activations' × weightsᵀ + from_next.
#pragma once
#include "wavenet/ready_flags.cuh"

// Three independent warpgroups take a tap at a time, so that one's loads overlap the others' MMAs.
DEVICE void input_grad_block(const Layer &layer, const ActivationGradients &gradients, const Matrix<bf16> &weights,
                             const ReadyFlags &ready, int block, int blocks) {
    const int group = warpgroup(), row_tiles = layer.x.rows / 64, stride = 3 * blocks;
    const Input<bf16> &taps = gradients.preact;
    SharedMemory shared;
    auto both_weights = shared.tile<R>(4 * R);
    auto tap = shared.tile<64>(3 * 2 * R).from(0, group * (2 * R / 8));
    CpAsyncCopies<WARPGROUP> copies;
    auto has_later = [&](int index) { return copies.has_shifted<64>(taps, row_at(layer, index)); };
    auto load_later = [&](int index, bool is_real) {
        if (index >= row_tiles) return;
        const int row = row_at(layer, index) + (is_real ? taps.shift : 0);
        if (is_real) ready.wait(row + threadIdx.x % 64);
        copies.rows<2 * R / 8>(tap, taps.matrix, row, is_real ? 0 : taps.matrix.rows);
        cp_async_commit();
    };
    auto add_tap = [&](Accumulator<R> &acc, int first_plane) {
        cp_async_wait<0>();
        fence_smem_writes();
        named_barrier(1 + group, WARPGROUP);
        mma<2 * R>(acc, tap, both_weights.from(0, first_plane));
        wait_mma(acc);
        named_barrier(1 + group, WARPGROUP);
    };

    load_weights<4 * R / 8>(both_weights, weights);
    cp_async_commit();
    int index = group * blocks + block;
    bool is_real = has_later(index);
    cp_async_wait<0>();
    fence_smem_writes();
    __syncthreads();
    if (group == 3) return setmaxnreg_dec<24>();
    setmaxnreg_inc<160>();
    wait_for_previous_kernel();
    load_later(index, is_real);

    for (; index < row_tiles; index += stride) {
        const int row = row_at(layer, index);
        is_real = has_later(index + stride);
        Accumulator<R> acc;
        acc.clear();
        ready.wait(row);
        add_tap(acc, 0);
        copies.tile<2 * R / 8>(tap, taps.matrix, row);
        cp_async_commit();
        AFragment<R> addend{};
        if (gradients.from_next.planes) {
            bf16 *own = gradients.from_next.at(row + thread_row()) + thread_channel();
            FOR_PAIRS(R / 8) addend.pair(plane, half) = packed_at(own + plane * PLANE + half * HALF);
        }
        add_tap(acc, 2 * R / 8);
        load_later(index + stride, is_real);
        bf16 *own = gradients.x.at(row + thread_row()) + thread_channel();
        FOR_PAIRS(R / 8) {
            float2 more = unpack(addend.pair(plane, half));
            store_pair(own + plane * PLANE + half * HALF, acc.pair(plane, half)[0] + more.x,
                       acc.pair(plane, half)[1] + more.y);
        }
    }
}
