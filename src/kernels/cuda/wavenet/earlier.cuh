// Brings a warpgroup the earlier tap and both edges of one piece after another, each to the same place.
#pragma once
#include "supply.cuh"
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

    // Each warp takes a quarter of the planes.
    DEVICE void start(const Layer &layer, Piece piece) {
        auto uniform = [](int value) { return __shfl_sync(~0u, value, 0); };
        const int warp = own_warp(), plane = warp * (R / 32);
        const int item_start = uniform(piece.item_start()), edge = uniform(piece.frame.edge);
        const Signal done = filled().of(warpgroup());
        if (is_elected()) {
            copy_rows<R / 32>(x.from(0, plane), layer.x, piece.row - layer.dilation, item_start, done, plane);
            if (warp < 2) copy_bulk(shared_address(edges + warp * 2 * R), layer.edges.row(edge + warp), 8 * R, done);
            if (warp == 3) done.expect(64 * R * 2 + 4 * R * 4);
        }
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
