// A single-stage loader of a warpgroup's delayed tap, x[t - dilation], and of the two frame edges around its tile.
#pragma once
#include "tma.cuh"
#include "wavenet/layer.cuh"

#if HAS_WGMMA
// TMA needs no proxy fence, which would wait for all of the thread's other loads and stores.
template <int R, int GROUPS> struct DelayedTap {
    Tile<bf16, 64> x;
    float *edges;
    int phase = 0;

    DEVICE static Mbarriers<GROUPS> &full() {
        __shared__ Mbarriers<GROUPS> barriers;
        return barriers;
    }

    // __syncthreads() must follow.
    DEVICE void init() { full().init(1); }

    // Each warp takes a quarter of the planes.
    DEVICE void start(const Layer &layer, RowTile row_tile) {
        auto uniform = [](int value) { return __shfl_sync(~0u, value, 0); };
        const int warp = warp_in_group(), plane = warp * (R / 32);
        const int item_start = uniform(row_tile.item_start()), edge = uniform(row_tile.frame.edge);
        const Mbarrier done = full().of(warpgroup());
        if (elect_one()) {
            tma_load_rows<R / 32>(x.from(0, plane), layer.x, row_tile.row - layer.dilation, item_start, done, plane);
            if (warp < 2) tma_load(shared_address(edges + warp * 2 * R), layer.edges.row(edge + warp), 8 * R, done);
            if (warp == 3) done.arrive_expect_tx(64 * R * 2 + 4 * R * 4);
        }
        __syncwarp();
    }

    DEVICE void wait() { full().of(warpgroup()).wait(phase++); }
};
#else
template <int R, int GROUPS> struct DelayedTap {
    Tile<bf16, 64> x;
    float *edges;

    DEVICE void init() {}

    DEVICE void start(const Layer &layer, RowTile row_tile) {
        CpAsyncCopies<WARPGROUP>().rows<R / 8>(x, layer.x, row_tile.row - layer.dilation, row_tile.item_start());
        copy_edges<R>(edges, layer, row_tile, threadIdx.x % WARPGROUP);
        cp_async_commit();
    }

    DEVICE void wait() { cp_async_wait<0>(), named_barrier(1 + warpgroup(), WARPGROUP); }
};
#endif
