// How the producer blocks of backward_128.cu hand tiles to its consumer blocks.
#pragma once
#include "ptx_relaxed.cuh"
#include "wavenet/layer.cuh"

constexpr int R = 128;

struct ActivationGradients {
    Matrix<bf16> from_skips, from_next, x;  // `from_next` is `x` itself, or absent
    Input<bf16> preact;                     // the pre-activations' gradient, with its tap at t + dilation
};

// Says which tiles of the pre-activations' gradient have been stored. Only consumers wait, and only for producers.
struct ReadyFlags {
    uint2 *flags;  // for each tile, one flag from each side
    uint32_t *tickets;
    uint32_t epoch;

    // The block's number in order of arrival. CUDA may start blocks in any order, so roles go by this, not by blockIdx:
    // a block then waits only for blocks that are already running. The counter wraps to zero for the next launch.
    DEVICE unsigned take_ticket() const {
        __shared__ unsigned ticket;
        if (threadIdx.x == 0) ticket = atomicInc(tickets, gridDim.x - 1);
        __syncthreads();
        return __shfl_sync(~0u, ticket, 0);
    }

    DEVICE void set(int row, int side) const { store_release(&flags[row / 64u].x + side, epoch); }

    DEVICE void wait(int row) const {
        for (unsigned polls = 1;; polls++) {
            const uint2 both = load_acquire(flags + row / 64u);
            if (both.x == epoch && both.y == epoch) return;
            if (polls == MAX_POLLS) store_relaxed(static_cast<uint32_t *>(nullptr), polls);
        }
    }
};
