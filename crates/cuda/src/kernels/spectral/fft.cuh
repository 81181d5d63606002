// Real FFTs of any even length in shared memory. A block transforms one or more frames, each with a power of two of threads.
#pragma once
#include "common.cuh"

constexpr int FRAME_THREADS = 256;
#define FRAME_KERNEL extern "C" __global__ __launch_bounds__(FRAME_THREADS, 4) void

// A float2 is a complex number.
DEVICE float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
DEVICE float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
DEVICE float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }
DEVICE float2 operator*(float2 a, float2 b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
DEVICE float2 conjugate(float2 a) { return {a.x, -a.y}; }
DEVICE float2 times_minus_i(float2 a) { return {a.y, -a.x}; }
DEVICE float dot(float2 a, float2 b) { return a.x * b.x + a.y * b.y; }

// For each item, `count` frames of `size` samples that add up to a signal when laid `hop` apart. A plain signal is one frame.
struct Signal {
    const float *frames;
    int count, size, hop;
    // A frame that is cut from it again sees only so many frames before its own and after it.
    int before, after;

    template <class Vector> DEVICE Vector at(int item, int position) const { return sum<Vector>(item, position, 0, count - 1); }

    template <class Vector> DEVICE Vector seen_from(int item, int time, int position) const {
        return sum<Vector>(item, position, max(time - before, 0), min(time + after, count - 1));
    }

    // Over the frames from `first` to `last`, of the samples from `position` on that fill a Vector, which is float or,
    // where all is aligned for it, float4.
    template <class Vector> DEVICE Vector sum(int item, int position, int first, int last) const {
        constexpr int LENGTH = sizeof(Vector) / sizeof(float);
        int frame = min(unsigned(position) / hop, last), offset = position - frame * hop;
        const float *source = frames + size_t(item * count + frame) * size + offset;
        Vector sum = {};
        // Four loads in flight at a time, which is all of them for the usual overlap.
#pragma unroll 1
        for (; frame >= first && offset < size; frame -= 4, offset += 4 * hop, source += 4 * (hop - size)) {
            Vector terms[4] = {};
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (frame - i >= first && offset + i * hop < size) terms[i] = *reinterpret_cast<const Vector *>(source + i * (hop - size));
#pragma unroll
            for (int i = 0; i < 4 * LENGTH; i++)
                reinterpret_cast<float *>(&sum)[i % LENGTH] += reinterpret_cast<float *>(terms)[i];
        }
        return sum;
    }
};

// One Stockham pass, which joins `radix` transforms of `span` points. `reciprocal` is 2^31 / span, rounded up.
struct FftPass {
    int radix, span, butterflies, twiddles;
    unsigned reciprocal;
};

struct FftPlan {
    // The `size` roots of unity, then each pass's twiddles as [radix - 1][span].
    const float2 *roots;
    int size, lane_bits, shared_floats, pass_count;
    FftPass passes[10];
};

template <int RADIX> DEVICE void butterfly(float2 (&v)[RADIX]) {
    if constexpr (RADIX == 5) {
        constexpr float C1 = 0.30901699437f, C2 = -0.80901699437f, S1 = 0.95105651630f, S2 = 0.58778525229f;
        float2 a = v[1] + v[4], b = v[2] + v[3], c = times_minus_i(v[1] - v[4]), d = times_minus_i(v[2] - v[3]);
        float2 near = v[0] + a * C1 + b * C2, far = v[0] + a * C2 + b * C1, e = c * S1 + d * S2, f = c * S2 - d * S1;
        v[0] = v[0] + a + b, v[1] = near + e, v[2] = far + f, v[3] = far - f, v[4] = near - e;
    } else if constexpr (RADIX > 1) {
        float2 even[RADIX / 2], odd[RADIX / 2];
#pragma unroll
        for (int i = 0; i < RADIX / 2; i++) even[i] = v[2 * i], odd[i] = v[2 * i + 1];
        butterfly(even), butterfly(odd);
#pragma unroll
        for (int i = 0; i < RADIX / 2; i++) {
            int eighths = 8 * i / RADIX;
            float2 turned = eighths & 2 ? times_minus_i(odd[i]) : odd[i];
            if (eighths & 1) turned = (turned + times_minus_i(turned)) * 0.70710678119f;
            v[i] = even[i] + turned, v[i + RADIX / 2] = even[i] - turned;
        }
    }
}

// Swizzled, so that the first pass's strided stores meet no bank conflicts. The pattern repeats every 128 points.
struct Points {
    float2 *data;
    DEVICE float2 &operator[](int i) const { return data[i ^ (i >> 4 & 7)]; }
    // The compiler takes a constant `offset` out of the swizzle, which it would not find by itself.
    DEVICE float2 &operator()(int i, int offset) const { return (&(*this)[i + (offset & 127)])[offset & ~127]; }
};

// One frame's threads and shared memory. The samples are packed in pairs, as `bins()` complex points, and a spectrum has
// as many bins: no Nyquist bin. SIZE is the plan's if that is a power of two known at compile time, and else 0.
template <int SIZE> struct Fft {
    const FftPlan &plan;
    int lane, frame;
    // `spectrum` is the caller's between `transform` and `synthesize`.
    Points work, spectrum;
    // What `shared_floats` leaves beyond those two.
    float *spare;

    DEVICE Fft(const FftPlan &plan) : plan(plan) {
        const int slot = SIZE ? threadIdx.x / lanes() : threadIdx.x >> plan.lane_bits, padded = bins() + 7 & ~7;
        // Half the lanes idle in a pass of radix 8. Odd frames use their other half, and so the other warp schedulers.
        lane = (threadIdx.x ^ (slot % 2 ? lanes() / 2 & ~31 : 0)) & lanes() - 1;
        frame = blockIdx.x * (SIZE ? FRAME_THREADS / lanes() : FRAME_THREADS >> plan.lane_bits) + slot;
        work.data = reinterpret_cast<float2 *>(dynamic_shared_memory()) + slot * (plan.shared_floats / 2);
        spectrum.data = work.data + padded;
        spare = reinterpret_cast<float *>(spectrum.data + padded);
    }

    DEVICE int size() const { return SIZE ? SIZE : plan.size; }
    DEVICE int bins() const { return size() / 2; }
    DEVICE int lanes() const { return SIZE ? SIZE / 8 : 1 << plan.lane_bits; }

    // Shares `body(i)` for i below `count` among the lanes.
    template <class Body> DEVICE void for_each(int count, Body body) const {
#pragma unroll 1
        for (int i = lane; i < count; i += lanes()) body(i);
    }

    // The same for a `count` that is a constant where SIZE is, and then a multiple of the lanes.
    template <class Body> DEVICE void unrolled(int count, Body body) const {
        if constexpr (SIZE) {
#pragma unroll
            for (int offset = 0; offset < count; offset += lanes()) body(lane + offset);
        } else {
            for_each(count, body);
        }
    }

    template <class Body> DEVICE void for_each_bin(Body body) const { unrolled(bins(), body); }

    // `store(k, load(k))` for each bin, with all loads first: the compiler cannot move one ahead of a store to global memory.
    template <class Load, class Store> DEVICE void load_then_store(Load load, Store store) const {
        if constexpr (SIZE) {
            decltype(load(0)) loaded[4];
#pragma unroll
            for (int i = 0; i < 4; i++) loaded[i] = load(lane + i * lanes());
#pragma unroll
            for (int i = 0; i < 4; i++) store(lane + i * lanes(), loaded[i]);
        } else {
            for_each_bin([&](int k) { store(k, load(k)); });
        }
    }

    // A lane's own bin `k`, which is `lane` plus a constant where SIZE is.
    DEVICE float2 &own(const Points &points, int k) const { return SIZE ? points(lane, k - lane) : points[k]; }

    // Takes `window` × `samples`. After `transform`, `bin` reads their spectrum.
    DEVICE void load(const float *samples, const float *window) {
        if (uintptr_t(samples) % 16 || size() % 4) load_each(window, [&](int i) { return samples[i]; });
        else load_quads(window, [&](int i) { return *reinterpret_cast<const float4 *>(samples + i); });
    }

    template <class Sample> DEVICE void load_each(const float *window, Sample sample) {
        for_each(size(), [&](int i) { (&work[i / 2].x)[i % 2] = sample(i) * window[i]; });
    }

    // `quad(i)` gives the four samples from i on.
    template <class Quad> DEVICE void load_quads(const float *window, Quad quad) {
        unrolled(size() / 4, [&](int i) {
            const float4 w = reinterpret_cast<const float4 *>(window)[i], x = quad(4 * i);
            work[2 * i] = {x.x * w.x, x.y * w.y}, work[2 * i + 1] = {x.z * w.z, x.w * w.w};
        });
    }

    DEVICE float2 bin(int k) const {
        float2 a = own(work, k), b = conjugate(work[k ? bins() - k : 0]);
        return (a + b + times_minus_i(a - b) * plan.roots[k]) * 0.5f;
    }

    // Writes `window` × the inverse transform of `spectrum`.
    DEVICE void synthesize(const float *window, float *samples) { invert(window, samples, reciprocal_approximate(size()), 1); }

    // The adjoint of `load` and `transform`: from a gradient in `spectrum` to that of the frame's samples.
    DEVICE void transform_backward(const float *window, float *samples) { invert(window, samples, 0.5f, 2); }

    // After `transform` of the samples' gradient under the same window, the adjoint of `synthesize`.
    DEVICE float2 synthesize_backward(int k) const { return bin(k) * ((k ? 2 : 1) * reciprocal_approximate(size())); }

    DEVICE void transform() {
        __syncthreads();
        run_constant_passes<1, SIZE>();
#pragma unroll 1
        for (int index = 0; index < (SIZE ? 0 : plan.pass_count); index++) {
            const FftPass &pass = plan.passes[index];
            if (pass.radix == 8) run_pass<8>(pass);
            else if (pass.radix == 4) run_pass<4>(pass);
            else if (pass.radix == 2) run_pass<2>(pass);
            else if (pass.radix == 5) run_pass<5>(pass);
            else run_prime_pass(pass);
            end_pass();
        }
    }

  private:
    // The inverse transform is the forward one between two conjugations.
    DEVICE void invert(const float *window, float *samples, float scale, float dc_weight) {
        __syncthreads();
        for_each_bin([&](int k) {
            float2 a = conjugate(own(spectrum, k)), b = spectrum[k ? bins() - k : 0];
            if (k == 0) a = {a.x * dc_weight, 0}, b = {};
            own(work, k) = a + b + times_minus_i(a - b) * plan.roots[k];
        });
        transform();
        for_each_bin([&](int i) {
            const float2 z = own(work, i) * scale, w = reinterpret_cast<const float2 *>(window)[i];
            reinterpret_cast<float2 *>(samples)[i] = {z.x * w.x, -z.y * w.y};
        });
    }

    DEVICE void end_pass() {
        const Points written = spectrum;
        spectrum = work, work = written;
        __syncthreads();
    }

    // The passes that `Fft::new` plans for a power of two.
    template <int SPAN, int TWIDDLES> DEVICE void run_constant_passes() {
        constexpr int LEFT = SIZE / 2 / SPAN, RADIX = LEFT < 8 ? LEFT : 8;
        if constexpr (LEFT > 1) {
            run_pass<RADIX>({RADIX, SPAN, SIZE / 2 / RADIX, TWIDDLES});
            end_pass();
            run_constant_passes<SPAN * RADIX, TWIDDLES + (RADIX - 1) * SPAN>();
        }
    }

    template <int RADIX> DEVICE void run_pass(const FftPass pass) const {
        auto one = [&](int j) {
            const int span = pass.span, k = SIZE ? j & span - 1 : j - span * int(uint64_t(2u * j) * pass.reciprocal >> 32);
            auto at = [](const Points &points, int i, int offset) { return SIZE ? &points(i, offset) : &points[i + offset]; };
            float2 v[RADIX];
#pragma unroll
            for (int r = 0; r < RADIX; r++) v[r] = *at(work, j, r * pass.butterflies);
            if (span > 1) {
#pragma unroll
                for (int r = 1; r < RADIX; r++) v[r] = v[r] * (plan.roots + pass.twiddles + k)[(r - 1) * span];
            }
            butterfly(v);
#pragma unroll
            for (int r = 0; r < RADIX; r++) *at(spectrum, (j - k) * RADIX + k, r * span) = v[r];
        };
        if (!SIZE || RADIX < 8) unrolled(pass.butterflies, one);
        else if (lane < pass.butterflies) one(lane);
    }

    // Any other radix, as a plain sum for each output.
    DEVICE void run_prime_pass(const FftPass &pass) const {
        const int joined = pass.span * pass.radix;
        for_each(bins(), [&](int i) {
            int j = i / joined * pass.span + i % pass.span, step = i % joined * (size() / joined);
            float2 sum = {};
#pragma unroll 1
            for (int r = 0, root = 0; r < pass.radix; r++, root += root + step < size() ? step : step - size())
                sum = sum + work[j + r * pass.butterflies] * plan.roots[root];
            spectrum[i] = sum;
        });
    }
};
