// The conditioner computes one vector per frame edge (boundary), and samples interpolate linearly between two. These
// kernels build its input windows, and take the interpolation's gradient back to the edges.
#include "matrix.cuh"

struct Edge {
    int column;                    // the first mel column of its window; -1 past the last item
    int frame_before, frame_after; // -1 at the item's start or end
};

// im2col: row e gets the `span` normalized mel values of edge e's window. `statistics` has the means, then the stds.
template <class T>
DEVICE void mel_windows(Matrix<T> out, const Edge *edges, const float *mel, const float *statistics, int mels,
                        int span) {
    int row = blockIdx.x * BLOCK_ROWS + threadIdx.x, column = edges[row].column;
    Float8 values;
#pragma unroll
    for (int i = 0, at = blockIdx.y * 8; i < 8; i++, at++)
        values.at[i] = column >= 0 && at < span
                           ? (mel[size_t(column) * mels + at] - statistics[at % mels]) / statistics[mels + at % mels]
                           : 0;
    store_float8(out.at(row, blockIdx.y), values);
}

// The backward of the interpolation needs two moments of the gradient over each segment of a frame: Σ g[i] and Σ i ×
// g[i]. Here a segment is a whole frame, and each warp reduces one plane of it.
template <class T> DEVICE void frame_moments(float2 *moments, int pitch, Matrix<T> gradient, int hop) {
    int plane = blockIdx.y * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
    Float8 plain{}, weighted{};
#pragma unroll 4
    for (int offset = lane; offset < hop; offset += 32) {
        Float8 values = load_float8(gradient.at(blockIdx.x * hop + offset, plane));
#pragma unroll
        for (int i = 0; i < 8; i++) plain.at[i] += values.at[i], weighted.at[i] += offset * values.at[i];
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        for (int lanes = 16; lanes; lanes /= 2) {
            plain.at[i] += __shfl_xor_sync(~0u, plain.at[i], lanes);
            weighted.at[i] += __shfl_xor_sync(~0u, weighted.at[i], lanes);
        }
        if (lane == i) moments[size_t(blockIdx.x) * pitch + plane * 8 + i] = make_float2(plain.at[i], weighted.at[i]);
    }
}

// Combines the moments of the frames on both sides of edge blockIdx.x. `moments` is [frame][segment][channel].
template <class T>
DEVICE void edge_gradient(Matrix<T> out, const Edge *edges, const float2 *moments, int segments, int hop) {
    int channel = (blockIdx.y * blockDim.x + threadIdx.x) * 2, channels = out.planes * 8;
    if (channel >= channels) return;
    Edge edge = edges[blockIdx.x];
    auto read = [&](int frame, int segment) {
        float4 value = *reinterpret_cast<const float4 *>(
            moments + (size_t(max(frame, 0)) * segments + min(segment, segments - 1)) * channels + channel);
        return frame < 0 || segment >= segments ? make_float4(0, 0, 0, 0) : value;
    };
    float first = 0, second = 0, step = 1.0f / hop, share = 1.0f / segments;
    for (int batch = 0; batch < segments; batch += 4) {
#pragma unroll
        for (int segment = batch; segment < batch + 4; segment++) {
            float4 before = read(edge.frame_before, segment), after = read(edge.frame_after, segment);
            first += after.x + segment * share * (before.x - after.x) + step * (before.y - after.y);
            second += after.z + segment * share * (before.z - after.z) + step * (before.w - after.w);
        }
    }
    store_pair(out.at(blockIdx.x, channel / 8) + channel % 8, first, second);
}

#define EDGES(SUFFIX, T)                                                                                         \
    extern "C" __global__ void mel_windows_##SUFFIX(Matrix<T> out, const Edge *edges, const float *mel,          \
                                                    const float *statistics, int mels, int span) {               \
        wait_for_previous_kernel(), mel_windows(out, edges, mel, statistics, mels, span);                        \
    }                                                                                                            \
    extern "C" __global__ void frame_moments_##SUFFIX(float2 *moments, int pitch, Matrix<T> gradient, int hop) { \
        wait_for_previous_kernel(), frame_moments(moments, pitch, gradient, hop);                                \
    }                                                                                                            \
    extern "C" __global__ void edge_gradient_##SUFFIX(Matrix<T> out, const Edge *edges, const float2 *moments,   \
                                                      int segments, int hop) {                                   \
        wait_for_previous_kernel(), edge_gradient(out, edges, moments, segments, hop);                           \
    }
FOR_EACH_PRECISION(EDGES)
