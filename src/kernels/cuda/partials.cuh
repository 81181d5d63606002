// A weight gradient in parts. Each block of a kernel writes one part, and weights.cu adds them in a fixed order.
#pragma once
#include "tile.cuh"

// [part][input plane, then one for the bias][output][8]. The first two channels of the bias plane both hold its sum.
template <class T> struct Partials {
    T *data;
    int outputs, input_planes;

    template <int N> DEVICE void store(int part, int first_output, int first_plane, Sums<N> &sums) const {
        store_before(input_planes, part, first_output, first_plane, sums);
    }

    DEVICE void store_bias(int part, int first_output, Sums<8> &sums) const {
        store_before(input_planes + 1, part, first_output, input_planes, sums);
    }

    template <int N>
    DEVICE void store_before(int end_plane, int part, int first_output, int first_plane, Sums<N> &sums) const {
        int output = first_output + own_row();
        if (output >= outputs) return;
        T *first = data + ((size_t(part) * (input_planes + 1) + first_plane) * outputs + output) * 8 + own_channel();
        auto store_planes = [&](int planes) {
#pragma unroll
            for (int plane = 0; plane < N / 8; plane++, first += outputs * 8) {
                if (plane >= planes) continue;
                store_pair(first, sums.pair(plane, 0)[0], sums.pair(plane, 0)[1]);
                store_pair(first + HALF, sums.pair(plane, 1)[0], sums.pair(plane, 1)[1]);
            }
        };
        // The usual case is compiled without its tests.
        if (first_plane + N / 8 <= end_plane) store_planes(N / 8);
        else store_planes(end_plane - first_plane);
    }
};
