// All that the spectral model does to spectra: Griffin-Lim, and each stage's way into and out of its network.
// A signal stays in windowed frames, which the next kernel overlap-adds as it reads them.
#include "recipe.cuh"

// From the recipe's mel to the linear one and its envelope.
FRAME_KERNEL envelope(const __grid_constant__ Frames frames, const float *log_mel) {
    const Recipe &recipe = frames.recipe;
    with_frame(frames, [&](auto &f) {
        f.for_each(recipe.mels, [&](int band) {
            MelBand own = recipe.bands[band];
            float linear = expf(log_mel[size_t(f.frame) * recipe.mels + band] * own.scale + own.shift) - recipe.offset;
            f.mel[band] = linear = fminf(fmaxf(linear, recipe.least), recipe.most);
            f.ratios[band] = linear * own.inverse_sum;
        });
        __syncthreads();
#pragma unroll 1
        for (int round = 0; round <= ENVELOPE_ROUNDS; round++) {
            if (round) f.find_ratios();
            f.for_each_bin([&](int k) {
                float magnitude = f.at(k).x = (round ? f.at(k).x : 1) * f.gain(k);
                f.levels[k] = recipe.squared ? magnitude * magnitude : magnitude;
                if (round == ENVELOPE_ROUNDS) f.envelope[k] = magnitude + ENVELOPE_FLOOR;
            });
        }
    });
}

// As `first_phase` in the model's `transform.rs`.
DEVICE float2 first_phase(unsigned key, unsigned bin) {
    unsigned x = key * PHASE_STRIDE + bin;
    for (int i = 0; i < 2; i++) x = (x ^ x >> 16) * PHASE_MULTIPLIER;
    float2 unit;
    sincosf((x ^ x >> 16) % PHASE_STEPS * (6.283185307179586f / PHASE_STEPS), &unit.y, &unit.x);
    return unit;
}

// Round 0 starts from the keys' phases, and the others from `signal`. Each ends with the next one's projections.
FRAME_KERNEL griffin_lim(const __grid_constant__ Frames frames, int round, int projections, const unsigned *keys,
                         Signal signal, float2 *last, float *output) {
    with_frame(frames, [&](auto &f) {
        if (round == 0) {
            f.for_each(f.bins(), [&](int k) { f.set(k, first_phase(keys[f.item] + f.time, k) * f.envelope[k]); });
        } else {
            f.analyse(signal, f.recipe.window);
            float2 *own = last + f.first_bin;
            f.load_then_store([&](int k) { return round > 1 ? own[k] : float2{}; }, [&](int k, float2 before) {
                const float2 consistent = own[k] = f.bin(k);
                f.set(k, consistent + (consistent - before) * MOMENTUM);
            });
        }
        if (projections > 1) {
            f.find_ratios();
            f.for_each_bin([&](int k) { f.set(k, f.at(k) * f.gain(k)); });
        }
        f.find_ratios();
        f.for_each_bin([&](int k) { f.at(k) = f.at(k) * f.gain(k); });
        f.synthesize(f.recipe.synthesis, f.samples_in(output));
    });
}

// The projected spectrum of `signal` over the envelope. The backward pass undoes the projection by its `ratios`.
FRAME_KERNEL relative_spectrum(const __grid_constant__ Frames frames, Signal signal, float2 *relative, float *ratios) {
    with_frame(frames, [&](auto &f) {
        f.analyse(signal, f.recipe.window);
        f.for_each_bin([&](int k) {
            f.set(k, f.bin(k));
            f.at(k) = f.at(k) * reciprocal_approximate(f.envelope[k]);
        });
        f.find_ratios();
        f.for_each_bin([&](int k) { f.at(k) = f.at(k) * f.gain(k); });
        f.for_each_bin([&](int k) { (relative + f.first_bin)[k] = f.at(k); });
        f.for_each(f.recipe.mels, [&](int band) { ratios[size_t(f.frame) * f.recipe.mels + band] = f.ratios[band]; });
    });
}

