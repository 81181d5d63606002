// Split-K partial sums of a weight gradient. Each block writes one split, and weights.cu adds them in a fixed order.
#pragma once
#include "tile.cuh"

// [split][input plane, then one for the bias][output][8]. Channels 0 and 1 of the bias plane both hold its gradient.
template <class T> struct Partials {
    T *data;
    int outputs, input_planes;

    template <int N> DEVICE void store(int split, int first_output, int first_plane, Accumulator<N> &acc) const {
        store_before(input_planes, split, first_output, first_plane, acc);
    }

    DEVICE void store_bias(int split, int first_output, Accumulator<8> &acc) const {
        store_before(input_planes + 1, split, first_output, input_planes, acc);
    }

    template <int N>
    DEVICE void store_before(int end_plane, int split, int first_output, int first_plane, Accumulator<N> &acc) const {
        int output = first_output + thread_row();
        if (output >= outputs) return;
        T *first =
            data + ((size_t(split) * (input_planes + 1) + first_plane) * outputs + output) * 8 + thread_channel();
        auto store_planes = [&](int planes) {
#pragma unroll
            for (int plane = 0; plane < N / 8; plane++, first += outputs * 8) {
                if (plane >= planes) continue;
                store_pair(first, acc.pair(plane, 0)[0], acc.pair(plane, 0)[1]);
                store_pair(first + HALF, acc.pair(plane, 1)[0], acc.pair(plane, 1)[1]);
            }
        };
        // A full tile gets code without bounds checks.
        if (first_plane + N / 8 <= end_plane) store_planes(N / 8);
        else store_planes(end_plane - first_plane);
    }
};
