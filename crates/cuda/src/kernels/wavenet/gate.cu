// A layer's gate for any shape, as the epilogue of the GEMM over both taps. The backward recomputes the gate.
#include "gemm.cuh"
#include "wavenet/gate.cuh"

template <class T> struct GateEpilogue {
    RowIndexView row_index;
    Edges edges;
    Matrix<T> z;              // in the backward, z's gradient on entry and z on exit
    Matrix<T> preact_grad;  // absent in the forward

    template <int WIDTH> DEVICE int init(Accumulator<WIDTH> &preact, TileCoord coord) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            unsigned row = coord.row + 8 * half;
            const float *from =
                            edges.row(row_index.frames[row / row_index.hop].edge) + coord.plane * 8 + thread_channel(),
                        *to = from + edges.pitch;
            float part = float(row % row_index.hop) / row_index.hop;
#pragma unroll
            for (int plane = 0; plane < WIDTH / 8; plane++) {
                float2 start = make_float2(0, 0), end = start;
                if (plane < coord.planes) start = load_pair(from + plane * 8), end = load_pair(to + plane * 8);
                preact.set(plane, half,
                           make_float2(fmaf(part, end.x - start.x, start.x), fmaf(part, end.y - start.y, start.y)));
            }
        }
        return 0;
    }

    template <int WIDTH> DEVICE void store(Accumulator<WIDTH> &preact, TileCoord coord, int) const {
        T *own_z = z.at(coord.row, coord.plane / 2) + thread_channel();
        T *own_gradient = preact_grad.at(coord.row, coord.plane) + thread_channel();
        float2 z_grads[WIDTH / 16][2];
        FOR_PAIRS(WIDTH / 16)
            z_grads[plane][half] = preact_grad.planes && 2 * plane < coord.planes
                                      ? load_pair(own_z + plane * PLANE + half * HALF)
                                      : make_float2(0, 0);
        FOR_PAIRS(WIDTH / 16) {
            if (2 * plane >= coord.planes) continue;
            Gates<T> gates(preact, plane, half);
            store_pair(own_z + plane * PLANE + half * HALF, gates.first.z(), gates.second.z());
            if (!preact_grad.planes) continue;
            float2 grad = z_grads[plane][half];
            T *of_a = own_gradient + 2 * plane * PLANE + half * HALF;
            store_pair(of_a, grad.x * gates.first.dz_da(), grad.y * gates.second.dz_da());
            store_pair(of_a + PLANE, grad.x * gates.first.dz_db(), grad.y * gates.second.dz_db());
        }
    }
};

GEMM_KERNEL(64) gate_64_f32(Gemm<float> gemm, GateEpilogue<float> epilogue) { gemm_mainloop<64>(gemm, epilogue); }
GEMM_KERNEL(128) gate_128_bf16(Gemm<bf16> gemm, GateEpilogue<bf16> epilogue) { gemm_mainloop<128>(gemm, epilogue); }