// One stage's buffers. Each kernel says which it writes, and uses only those that it needs.
template <class T> struct Stage {
    Frames frames;
    const float2 *relative;
    const float *ratios;
    const T *taps;
    T *columns;        // the features, their gradient, or the gradient of the taps
    float2 *gradient;  // of the corrected relative spectrum
    Signal signal;
    float *output;  // frames
};

DEVICE float2 to_root(float2 z) { return z * sqrt_approximate(rsqrt_approximate(dot(z, z) + READ_EPSILON)); }
DEVICE float2 to_unit(float2 z) { return z * rsqrt_approximate(dot(z, z) + WRITE_EPSILON); }

// A bin of the relative spectrum, the bin below it, and those of the frames around it, turned to this frame's phase.
struct Neighbours {
    float2 advance, own, below, earlier, later;
    float envelope;
    size_t column;  // of its features or taps

    Neighbours() = default;

    template <class Frame> DEVICE Neighbours(const Frame &f, const float2 *relative, int k) {
        const float2 *at = relative + f.first_bin + k;
        advance = f.recipe.advance[k], own = *at, below = k ? at[-1] : float2{}, envelope = f.envelope[k];
        earlier = (f.has_earlier ? at[-f.bins()] : float2{}) * advance;
        later = (f.has_later ? at[f.bins()] : float2{}) * conjugate(advance);
        column = size_t(f.frame) * f.recipe.columns + f.recipe.column[k];
    }
};

// Writes the features to `columns`.
template <class T> DEVICE void features(const Stage<T> &stage) {
    constexpr float LN_2 = 0.69314718056f;
    with_frame(stage.frames, [&](auto &f) {
        f.load_then_store([&](int k) { return Neighbours(f, stage.relative, k); }, [&](int, const Neighbours &z) {
            const float2 root = to_root(z.own);
            const float power = dot(z.own, z.own) + READ_EPSILON;
            T *seen = stage.columns + z.column;
            store_pair(seen, log2_approximate(z.envelope) * (LN_2 / LEVEL_NATS) + 1, log2_approximate(power) * (LN_2 / 2));
            store_pair(seen + 2, root * conjugate(to_root(z.earlier)));
            store_pair(seen + 4, root * conjugate(to_root(z.below)));
        });
    });
}
BOTH_PRECISIONS(FRAME_KERNEL, features, Stage)

// Applies the taps, and writes the frames of the corrected spectrum to `output`.
template <class T> DEVICE void correct(const Stage<T> &stage) {
    with_frame(stage.frames, [&](auto &f) {
        f.for_each_bin([&](int k) {
            const Neighbours z(f, stage.relative, k);
            const T *taps = stage.taps + z.column;
            float2 change = to_unit(z.own) * load_pair(taps) + to_unit(z.earlier) * load_pair(taps + 2) +
                            to_unit(z.later) * load_pair(taps + 4);
            f.at(k) = (z.own + change) * z.envelope;
        });
        f.synthesize(f.recipe.synthesis, f.samples_in(stage.output));
    });
}
BOTH_PRECISIONS(FRAME_KERNEL, correct, Stage)

// From the gradient of the stage's output in `signal`, writes `gradient`, and that of the taps to `columns`.
template <class T> DEVICE void correct_backward(const Stage<T> &stage) {
    with_frame(stage.frames, [&](auto &f) {
        f.analyse(stage.signal, f.recipe.synthesis);
        f.load_then_store([&](int k) { return Neighbours(f, stage.relative, k); }, [&](int k, const Neighbours &z) {
            const float2 gradient = (stage.gradient + f.first_bin)[k] = f.synthesize_backward(k) * z.envelope;
            T *taps = stage.columns + z.column;
            store_pair(taps, gradient * conjugate(to_unit(z.own)));
            store_pair(taps + 2, gradient * conjugate(to_unit(z.earlier)));
            store_pair(taps + 4, gradient * conjugate(to_unit(z.later)));
        });
    });
}
BOTH_PRECISIONS(FRAME_KERNEL, correct_backward, Stage)

