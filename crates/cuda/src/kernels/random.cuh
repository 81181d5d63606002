#pragma once
#include "ptx.cuh"

// `hash32` in random.rs.
DEVICE uint32_t hash32(uint32_t key, uint32_t counter) {
    uint32_t x = counter * 0x9e3779b1u ^ key;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}
