// Matrices in global memory, and the index from rows to frames. matrix.rs and row_index.rs have the same structs.
#pragma once
#include "ptx.cuh"

// The layout is [block of 128 rows][plane of 8 channels][128][8]. Any 8 rows of a plane are then one 8 × 8 core matrix
// of the tensor cores, plain or transposed, and a warp's part of an output tile is contiguous. So nothing is swizzled,
// and epilogues store straight from registers.
constexpr int BLOCK_ROWS = 128, PLANE = BLOCK_ROWS * 8;

template <class T> struct Matrix {
    T *data;
    int pitch;   // planes from one block to the next
    int planes;  // 0 for an absent matrix
    int rows;    // a multiple of 128
    int element_bytes;

    DEVICE T *at(unsigned row, int plane = 0) const {
        return data + (size_t(row / BLOCK_ROWS) * pitch + plane) * PLANE + row % BLOCK_ROWS * 8;
    }
};

struct Frame {
    int edge;      // the conditioner's row for the frame's start
    int position;  // of the frame's first sample, within its item
};

// Maps a row (one sample) to its frame. Padding rows have frames too, with edge and position 0.
struct RowIndexView {
    const Frame *frames;
    unsigned hop;

    DEVICE int position(unsigned row) const { return frames[row / hop].position + row % hop; }
};

// A GEMM's A operand. With a `shift` it is the im2col of a two-tap convolution, twice as wide as the matrix: row t +
// shift of the same item (zeros outside the item), then row t.
template <class T> struct Input {
    Matrix<T> matrix;
    RowIndexView row_index;
    int shift;

    DEVICE int planes() const { return shift ? 2 * matrix.planes : matrix.planes; }

    DEVICE bool has_shifted(int row) const {
        return shift < 0 ? row_index.position(row) >= -shift
                         : row + shift < matrix.rows && row_index.position(row + shift) >= shift;
    }
};

DEVICE uint32_t pack(float first, float second) {
    __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<uint32_t &>(pair);
}

DEVICE float2 unpack(uint32_t pair) {
    return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u));
}

DEVICE uint32_t add_pairs(uint32_t first, uint32_t second) {
    __nv_bfloat162 sum = __hadd2(reinterpret_cast<__nv_bfloat162 &>(first), reinterpret_cast<__nv_bfloat162 &>(second));
    return reinterpret_cast<uint32_t &>(sum);
}

DEVICE uint32_t &packed_at(bf16 *pair) { return *reinterpret_cast<uint32_t *>(pair); }

DEVICE float2 load_pair(const float *pair) { return *reinterpret_cast<const float2 *>(pair); }
DEVICE float2 load_pair(const bf16 *pair) { return unpack(*reinterpret_cast<const uint32_t *>(pair)); }
DEVICE void store_pair(float *pair, float first, float second) {
    *reinterpret_cast<float2 *>(pair) = make_float2(first, second);
}
DEVICE void store_pair(bf16 *pair, float first, float second) { packed_at(pair) = pack(first, second); }

// One row of one plane.
struct Float8 {
    float at[8];
};

DEVICE Float8 load_float8(const float *source) {
    float4 low = reinterpret_cast<const float4 *>(source)[0], high = reinterpret_cast<const float4 *>(source)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

DEVICE Float8 load_float8(const bf16 *source) {
    uint4 pairs = *reinterpret_cast<const uint4 *>(source);
    float2 a = unpack(pairs.x), b = unpack(pairs.y), c = unpack(pairs.z), d = unpack(pairs.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

DEVICE void store_float8(float *target, const Float8 &v) {
    reinterpret_cast<float4 *>(target)[0] = make_float4(v.at[0], v.at[1], v.at[2], v.at[3]);
    reinterpret_cast<float4 *>(target)[1] = make_float4(v.at[4], v.at[5], v.at[6], v.at[7]);
}

DEVICE void store_float8(bf16 *target, const Float8 &v) {
    *reinterpret_cast<uint4 *>(target) =
        make_uint4(pack(v.at[0], v.at[1]), pack(v.at[2], v.at[3]), pack(v.at[4], v.at[5]), pack(v.at[6], v.at[7]));
}

// The last call of a kernel that runs concurrently with the previous one. Only one block waits, so that the others exit
// and free their multiprocessors.
DEVICE void end_after_previous_kernel() {
    if ((blockIdx.x | blockIdx.y | blockIdx.z) == 0) wait_for_previous_kernel();
}

// Defines a kernel for each precision, through a macro that takes the name's suffix and the element type.
#define FOR_EACH_PRECISION(DEFINE) DEFINE(f32, float) DEFINE(bf16, bf16)
