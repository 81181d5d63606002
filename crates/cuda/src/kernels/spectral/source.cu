// The pitch source: each frame's pitch, read off its envelope, and the spectrum of the pulses at that pitch.
#include "recipe.cuh"

struct Source {
    const float *sieve;  // [sieved, PITCHES]
    const float *low;
    // Two windows. The lifter is divided by the frame's size.
    const float *lifter, *pulse_window;
    float *salience;  // [count, 2, PITCHES]: each candidate's own, then the largest near it
    const unsigned *keys;
    // Null, or for each frame and for each item. A frame whose hertz are 0 keeps those that are found.
    const float *given_hertz;
    const unsigned *given_turns;
    // `Combs`, with their rows as [low_bands, rows].
    const float *combs;
    const int *first_rows;
    double steps_per_hertz;
    int sieved, low_bands;
    float rate, least_fit;
    // `Voicing`. With a slope of 0 the pulses stay whole.
    float voicing_middle, voicing_slope;

    DEVICE bool is_given(int frame) const { return given_hertz && given_hertz[frame] > 0; }
};

// The top of a parabola through the score of the candidate `best` and its neighbours'.
struct Summit {
    float hertz, height;

    DEVICE Summit(const float *score, int best) {
        const float left = score[-1], peak = score[0], right = score[1];
        const float offset = fminf(fmaxf(0.5f * (left - right) / fminf(left - 2 * peak + right, -CURVATURE_EPSILON), -0.5f), 0.5f);
        hertz = LOWEST_PITCH * exp2f((best + offset) / PITCHES_PER_OCTAVE), height = peak - 0.25f * (left - right) * offset;
    }
};

constexpr int SIEVE_FRAMES = 8, SIEVE_THREADS = 128, TRACK_THREADS = 256;
static_assert(PITCHES % 4 == 0 && PITCHES <= 4 * SIEVE_THREADS);

// A block has SIEVE_FRAMES frames, and a thread four candidates in all of them, so that each load serves 32 products.
// Also writes each frame's `peak`.
extern "C" __global__ __launch_bounds__(SIEVE_THREADS, 4) void sieve(const __grid_constant__ Frames frames, const __grid_constant__ Source source) {
    __shared__ float of_frames[SIEVE_FRAMES][PITCHES];
    float *roots = reinterpret_cast<float *>(dynamic_shared_memory());  // [sieved, SIEVE_FRAMES]
    const int first = frames.first + blockIdx.x * SIEVE_FRAMES, bins = frames.recipe.fft.size / 2, lane = threadIdx.x % 32;
    wait_for_previous_kernel();
#pragma unroll
    for (int i = threadIdx.x / 32; i < SIEVE_FRAMES; i += SIEVE_THREADS / 32) {
        const float *envelope = frames.envelope + size_t(min(first + i, frames.count - 1)) * bins;
        float low = 0, peak = 0;
#pragma unroll 8
        for (int k = lane; k < bins; k += 32) low += envelope[k] * source.low[k], peak = fmaxf(peak, envelope[k]);
        for (int step = 16; step; step /= 2) low += __shfl_xor_sync(~0u, low, step), peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, step));
        const float scale = 1 / fmaxf(sqrtf(low), SALIENCE_EPSILON);
#pragma unroll 4
        for (int k = lane; k < source.sieved; k += 32) roots[k * SIEVE_FRAMES + i] = sqrt_approximate(envelope[k]) * scale;
        if (lane == 0 && first + i < frames.count) frames.pitches[first + i].peak = peak;
    }
    __syncthreads();
    if (4 * threadIdx.x < PITCHES) {
        const float4 *teeth = reinterpret_cast<const float4 *>(source.sieve) + threadIdx.x;
        float sums[SIEVE_FRAMES][4] = {};
#pragma unroll 16
        for (int k = 0; k < source.sieved; k++) {
            const float4 tooth = teeth[k * (PITCHES / 4)];
            const Float8 root = load_float8(roots + k * SIEVE_FRAMES);
#pragma unroll
            for (int i = 0; i < SIEVE_FRAMES; i++)
                sums[i][0] += root.at[i] * tooth.x, sums[i][1] += root.at[i] * tooth.y, sums[i][2] += root.at[i] * tooth.z, sums[i][3] += root.at[i] * tooth.w;
        }
#pragma unroll
        for (int i = 0; i < 4 * SIEVE_FRAMES; i++) of_frames[i / 4][4 * threadIdx.x + i % 4] = sums[i / 4][i % 4];
    }
    __syncthreads();
    for (int candidate = threadIdx.x; candidate < PITCHES; candidate += SIEVE_THREADS)
        for (int i = 0; i < SIEVE_FRAMES && first + i < frames.count; i++) {
            float most = of_frames[i][candidate], *row = source.salience + size_t(first + i) * 2 * PITCHES;
            row[candidate] = most;
#pragma unroll
            for (int step = -PEAK_REACH; step <= PEAK_REACH; step++) most = fmaxf(most, of_frames[i][min(max(candidate + step, 0), PITCHES - 1)]);
            row[PITCHES + candidate] = most;
        }
}

