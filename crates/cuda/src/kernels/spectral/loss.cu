// The spectral model's loss and its gradient. `peer/spectral_loss.py` and `pitched_loss.py` define it.
#include "fft.cuh"

constexpr int SUM_THREADS = 1024;

// Every thread gets the sum over the block.
template <int THREADS = SUM_THREADS> DEVICE float block_sum(float value) {
    __shared__ float warps[THREADS / 32];
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[threadIdx.x % (THREADS / 32)];
    for (int step = THREADS / 64; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// The part of each item that is compared.
struct Scored {
    int samples, first, count;
};

// A block for each item writes what scales it to unit level.
extern "C" __global__ __launch_bounds__(SUM_THREADS) void unit_gains(const float *real, Scored scored, float *gains) {
    wait_for_previous_kernel();
    real += size_t(blockIdx.x) * scored.samples + scored.first;
    float sum = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < scored.count; i += SUM_THREADS) sum += real[i] * real[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) gains[blockIdx.x] = rsqrtf(sum / scored.count + LEVEL_EPSILON);
}

// A block for each item adds its `count` errors.
extern "C" __global__ __launch_bounds__(SUM_THREADS) void sum_errors(const float *errors, int count, float *output) {
    wait_for_previous_kernel();
    float sum = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += SUM_THREADS) sum += errors[size_t(blockIdx.x) * count + i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) output[blockIdx.x] = sum;
}

// A bin z of modulus m.
struct __align__(16) Compressed {
    float2 root;     // z × m^(COMPRESSION / 2 - 1)
    float loudness;  // m^COMPRESSION
    float per_size;  // 1 / m

    DEVICE float power() const { return reciprocal_approximate(per_size * per_size); }

    // From the gradients of `root` and `loudness` to that of z.
    DEVICE float2 backward(float2 of_root, float of_loudness) const {
        float per_root = rsqrt_approximate(loudness), scale = loudness * per_root * per_size;
        float2 direction = root * per_root;  // z / m
        float radial = (COMPRESSION / 2 - 1) * scale * dot(direction, of_root) + COMPRESSION * loudness * per_size * of_loudness;
        return of_root * scale + direction * radial;
    }
};

// A band's bins, and where its shares of them begin.
struct __align__(16) PowerBand {
    int first_bin, bins, first_share;
    float top_weight;
};

// A bin's two bands.
struct __align__(16) BandPair {
    int band[2];
    float share[2];
};

// The texture term. An item has `rows` × `columns` patches, in time and in frequency.
struct Texture {
    // For each patch, the gradient of each roughness and of each loudness in it. Null if the STFT has no such term.
    float2 *patches;
    int rows, columns, first_error;
    float of_patch, roughness_weight, shortfall;
    // Null, or for each item and bin the gradient of its loudness in every frame.
    float *steady;
    int first_steady_error;
    float of_steady;
    // Null, or for each frame and band the gradient of its mean power.
    float *powers;
    const PowerBand *bands;
    const float *shares;
    const BandPair *pairs;
    int first_band_error;
    float of_band, band_weight;
};

// One STFT of the loss, over `count` frames: `per_item` in each item.
struct Term {
    FftPlan fft;
    const float *window, *bin_weights;
    // The made signal's, then the real one's.
    Compressed *spectra;
    // Each warp of a frame writes one error, from `first_error` on among its item's `errors_per_item`.
    float *errors;
    // [count, size], or null if no gradient is wanted.
    float *gradient;
    int hop, per_item, count, first_error, errors_per_item;
    int phase_bins;  // only their steps count
    // What a term of each of the three sums is multiplied by.
    float of_magnitude, of_time_step, of_bin_step;
    float pulse_coupling;
    Texture texture;
};

// Calls `body(fft)` in the threads that have a frame. The sizes from LEAST to MOST are compiled as constants.
template <int LEAST, int MOST, class Body> DEVICE void with_frame(const Term &term, Body body) {
    constexpr int SIZE = LEAST > MOST ? 0 : LEAST;
    if constexpr (SIZE)
        if (term.fft.size != SIZE) return with_frame<2 * LEAST, MOST>(term, body);
    Fft<SIZE> f(term.fft);
    wait_for_previous_kernel();
    if (f.frame < term.count) body(f);
}

template <int SIZE> DEVICE void store_error(const Term &term, const Fft<SIZE> &f, float error) {
    for (int step = min(f.lanes(), 32) / 2; step; step /= 2) error += __shfl_xor_sync(~0u, error, step);
    int item = f.frame / term.per_item, own = f.frame % term.per_item * max(f.lanes() / 32, 1) + f.lane / 32;
    if (f.lane % 32 == 0) term.errors[size_t(item) * term.errors_per_item + term.first_error + own] = error;
}

