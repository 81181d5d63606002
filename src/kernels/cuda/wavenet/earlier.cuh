// Brings a warpgroup the earlier tap and both edges of one piece after another, each to the same place.
#pragma once
#include "wavenet/layer.cuh"

#if HAS_WGMMA
// By the copy engine, whose writes need no fence: that would wait for all of the thread's loads and stores.
template <int R, int GROUPS> struct EarlierTap {
    Tile<bf16, 64> x;
    float *edges;
    int round = 0;

    DEVICE static Signals<GROUPS> &filled() {
        __shared__ Signals<GROUPS> signals;
        return signals;
    }

    // A barrier among all threads must follow.
    DEVICE void init() { filled().init(1); }

    // Cut in two at a multiple of 64, each part of a plane is all real or all zeros.
    DEVICE void start(const Layer &layer, Piece piece) {
        const int own = copy_turn(), cut = layer.dilation % 64u;
        const int first = own < R / 8 ? cut : 0, row = piece.row - layer.dilation + first;
        int bytes = (own < R / 8 ? 64 - cut : cut) * 16;
        const void *source = layer.x.at(row, own % (R / 8));
        void *target = x.at(first, own % (R / 8));
        if (row < piece.item_start()) source = ZEROS;
        if (own >= R / 4)
            source = layer.edges.row(piece.frame.edge + own % 2), target = edges + own % 2 * 2 * R, bytes = 8 * R;
        Signal done = filled().of(warpgroup());
        if (own == 0) done.expect(64 * R * 2 + 4 * R * 4);
        if (own < R / 4 + 2 && bytes) copy_bulk(shared_address(target), source, bytes, done);
        __syncwarp();
    }

    DEVICE void wait() { filled().of(warpgroup()).wait(round++); }
};
#else
template <int R, int GROUPS> struct EarlierTap {
    Tile<bf16, 64> x;
    float *edges;

    DEVICE void init() {}

    DEVICE void start(const Layer &layer, Piece piece) {
        ThreadCopies<GROUP>().rows<R / 8>(x, layer.x, piece.row - layer.dilation, piece.item_start());
        copy_edges<R>(edges, layer, piece, threadIdx.x % GROUP);
        commit_copies();
    }

    DEVICE void wait() { wait_for_copies<0>(), named_barrier(1 + warpgroup(), GROUP); }
};
#endif