// A warp writes one frame's `hertz` and `salience`. The frames before it and the one after help to choose among the peaks.
extern "C" __global__ __launch_bounds__(TRACK_THREADS) void find_pitch(const __grid_constant__ Frames frames, const __grid_constant__ Source source) {
    const int frame = frames.first + (blockIdx.x * TRACK_THREADS + threadIdx.x) / 32, lane = threadIdx.x % 32, time = frame % frames.per_item;
    wait_for_previous_kernel();
    if (frame >= frames.count) return;
    const float *own = source.salience + size_t(frame) * 2 * PITCHES;
    float highest = -INFINITY;
    int rough = 0;
#pragma unroll 5
    for (int candidate = lane; candidate < PITCHES; candidate += 32) {
        float nearby = 0;
#pragma unroll
        for (int steps = 2 - NEARBY_FRAMES; steps <= 1; steps++)
            nearby += own[(min(max(time + steps, 0), frames.per_item - 1) - time) * 2 * PITCHES + PITCHES + candidate];
        const float score = nearby * (1.0f / NEARBY_FRAMES) + own[candidate];
        if (score > highest) highest = score, rough = candidate;
    }
    for (int step = 16; step; step /= 2) {
        const float score = __shfl_xor_sync(~0u, highest, step);
        const int candidate = __shfl_xor_sync(~0u, rough, step);
        if (score > highest || (score == highest && candidate < rough)) highest = score, rough = candidate;
    }
    if (lane) return;
    // The first and the last candidate have no two neighbours to fit a parabola to.
    int best = max(rough - PEAK_REACH, 1);
    for (int candidate = best + 1; candidate <= min(rough + PEAK_REACH, PITCHES - 2); candidate++)
        if (own[candidate] > own[best]) best = candidate;
    frames.pitches[frame].hertz = source.is_given(frame) ? source.given_hertz[frame] : Summit(own + best, best).hertz;
    frames.pitches[frame].salience = own[best];
}

// A block moves one frame's `hertz` to the nearby pitch that best explains its low bands, if that explains enough.
extern "C" __global__ __launch_bounds__(TRACK_THREADS) void refine_pitch(const __grid_constant__ Frames frames, const __grid_constant__ Source source) {
    // The candidates in reach of the lowest pitch, and their two neighbours.
    constexpr int MOST_FITS = 2 * int(FIT_REACH / LOWEST_PITCH) + 3;
    __shared__ float squares[MOST_FITS * FIT_HARMONICS], fits[MOST_FITS];
    float *low = reinterpret_cast<float *>(dynamic_shared_memory());
    const Recipe &recipe = frames.recipe;
    const int frame = frames.first + blockIdx.x, bands = source.low_bands, rows = source.first_rows[PITCHES];
    wait_for_previous_kernel();
    if (source.is_given(frame)) return;
    for (int band = threadIdx.x; band < bands; band += TRACK_THREADS) {
        const float mean = frames.mel[size_t(frame) * recipe.mels + band] * recipe.bands[band].inverse_sum;
        low[band] = recipe.squared ? sqrtf(mean) : mean;
    }
    const float hertz = fmaxf(frames.pitches[frame].hertz, LOWEST_PITCH);
    const int found = rintf(log2f(hertz / LOWEST_PITCH) * PITCHES_PER_OCTAVE), reach = fmaxf(FIT_REACH / hertz, LEAST_FIT_REACH);
    const int first = max(found - reach, 1) - 1, count = min(found + reach, PITCHES - 2) + 2 - first;
    const int first_row = source.first_rows[first], end_row = source.first_rows[first + count];
    __syncthreads();
    float most = 1e-37f, total = 1e-37f;
    for (int band = 0; band < bands; band++) most = fmaxf(most, low[band]);
    const float scale = 1 / most;
    for (int row = first_row + threadIdx.x; row < end_row; row += TRACK_THREADS) {
        float sum = 0;
#pragma unroll 8
        for (int band = 0; band < bands; band++) sum += source.combs[band * rows + row] * low[band];
        squares[row - first_row] = (sum * scale) * (sum * scale);
    }
    __syncthreads();
    if (threadIdx.x < count) {
        float sum = 0;
        for (int band = 0; band < bands; band++) total += (low[band] * scale) * (low[band] * scale);
        for (int row = source.first_rows[first + threadIdx.x]; row < source.first_rows[first + threadIdx.x + 1]; row++) sum += squares[row - first_row];
        fits[threadIdx.x] = sum / total;
    }
    __syncthreads();
    if (threadIdx.x) return;
    int best = 1;
    for (int other = 2; other < count - 1; other++)
        if (fits[other] > fits[best]) best = other;
    const Summit summit(fits + best, first + best);
    if (summit.height > source.least_fit) frames.pitches[frame].hertz = summit.hertz;
}

