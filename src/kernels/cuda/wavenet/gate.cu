// A layer's gate for any shape, as the finish of its product over both taps. Going back, the gate is computed again.
#include "product.cuh"
#include "wavenet/gate.cuh"

template <class T> struct GateFinish {
    Timeline time;
    Edges edges;
    Matrix<T> z;              // going back, it holds z's gradient until z takes its place
    Matrix<T> sums_gradient;  // absent going forward

    template <int WIDTH> DEVICE int start(Sums<WIDTH> &sums, Place place) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            unsigned row = place.row + 8 * half;
            const float *from = edges.row(time.frames[row / time.hop].edge) + place.plane * 8 + own_channel(),
                        *to = from + edges.pitch;
            float part = float(row % time.hop) / time.hop;
#pragma unroll
            for (int plane = 0; plane < WIDTH / 8; plane++) {
                float2 start = make_float2(0, 0), end = start;
                if (plane < place.planes) start = load_pair(from + plane * 8), end = load_pair(to + plane * 8);
                sums.set(plane, half,
                         make_float2(fmaf(part, end.x - start.x, start.x), fmaf(part, end.y - start.y, start.y)));
            }
        }
        return 0;
    }

    template <int WIDTH> DEVICE void finish(Sums<WIDTH> &sums, Place place, int) const {
        T *own_z = z.at(place.row, place.plane / 2) + own_channel();
        T *own_gradient = sums_gradient.at(place.row, place.plane) + own_channel();
        float2 slopes[WIDTH / 16][2];
        FOR_PAIRS(WIDTH / 16)
            slopes[plane][half] = sums_gradient.planes && 2 * plane < place.planes
                                      ? load_pair(own_z + plane * PLANE + half * HALF)
                                      : make_float2(0, 0);
        FOR_PAIRS(WIDTH / 16) {
            if (2 * plane >= place.planes) continue;
            Gates<T> gates(sums, plane, half);
            store_pair(own_z + plane * PLANE + half * HALF, gates.first.z(), gates.second.z());
            if (!sums_gradient.planes) continue;
            float2 slope = slopes[plane][half];
            T *of_a = own_gradient + 2 * plane * PLANE + half * HALF;
            store_pair(of_a, slope.x * gates.first.by_a(), slope.y * gates.second.by_a());
            store_pair(of_a + PLANE, slope.x * gates.first.by_b(), slope.y * gates.second.by_b());
        }
    }
};

PRODUCT_KERNEL(64) gate_64_f32(Product<float> product, GateFinish<float> finish) { run_product<64>(product, finish); }
PRODUCT_KERNEL(128) gate_128_bf16(Product<bf16> product, GateFinish<bf16> finish) { run_product<128>(product, finish); }