// Stores each bin's value plus `pulse_coupling` times the frame's mean. Only the pulse term's sizes are compiled.
template <int SIZE, class Load, class Store> DEVICE void couple(const Term &term, const Fft<SIZE> &f, Load load, Store store) {
    if constexpr (SIZE == PULSE_SIZE || SIZE == 2 * PULSE_SIZE) {
        float own[4], sum = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) sum += own[i] = load(f.lane + i * f.lanes());
        for (int step = f.lanes() / 2; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
#pragma unroll
        for (int i = 0; i < 4; i++) store(f.lane + i * f.lanes(), own[i] + term.pulse_coupling * sum / f.bins());
    }
}

// blockIdx.y chooses the signal. `loudness`, if given, is written too: [2, items, bins, pitch].
FRAME_KERNEL compressed_spectra(const __grid_constant__ Term term, const float *made, const float *real, Scored scored,
                                const float *gains, float *loudness, int pitch) {
    with_frame<PULSE_SIZE, 2048>(term, [&](auto &f) {
        const int item = unsigned(f.frame) / term.per_item, time = f.frame - item * term.per_item;
        Compressed *spectrum = term.spectra + (size_t(blockIdx.y) * term.count + f.frame) * f.bins();
        const size_t first_row = size_t(blockIdx.y * (term.count / term.per_item) + item) * f.bins();
        const float gain = gains[item];
        f.load((blockIdx.y ? real : made) + size_t(item) * scored.samples + scored.first + time * term.hop, term.window);
        f.transform();
        f.load_then_store([&](int k) { return f.bin(k) * gain; }, [&](int k, float2 z) {
            float power = dot(z, z) + BIN_EPSILON, per_size = rsqrt_approximate(power);
            float root = exp2_approximate(log2_approximate(power) * (COMPRESSION / 4));
            spectrum[k] = {z * (root * per_size), root * root, per_size};
        });
        if (loudness)
            couple(term, f, [&](int k) { return spectrum[k].loudness; },
                   [&](int k, float value) { loudness[(first_row + k) * pitch + time] = value; });
    });
}

DEVICE float sign(float x) { return float(x > 0) - float(x < 0); }

// Its size is the roughness.
DEVICE float bend(const Compressed *bin) { return bin->loudness - (bin[-ROUGHNESS_REACH].loudness + bin[ROUGHNESS_REACH].loudness) * 0.5f; }

// A warp writes one patch and its error.
FRAME_KERNEL texture_errors(const __grid_constant__ Term term) {
    constexpr int AREA = PATCH_FRAMES * PATCH_BINS;
    const Texture &texture = term.texture;
    const int patch = (blockIdx.x * FRAME_THREADS + threadIdx.x) / 32, per_item = texture.rows * texture.columns;
    const int item = patch / per_item, own = patch % per_item, bins = term.fft.size / 2;
    wait_for_previous_kernel();
    if (item * term.per_item >= term.count) return;
    const Compressed *corner = term.spectra + size_t(item * term.per_item + own / texture.columns * PATCH_FRAMES) * bins +
                               own % texture.columns * PATCH_BINS + ROUGHNESS_REACH;
    float roughness = 0, level = 0;
    for (int i = threadIdx.x % 32; i < AREA; i += 32) {
        const Compressed *made = corner + i / PATCH_BINS * bins + i % PATCH_BINS, *real = made + size_t(term.count) * bins;
        roughness += fabsf(bend(made)) - fabsf(bend(real)), level += made->loudness - real->loudness;
    }
    for (int step = 16; step; step /= 2) roughness += __shfl_xor_sync(~0u, roughness, step), level += __shfl_xor_sync(~0u, level, step);
    if (threadIdx.x % 32) return;
    const float of_roughness = (sign(roughness) - texture.shortfall) * texture.roughness_weight;
    const float2 gradient = float2{of_roughness, sign(level) * PATCH_LEVEL_WEIGHT} * (texture.of_patch / AREA);
    texture.patches[patch] = gradient;
    term.errors[size_t(item) * term.errors_per_item + texture.first_error + own] = dot(gradient, {roughness, level});
}

