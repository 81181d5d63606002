// A multistage global-to-shared copy pipeline: TMA with mbarriers on Hopper, cp.async elsewhere.
#pragma once
#include "tile.cuh"
#if HAS_WGMMA
#include "ptx_tma.cuh"
#endif

// Copies wrap row indices around the matrix, and zero-fill planes past its last.
template <class T> DEVICE int wrapped(const Matrix<T> &matrix, int row) {
    return row < matrix.rows ? row : row - matrix.rows;
}

// The cp.async loads of one stage, by THREADS threads. Each thread copies 16 bytes of one row, in every STEP-th plane.
template <int THREADS> struct CpAsyncCopies {
    template <class T, int ROWS> struct Share {
        static constexpr int PARTS = sizeof(T) / 2, STEP = THREADS / (ROWS * PARTS);
        int row = threadIdx.x % (ROWS * PARTS) / PARTS, offset = threadIdx.x % PARTS * 4;
        int plane = threadIdx.x % THREADS / (ROWS * PARTS);
    };

    // Loads a tile at any `first_row`. Rows before `first_real_row` are zero-filled.
    template <int PLANES, class T, int ROWS>
    DEVICE void rows(Tile<T, ROWS> tile, const Matrix<T> &matrix, int first_row, int first_real_row = 0,
                     int first_plane = 0) {
        Share<T, ROWS> own;
        int row = first_row + own.row, planes = row < first_real_row ? 0 : matrix.planes - first_plane - own.plane;
        const T *source = matrix.at(wrapped(matrix, max(row, 0)), first_plane + own.plane) + own.offset;
        T *target = tile.at(own.row, own.plane) + own.offset;
#pragma unroll
        for (int plane = 0; plane < PLANES; plane += own.STEP)
            if (PLANES >= own.STEP || own.plane < PLANES)
                cp_async(target + plane * tile.PLANE_SIZE, source + plane * PLANE, plane < planes);
    }

    // Loads an aligned tile: `first_row` is a multiple of ROWS.
    template <int PLANES, class T, int ROWS>
    DEVICE void tile(Tile<T, ROWS> tile, const Matrix<T> &matrix, int first_row, int first_plane = 0) {
        rows<PLANES>(tile, matrix, first_row, 0, first_plane);
    }

    // Whether this thread's row has a shifted tap inside its item. It reads the row index, so call it one step ahead.
    template <int ROWS, class T> DEVICE static bool has_shifted(const Input<T> &input, unsigned first_row) {
        return input.shift && first_row < input.matrix.rows && input.has_shifted(first_row + Share<T, ROWS>().row);
    }

    // Loads a tile of a two-tap input. Rows are predicated one by one, since an item may end at any of them.
    template <int PLANES, class T, int ROWS>
    DEVICE void taps(Tile<T, ROWS> tile, const Input<T> &input, int first_row, int first_plane, bool has_shifted) {
        Share<T, ROWS> own;
        int row = first_row + own.row, planes = input.matrix.planes;
        const T *shifted = input.matrix.at(has_shifted ? row + input.shift : row),
                *current = input.matrix.at(row, -planes);
#pragma unroll
        for (int step = 0; step < PLANES; step += own.STEP) {
            int plane = first_plane + own.plane + step;
            cp_async(tile.at(own.row, own.plane + step) + own.offset,
                     (plane < planes ? shifted : current) + plane * PLANE + own.offset,
                     plane < planes ? has_shifted : plane < 2 * planes);
        }
    }

    DEVICE void commit() { cp_async_commit(); }
};

// The caller `start`s and commits each step's copies STAGES - 1 steps ahead, with an empty group if there are none.
template <int STAGES, int THREADS> struct CpAsyncPipeline {
    DEVICE CpAsyncCopies<THREADS> start(unsigned) const { return {}; }

    // Waits until the step's stage is full. `has_taps` says whether `taps` loaded part of it.
    DEVICE void wait(unsigned, bool has_taps = true) const {
        cp_async_wait<STAGES - 2>();
        fence_smem_writes();
        __syncthreads();
    }
};

