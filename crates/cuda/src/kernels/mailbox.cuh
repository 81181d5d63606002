// Messages between the blocks of a cooperative grid, through the L2 cache, with no flags and no fences.
//
// A word holds an f32, or two bf16, of magnitude below 2, which leaves the exponent's top bit free for a tag. The tag
// flips each time a slot is reused, starting from zeroed memory. The receiver polls until all its words have the tag.
#pragma once
#include "ptx_relaxed.cuh"

constexpr uint32_t TAG = 1u << 30;
// A power of two, so the scaling is exact. It brings any value below 2^33 under 2.
constexpr float SCALE_DOWN = 0x1p-32f, SCALE_UP = 1 / SCALE_DOWN;

DEVICE uint32_t tag_of_use(unsigned use) { return use % 2 ? 0 : TAG; }
DEVICE uint32_t tagged(uint32_t word, uint32_t tag) { return word & ~TAG | tag; }

// Whether all of the warp's words have the tag.
template <int N> DEVICE bool have_arrived(const uint32_t (&words)[N], uint32_t tag) {
    uint32_t missing = 0;
#pragma unroll
    for (uint32_t word : words) missing |= word ^ tag;
    return !__any_sync(~0u, missing & TAG);
}

template <int N> DEVICE void untag(uint32_t (&words)[N]) {
#pragma unroll
    for (uint32_t &word : words) word &= ~TAG;
}
