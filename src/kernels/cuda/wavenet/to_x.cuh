// A layer of 128 channels going back from its sums: x's gradient = both taps of theirs × weightsᵀ + from_next.
#pragma once
#include "wavenet/handover.cuh"

// Three warpgroups work on their own, a tap at a time, and each waits for its copies while the others multiply.
DEVICE void back_to_x(const Layer &layer, const SumsGradients &gradients, const Matrix<bf16> &weights,
                      const Progress &progress, int block, int blocks) {
    const int group = warpgroup(), pieces = layer.x.rows / 64, stride = 3 * blocks;
    const Input<bf16> &taps = gradients.sums;
    SharedMemory shared;
    auto both_weights = shared.tile<R>(4 * R);
    auto tap = shared.tile<64>(3 * 2 * R).from(0, group * (2 * R / 8));
    ThreadCopies<GROUP> copies;
    auto has_later = [&](int index) { return copies.has_shifted<64>(taps, row_at(layer, index)); };
    auto load_later = [&](int index, bool is_real) {
        if (index >= pieces) return;
        const int row = row_at(layer, index) + (is_real ? taps.shift : 0);
        if (is_real) progress.wait(row + threadIdx.x % 64);
        copies.rows<2 * R / 8>(tap, taps.matrix, row, is_real ? 0 : taps.matrix.rows);
        commit_copies();
    };
    auto add_tap = [&](Sums<R> &sums, int first_plane) {
        wait_for_copies<0>();
        publish_tiles();
        named_barrier(1 + group, GROUP);
        multiply<2 * R>(sums, tap, both_weights.from(0, first_plane));
        wait_for_products(sums);
        named_barrier(1 + group, GROUP);
    };

    load_weights<4 * R / 8>(both_weights, weights);
    commit_copies();
    int index = group * blocks + block;
    bool is_real = has_later(index);
    wait_for_copies<0>();
    publish_tiles();
    __syncthreads();
    if (group == 3) return keep_registers<24>();
    take_registers<160>();
    wait_for_previous_kernel();
    load_later(index, is_real);

    for (; index < pieces; index += stride) {
        const int row = row_at(layer, index);
        is_real = has_later(index + stride);
        Sums<R> sums;
        sums.clear();
        progress.wait(row);
        add_tap(sums, 0);
        copies.tile<2 * R / 8>(tap, taps.matrix, row);
        commit_copies();
        Packed<R> addend{};
        if (gradients.from_next.planes) {
            bf16 *own = gradients.from_next.at(row + own_row()) + own_channel();
            FOR_PAIRS(R / 8) addend.pair(plane, half) = packed_at(own + plane * PLANE + half * HALF);
        }
        add_tap(sums, 2 * R / 8);
        load_later(index + stride, is_real);
        bf16 *own = gradients.x.at(row + own_row()) + own_channel();
        FOR_PAIRS(R / 8) {
            float2 more = unpack(addend.pair(plane, half));
            store_pair(own + plane * PLANE + half * HALF, sums.pair(plane, half)[0] + more.x,
                       sums.pair(plane, half)[1] + more.y);
        }
    }
}