#if HAS_WGMMA
// The source of zero-filling TMA loads. It is large so that they spread over the slices of the L2 cache.
__device__ const uint4 ZEROS[4 * PLANE * sizeof(float) / 16] = {};

// The same loads by TMA. Computing addresses is slow for one thread, so the warps issue them round-robin.
template <int THREADS> struct TmaCopies : CpAsyncCopies<THREADS> {
    static constexpr unsigned WARPS = THREADS / 32;
    Mbarrier done;
    unsigned warp = __shfl_sync(~0u, threadIdx.x / 32, 0), turn = 0;
    int bytes = 0;

    template <int PLANES, class T, int ROWS>
    DEVICE void tile(Tile<T, ROWS> tile, const Matrix<T> &matrix, int first_row, int first_plane) {
        constexpr int RUN = ROWS < BLOCK_ROWS ? ROWS : BLOCK_ROWS, RUNS = ROWS / RUN * PLANES;
        constexpr int JOINED = ROWS == BLOCK_ROWS ? 4 : 1;  // planes that are contiguous in both memories
        constexpr int AT_ONCE = JOINED > 1 ? JOINED : (RUNS + WARPS - 1) / WARPS, ACROSS = PLANES / AT_ONCE,
                      TURNS = RUNS / AT_ONCE;
        static_assert(TURNS <= WARPS && 4 % AT_ONCE == 0);
        const unsigned own = (warp - turn) % WARPS;
        turn += TURNS, bytes += PLANES * ROWS * 8 * sizeof(T);
        if (own >= TURNS || !elect_one()) return;
        int row = own / ACROSS * RUN, plane = own % ACROSS * AT_ONCE;
        const T *source = first_plane + plane < matrix.planes
                              ? matrix.at(wrapped(matrix, first_row + row), first_plane + plane)
                              : reinterpret_cast<const T *>(ZEROS);
        uint32_t target = shared_address(tile.at(row, plane));
#pragma unroll
        for (int i = 0; i < AT_ONCE; i += JOINED)
            tma_load(target + i * tile.PLANE_SIZE * sizeof(T), source + i * PLANE, JOINED * RUN * 8 * sizeof(T), done);
    }

    DEVICE void commit() {
        if (warp == WARPS - 1 && elect_one()) done.arrive_expect_tx(bytes);
        cp_async_commit();
    }
};

// One mbarrier for each pipeline stage.
template <int STAGES> struct Mbarriers {
    uint64_t words[STAGES];

    DEVICE Mbarrier of(unsigned step) { return {shared_address(words) + step % STAGES * 8}; }

    // `step` may be as low as -STAGES, for the producer's first wait on an empty stage.
    DEVICE void wait(int step) { of(step + STAGES).wait((step + STAGES) / unsigned(STAGES) - 1); }

    // __syncthreads() must follow.
    DEVICE void init(int arrivals) {
        if (threadIdx.x < STAGES) of(threadIdx.x).init(arrivals);
        fence_smem_writes();
    }
};

template <int STAGES, int THREADS> struct CopyPipeline {
    DEVICE static Mbarriers<STAGES> &full() {
        __shared__ Mbarriers<STAGES> barriers;
        return barriers;
    }

    DEVICE CopyPipeline() { full().init(1), __syncthreads(); }
    DEVICE TmaCopies<THREADS> start(unsigned step) const { return {{}, full().of(step)}; }

    DEVICE void wait(unsigned step, bool has_taps) const {
        if (has_taps) CpAsyncPipeline<STAGES, THREADS>().wait(step);
        full().wait(step);
    }
};
#else
template <int STAGES, int THREADS> using CopyPipeline = CpAsyncPipeline<STAGES, THREADS>;
#endif

template <int PLANES, class Copies, class T, int ROWS>
DEVICE void copy_input(Copies &copies, Tile<T, ROWS> tile, const Input<T> &input, int first_row, int first_plane,
                       bool has_shifted) {
    if (input.shift) copies.template taps<PLANES>(tile, input, first_row, first_plane, has_shifted);
    else copies.template tile<PLANES>(tile, input.matrix, first_row, first_plane);
}
