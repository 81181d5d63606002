// Mu-law classes and log-mel columns. Both are so little work that they can afford double precision.
#include "random.cuh"

// As `Noise::add_to`.
DEVICE unsigned add_noise(unsigned code, unsigned key, int scale, unsigned time, unsigned class_count) {
    unsigned x = hash32(key, time);
    int sum = (x & 255) + (x >> 8 & 255) + (x >> 16 & 255) + (x >> 24);
    return min(max(int(code) + (((sum - 510) * scale + 0x8000) >> 16), 0), int(class_count) - 1);
}

// One thread for each sample of the wave. Item i lies at bounds[i] .. bounds[i + 1], and begins two samples early.
// After the bounds come each item's noise key and scale.
extern "C" __global__ void classes(const float *wave, const unsigned *bounds, unsigned items, unsigned class_count,
                                   const double *preemphasis, unsigned *previous, unsigned *targets) {
    wait_for_previous_kernel();
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= bounds[items]) return;
    unsigned item = 0;
    for (unsigned end = items; end - item > 1;) {
        unsigned middle = (item + end) / 2;
        if (bounds[middle] <= i) item = middle;
        else end = middle;
    }
    if (i == bounds[item]) return;
    double mu = class_count - 1, x = fmin(fmax(wave[i] - __dmul_rn(*preemphasis, wave[i - 1]), -1.0), 1.0);
    unsigned code = unsigned((copysign(log1p(mu * fabs(x)), x) / log1p(mu) + 1) / 2 * mu + 0.5);
    unsigned next_row = i - 2 * item - 1;
    if (i > bounds[item] + 1) targets[next_row - 1] = code;
    const unsigned *noise = bounds + items + 1 + 2 * item;
    if (i + 1 < bounds[item + 1])
        previous[next_row] = add_noise(code, noise[0], noise[1], i - bounds[item] - 1, class_count);
}

struct Recipe {
    // A frame is read as a matrix of `rows` × `width` samples.
    unsigned rows, width, win, window_period, mels, used_bins, power;
    float epsilon, floor, ceiling, offset, per_nat, shift, factor;
};

struct Band {
    unsigned first_bin, bins, first_weight;
    float mean, scale;
};

struct Complex {
    double re, im;
};

DEVICE Complex root_of_unity(unsigned power, unsigned order) {
    Complex root;
    sincospi(-2.0 * power / order, &root.im, &root.re);
    return root;
}

DEVICE Complex multiply_add(Complex a, Complex b, Complex c) {
    return {a.re * b.re + (c.re - a.im * b.im), a.re * b.im + (c.im + a.im * b.re)};
}

// One block for each column. The transform is one Cooley-Tukey split with Horner's rule on both sides, which takes any
// length and needs no tables. `frames` holds every column's start and then every column's floor.
extern "C" __global__ void log_mel(const float *samples, const unsigned *frames, const Band *bands,
                                   const float *weights, Recipe recipe, float *mel) {
    const unsigned rows = recipe.rows, width = recipe.width, n_fft = rows * width, kept = rows / 2 + 1;
    Complex *partial = reinterpret_cast<Complex *>(dynamic_shared_memory());
    double *frame = reinterpret_cast<double *>(partial + kept * width);
    float *levels = reinterpret_cast<float *>(frame);
    wait_for_previous_kernel();

    samples += frames[blockIdx.x];
    for (unsigned i = threadIdx.x; i < n_fft; i += blockDim.x) {
        unsigned in_window = i - (n_fft - recipe.win) / 2;
        double hann = 0.5 - 0.5 * cospi(2.0 * in_window / recipe.window_period);
        frame[i] = in_window < recipe.win ? samples[i] * hann : 0.0;
    }
    __syncthreads();

    // Down the matrix. The samples are real, so the upper half of the results mirrors the lower.
    for (unsigned i = threadIdx.x; i < kept * width; i += blockDim.x) {
        Complex root = root_of_unity(i % kept, rows), sum = {0, 0};
        for (unsigned row = rows; row--;) sum = multiply_add(sum, root, {frame[row * width + i / kept], 0});
        partial[i] = sum;
    }
    __syncthreads();

    // Across it.
    for (unsigned bin = threadIdx.x; bin < recipe.used_bins; bin += blockDim.x) {
        unsigned row = bin % rows;
        bool mirrored = row >= kept;
        // Conjugating the root in place of each term conjugates the sum, which keeps its magnitude.
        Complex root = root_of_unity(mirrored ? n_fft - bin : bin, n_fft), sum = {0, 0};
        const Complex *terms = partial + (mirrored ? rows - row : row);
        for (unsigned place = width; place--;) sum = multiply_add(sum, root, terms[place * kept]);
        float power = float(sum.re * sum.re + sum.im * sum.im) + recipe.epsilon;
        levels[bin] = recipe.power == 1 ? sqrtf(power) : power;
    }
    __syncthreads();

    float floor = __uint_as_float(frames[gridDim.x + blockIdx.x]);
    for (unsigned band = threadIdx.x; band < recipe.mels; band += blockDim.x) {
        const Band own = bands[band];
        const float *level = levels + own.first_bin, *weight = weights + own.first_weight;
        float energy = 0;
        for (unsigned i = 0; i < own.bins; i++) energy += level[i] * weight[i];
        float logarithm = logf(fminf(fmaxf(energy, recipe.floor), recipe.ceiling) + recipe.offset) * recipe.per_nat;
        float value = (fmaxf(logarithm, floor) + recipe.shift) * recipe.factor;
        mel[blockIdx.x * recipe.mels + band] = (value - own.mean) / own.scale;
    }
}