// A block writes each `turn` of one item, as `next_turn` in the core sums them. Each thread has a run of frames.
extern "C" __global__ __launch_bounds__(TRACK_THREADS) void sum_turns(const __grid_constant__ Frames frames, const __grid_constant__ Source source) {
    __shared__ unsigned of_runs[TRACK_THREADS];
    Pitch *pitches = frames.pitches + size_t(blockIdx.x) * frames.per_item;
    // Only a stream, which is one item, computes part of its frames.
    const int stop = min(frames.count, frames.per_item), run = (stop - frames.first + TRACK_THREADS - 1) / TRACK_THREADS;
    const int first = frames.first + threadIdx.x * run, end = min(first + run, stop);
    auto steps = [&](int time) {
        return unsigned(llrint((double(pitches[max(time - 1, 0)].hertz) + double(pitches[time].hertz)) * source.steps_per_hertz));
    };
    wait_for_previous_kernel();
    unsigned sum = 0;
    for (int time = first; time < end; time++) sum += steps(time);
    of_runs[threadIdx.x] = sum;
    __syncthreads();
    if (first >= end) return;
    // TURN_STEPS divides 2^32, so the sums may wrap.
    unsigned turn = source.given_turns ? source.given_turns[blockIdx.x] : source.keys[blockIdx.x] * TURN_MULTIPLIER;
    if (frames.first) turn = pitches[frames.first - 1].turn;
    for (int other = 0; other < threadIdx.x; other++) turn += of_runs[other];
    for (int time = first; time < end; time++) pitches[time].turn = (turn += steps(time)) % TURN_STEPS;
}

// Leaves in `levels` the minimum phase of the envelope's formants, which the first lags of its cepstrum hold.
template <class Frame> DEVICE void minimum_phase(Frame &f, const float *lifter, float floor) {
    auto folded = [&](int i) { return min(i, f.size() - i); };
    // The logarithm is real and even, so the forward transform inverts it too. The last bin stands for the Nyquist bin.
    auto level = [&](int i) { return logf(f.envelope[min(folded(i), f.bins() - 1)] + floor); };
    f.for_each(f.bins(), [&](int i) { f.work[i] = {level(2 * i), level(2 * i + 1)}; });
    f.transform();
    f.for_each_bin([&](int lag) { f.levels[lag] = f.bin(lag).x; });
    const float middle_lag = f.work[0].x - f.work[0].y;
    __syncthreads();
    f.load_each(lifter, [&](int lag) { return lag == f.bins() ? middle_lag : f.levels[folded(lag)]; });
    f.transform();
    f.for_each_bin([&](int k) { f.levels[k] = f.bin(k).y; });
    __syncthreads();
}

// The spectrum of band-limited pulses of unit power, without their mean, at a pitch that glides as its neighbours' does.
FRAME_KERNEL pulses(const __grid_constant__ Frames frames, const __grid_constant__ Source source) {
    constexpr float PI = 3.14159265358979f;
    with_frame(frames, [&](auto &f) {
        const Pitch *pitch = frames.pitches + f.frame;
        minimum_phase(f, source.lifter, RINGING_FLOOR * pitch->peak);
        const float size = f.size(), now = pitch->hertz / source.rate, centre = float(pitch->turn) / TURN_STEPS;
        // A pulse is a few samples wide, so the turn's last bits show. Every form rounds it in the peer's order.
        const float change = pitch[int(f.has_later)].hertz / source.rate - pitch[-int(f.has_earlier)].hertz / source.rate;
        const float glide = fminf(fmaxf(change / (now * (2 * f.recipe.hop)) * size, -MOST_GLIDE), MOST_GLIDE);
        f.load_each(source.pulse_window, [&](int i) {
            const float time = i / size - 0.5f, glided = __fmul_rn(glide, time), speed = (glided + 1) * now;
            const float turn = __fmul_rn(now * size * time, glided * 0.5f + 1) + centre;
            // The sinc is even, and the bounds keep it from dividing by 0, and the sine's argument small.
            const float distance = fminf(fmaxf(fabsf(turn - rintf(turn)) / speed, 1e-6f), 6 * PULSE_WIDTH);
            const float bell = expf(distance * distance * (-1 / (PULSE_WIDTH * PULSE_WIDTH)));
            return (sinf(PI * distance) * reciprocal_approximate(PI * distance) * bell - speed) * rsqrt_approximate(speed);
        });
        f.transform();
        const bool is_mixed = source.voicing_slope != 0 && !source.is_given(f.frame);
        const float voiced = logistic((pitch->salience - source.voicing_middle) * source.voicing_slope);
        f.for_each(f.bins(), [&](int k) {
            float2 ringing;
            sincosf(f.levels[k], &ringing.y, &ringing.x);
            float2 pulse = f.bin(k) * ringing;
            if (is_mixed) {
                const float2 noise = first_phase(source.keys[f.item] + f.time, k);
                pulse = noise + (pulse - noise) * voiced;
            }
            frames.pulses[f.first_bin + k] = pulse;
        });
    });
}