// The gradient of one bin of the relative spectrum, through `correct` and through `features`.
template <class T, class Frame> DEVICE float2 relative_gradient(const Stage<T> &stage, const Frame &f, const Neighbours &z, int k) {
    const int columns = f.recipe.columns, bins = f.bins();
    const T *taps = stage.taps + z.column, *seen = stage.columns + z.column;
    const float2 *gradient = stage.gradient + f.first_bin + k, *relative = stage.relative + f.first_bin + k;
    const float2 none = {};
    const bool has_above = k + 1 < bins;

    float2 from_later = (f.has_later ? gradient[bins] : none) * conjugate(f.has_later ? load_pair(taps + columns + 2) : none);
    float2 from_earlier = (f.has_earlier ? gradient[-bins] : none) * conjugate(f.has_earlier ? load_pair(taps - columns + 4) : none);
    float2 of_unit = *gradient * conjugate(load_pair(taps)) + from_later * conjugate(z.advance) + from_earlier * z.advance;

    float2 above = load_pair(seen + (f.recipe.column[k + has_above] - f.recipe.column[k]) + 4);
    float2 later = f.has_later ? load_pair(seen + columns + 2) : none;
    float2 of_root = load_pair(seen + 2) * to_root(z.earlier) + conjugate(later) * to_root(z.later) +
                     load_pair(seen + 4) * to_root(z.below) + conjugate(above) * to_root(has_above ? relative[1] : none);

    float power = dot(z.own, z.own), to_unit = rsqrt_approximate(power + WRITE_EPSILON);
    float per_size = rsqrt_approximate(power + READ_EPSILON), to_root = sqrt_approximate(per_size);
    float radial = (load_pair(seen).y - 0.5f * to_root * dot(z.own, of_root)) * per_size * per_size -
                   to_unit * to_unit * to_unit * dot(z.own, of_unit);
    return *gradient + of_unit * to_unit + of_root * to_root + z.own * radial;
}

// From `gradient` and the features' gradient in `columns`, writes the frames of the input signal's gradient to `output`.
template <class T> DEVICE void relative_spectrum_backward(const Stage<T> &stage) {
    const Recipe &recipe = stage.frames.recipe;
    with_frame(stage.frames, [&](auto &f) {
        float *of_bands = f.ratios + recipe.mels;
        f.for_each(recipe.mels, [&](int band) { f.ratios[band] = stage.ratios[size_t(f.frame) * recipe.mels + band]; });
        __syncthreads();
        f.for_each_bin([&](int k) {
            const Neighbours z(f, stage.relative, k);
            float2 gradient = relative_gradient(stage, f, z, k);
            float gain = f.gain(k), per_gain = reciprocal_approximate(gain), of_gain = dot(gradient, z.own) * per_gain;
            f.levels[k] = recipe.squared ? 0.5f * of_gain * per_gain : of_gain;
            f.at(k) = gradient * (gain * reciprocal_approximate(z.envelope));
            f.own(f.work, k) = z.own * (z.envelope * per_gain);  // the spectrum before its projection
        });
        f.sum_bands(recipe.spread_by_band, recipe.spread_segments, [&](int band, float wanted, float of_ratio) {
            of_bands[band] = -of_ratio * f.ratios[band] * (f.ratios[band] * reciprocal_approximate(wanted));
        });
        f.for_each_bin([&](int k) {
            float2 z = f.own(f.work, k);
            float of_level = BinRow(recipe.basis[k]).times(of_bands);
            f.at(k) = f.at(k) + z * (of_level * (recipe.squared ? 2 : rsqrt_approximate(dot(z, z) + MODULUS_EPSILON)));
        });
        f.transform_backward(recipe.window, f.samples_in(stage.output));
    });
}
BOTH_PRECISIONS(FRAME_KERNEL, relative_spectrum_backward, Stage)

// Writes [items, samples].
extern "C" __global__ void overlap_add(Signal signal, unsigned items, unsigned samples, float *output) {
    wait_for_previous_kernel();
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, item = i / samples;
    if (item < items) output[i] = signal.at<float>(item, i - item * samples);
}
