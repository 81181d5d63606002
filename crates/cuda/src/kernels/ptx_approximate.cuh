// One instruction each, within 2 units in the last place. Unlike the library's, they take subnormal numbers as 0.
#pragma once
#include "ptx.cuh"

#define APPROXIMATE(NAME, INSTRUCTION)                                 \
    DEVICE float NAME##_approximate(float x) {                         \
        float y;                                                       \
        asm(INSTRUCTION ".approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); \
        return y;                                                      \
    }
APPROXIMATE(reciprocal, "rcp")
APPROXIMATE(sqrt, "sqrt")
APPROXIMATE(rsqrt, "rsqrt")
APPROXIMATE(log2, "lg2")
#undef APPROXIMATE