// A block writes the `steady` of 32 bins of one item, and their errors.
FRAME_KERNEL steady_errors(const __grid_constant__ Term term) {
    constexpr int WARPS = FRAME_THREADS / 32;
    __shared__ float of_warps[WARPS][32];
    const Texture &texture = term.texture;
    const int item = blockIdx.y, bins = term.fft.size / 2, k = 32 * blockIdx.x + threadIdx.x % 32, warp = threadIdx.x / 32;
    wait_for_previous_kernel();
    const Compressed *made = term.spectra + size_t(item) * term.per_item * bins + k, *real = made + size_t(term.count) * bins;
    float sum = 0;
#pragma unroll 4
    for (int time = warp; time < term.per_item; time += WARPS) sum += made[size_t(time) * bins].loudness - real[size_t(time) * bins].loudness;
    of_warps[warp][threadIdx.x % 32] = sum;
    __syncthreads();
    if (warp) return;
    for (int other = 1; other < WARPS; other++) sum += of_warps[other][threadIdx.x];
    texture.steady[item * bins + k] = sign(sum) * texture.of_steady;
    term.errors[size_t(item) * term.errors_per_item + texture.first_steady_error + k] = fabsf(sum) * texture.of_steady;
}

// The gradient of the made power, and the error.
DEVICE float2 power_error(float2 powers, float weight) {
    const float own = powf(powers.x, COMPRESSION / 2), difference = own - powf(powers.y, COMPRESSION / 2);
    return float2{sign(difference) * (COMPRESSION / 2) * own / powers.x, fabsf(difference)} * weight;
}

// A block writes the `powers` of one band of one item, and their errors. Each frame takes a share of their mean's.
FRAME_KERNEL band_errors(const __grid_constant__ Term term) {
    const Texture &texture = term.texture;
    const int item = blockIdx.y, bins = term.fft.size / 2;
    wait_for_previous_kernel();
    const PowerBand band = texture.bands[blockIdx.x];
    float *gradients = texture.powers + size_t(item) * term.per_item * POWER_BANDS + blockIdx.x;
    float *errors = term.errors + size_t(item) * term.errors_per_item + texture.first_band_error + blockIdx.x;
    float2 sums = {};
    for (int time = threadIdx.x; time < term.per_item; time += FRAME_THREADS) {
        const Compressed *made = term.spectra + (size_t(item) * term.per_item + time) * bins + band.first_bin, *real = made + size_t(term.count) * bins;
        // Each power holds its epsilon already, and the shares add up to 1.
        float2 powers = band.bins ? float2{} : float2{1, 1};
#pragma unroll 4
        for (int k = 0; k < band.bins; k++) powers = powers + float2{made[k].power(), real[k].power()} * texture.shares[band.first_share + k];
        const float2 own = power_error(powers, texture.band_weight * texture.of_band);
        gradients[time * POWER_BANDS] = own.x, errors[time * POWER_BANDS] = own.y, sums = sums + powers;
    }
    if (band.top_weight == 0) return;
    sums = {block_sum<FRAME_THREADS>(sums.x), block_sum<FRAME_THREADS>(sums.y)};
    const float2 shared = power_error(sums * (1.0f / term.per_item), band.top_weight * texture.of_band);
    for (int time = threadIdx.x; time < term.per_item; time += FRAME_THREADS)
        gradients[time * POWER_BANDS] += shared.x, errors[time * POWER_BANDS] += shared.y;
}

// The gradient of the loudness of `made`, which is bin `k` of `frame`, through its bands' powers.
DEVICE float band_gradient(const Texture &texture, const Compressed &made, int frame, int k) {
    const BandPair pair = texture.pairs[k];
    const float *powers = texture.powers + size_t(frame) * POWER_BANDS;
    const float of_power = powers[pair.band[0]] * pair.share[0] + powers[pair.band[1]] * pair.share[1];
    return of_power * (2 / COMPRESSION) * made.power() * reciprocal_approximate(made.loudness);
}

// The patches' gradient of the loudness of `made`, which is bin `k` of its frame.
DEVICE float texture_gradient(const Texture &texture, const Compressed *made, int item, int time, int k) {
    if (time >= texture.rows * PATCH_FRAMES) return 0;
    const float2 *row = texture.patches + (item * texture.rows + time / PATCH_FRAMES) * texture.columns;
    float sum = 0;
#pragma unroll
    for (int step = -ROUGHNESS_REACH; step <= ROUGHNESS_REACH; step += ROUGHNESS_REACH) {
        const unsigned column = unsigned(k + step - ROUGHNESS_REACH) / PATCH_BINS;
        if (column >= texture.columns) continue;
        const float of_bend = sign(bend(made + step)) * row[column].x;
        sum += step ? -0.5f * of_bend : of_bend + row[column].y;
    }
    return sum;
}

