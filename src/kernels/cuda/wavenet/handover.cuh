// What the two kinds of block in backward_128.cu pass on.
#pragma once
#include "wavenet/layer.cuh"

constexpr int R = 128;

struct SumsGradients {
    Matrix<bf16> from_skips, from_next, x;  // `from_next` is `x` itself, or absent
    Input<bf16> sums;                       // with the later tap
};

// Which pieces have their sums' gradient. Only later blocks wait, and only for earlier ones, which start first.
struct Progress {
    uint2 *marks;  // for each piece, one from each side
    uint32_t round;

    DEVICE void mark(int row, int side) const { store_release(&marks[row / 64u].x + side, round); }

    DEVICE void wait(int row) const {
        uint2 both;
        do both = load_acquire(marks + row / 64u);
        while (both.x != round || both.y != round);
    }
};