FRAME_KERNEL spectrum_errors(const __grid_constant__ Term term) {
    with_frame<128, 2048>(term, [&](auto &f) {
        const int item = f.frame / term.per_item, time = f.frame % term.per_item, bins = f.bins();
        float error = 0;
        f.for_each(bins, [&](int k) {
            const Compressed *made = term.spectra + size_t(f.frame) * bins + k, *real = made + size_t(term.count) * bins;
            const Compressed a = *made, b = *real;
            const float weight = term.bin_weights[k], difference = a.loudness - b.loudness;
            error += fabsf(difference) * weight * term.of_magnitude;
            float2 of_root = {};
            // The phase step to a neighbour. Both ends take its gradient, and the later or higher one its error.
            auto step = [&](bool exists, int offset, float factor) {
                offset = exists ? offset : 0, factor = exists ? factor : 0;
                float2 other = made[offset].root, miss = a.root * conjugate(other) - b.root * conjugate(real[offset].root);
                float power = dot(miss, miss) + STEP_EPSILON, per_size = factor * rsqrt_approximate(power);
                if (offset < 0) error += power * per_size;
                of_root = of_root + miss * other * per_size;
            };
            if (term.of_time_step != 0 && k < term.phase_bins) {
                step(time > 0, -bins, weight * term.of_time_step);
                step(time + 1 < term.per_item, bins, weight * term.of_time_step);
                step(k > 0, -1, weight * term.of_bin_step);
                step(k + 1 < term.phase_bins, 1, term.bin_weights[min(k + 1, bins - 1)] * term.of_bin_step);
            }
            float of_loudness = sign(difference) * weight * term.of_magnitude;
            if (term.texture.patches) of_loudness += texture_gradient(term.texture, made, item, time, k);
            if (term.texture.steady) of_loudness += term.texture.steady[item * bins + k];
            if (term.texture.powers) of_loudness += band_gradient(term.texture, a, f.frame, k);
            f.spectrum[k] = a.backward(of_root, of_loudness);
        });
        store_error(term, f, error);
        if (term.gradient) f.transform_backward(term.window, term.gradient + size_t(f.frame) * f.size());
    });
}

// The second spectrum of the pulse term, of each row of `loudness` in `windows` frames.
FRAME_KERNEL pulse_errors(const __grid_constant__ Term term, const float *loudness, int pitch, int windows) {
    with_frame<PULSE_SIZE, PULSE_SIZE>(term, [&](auto &f) {
        float error = 0;
#pragma unroll 1
        for (int is_made = 0; is_made < 2; is_made++) {
            const size_t row = (is_made ? 0 : term.count / windows) + f.frame / windows;
            __syncthreads();
            f.load(loudness + row * pitch + f.frame % windows * term.hop, term.window);
            f.transform();
            f.for_each_bin([&](int k) {
                float2 z = f.bin(k);
                float power = dot(z, z) + PULSE_EPSILON, per_size = rsqrt_approximate(power), size = power * per_size;
                if (is_made) {
                    error += fabsf(size - f.spare[k]) * term.of_magnitude;
                    f.spectrum[k] = z * (sign(size - f.spare[k]) * term.of_magnitude * per_size);
                }
                f.spare[k] = size;
            });
        }
        store_error(term, f, error);
        if (term.gradient) f.transform_backward(term.window, term.gradient + size_t(f.frame) * f.size());
    });
}

// Takes the gradient of each item's and bin's loudness back through the first spectrum of the pulse term.
FRAME_KERNEL loudness_backward(const __grid_constant__ Term term, Signal of_loudness) {
    with_frame<PULSE_SIZE, 2 * PULSE_SIZE>(term, [&](auto &f) {
        const int item = f.frame / term.per_item, time = f.frame % term.per_item;
        couple(term, f, [&](int k) { return of_loudness.at<float>(item * f.bins() + k, time); }, [&](int k, float value) {
            const Compressed own = term.spectra[size_t(f.frame) * f.bins() + k];
            f.spectrum[k] = own.backward({}, value);
        });
        f.transform_backward(term.window, term.gradient + size_t(f.frame) * f.size());
    });
}

struct TermGradients {
    Signal of[5];
};

// Writes [items, samples].
extern "C" __global__ void signal_gradient(const __grid_constant__ TermGradients terms, Scored scored, unsigned items,
                                           const float *gains, float scale, float *output) {
    wait_for_previous_kernel();
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, item = i / scored.samples;
    if (item >= items) return;
    int position = int(i - item * scored.samples) - scored.first;
    float sum = 0;
    if (position >= 0 && position < scored.count) {
#pragma unroll
        for (const Signal &term : terms.of) sum += term.at<float>(item, position);
    }
    output[i] = sum * gains[item] * scale;
}
