// Each stage's way between its relative spectrum and its network: the features that it reads, and the taps that it writes.
#include "recipe.cuh"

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

// Declares the kernel NAME, and pitched_NAME for the pitch source.
#define BOTH_SOURCES(NAME)                                                                      \
    template <class T> DEVICE void pitched_##NAME(const Stage<T> &stage) { NAME<true>(stage); } \
    BOTH_PRECISIONS(FRAME_KERNEL, NAME, Stage)                                                  \
    BOTH_PRECISIONS(FRAME_KERNEL, pitched_##NAME, Stage)

// One bin's features or taps. Only the pitch source has the last pair.
struct Pairs {
    float2 at[4];
};

template <bool PITCHED, class T> DEVICE Pairs load_pairs(const T *bin) {
    if constexpr (PITCHED) {
        const Float8 v = load_float8(bin);
        return {{{v.at[0], v.at[1]}, {v.at[2], v.at[3]}, {v.at[4], v.at[5]}, {v.at[6], v.at[7]}}};
    } else {
        return {{load_pair(bin), load_pair(bin + 2), load_pair(bin + 4)}};
    }
}

template <bool PITCHED, class T> DEVICE void store_pairs(T *bin, float2 a, float2 b, float2 c, float2 d) {
    if constexpr (PITCHED) store_float8(bin, {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}});
    else store_pair(bin, a), store_pair(bin + 2, b), store_pair(bin + 4, c);
}

template <bool PITCHED> DEVICE int column_of(const Recipe &recipe, int k) { return PITCHED ? PITCHED_PER_BIN * k : recipe.column[k]; }

// The last band may reach past the spectrum's end, where another recipe may have left its own numbers.
template <class Frame, class T> DEVICE void clear_last_band(const Frame &f, T *columns) {
    T *end = columns + size_t(f.frame) * f.recipe.columns + PITCHED_PER_BIN * f.bins();
    f.for_each(f.recipe.columns / PITCHED_PER_BIN - f.bins(), [&](int k) { store_float8(end + PITCHED_PER_BIN * k, {}); });
}

// A bin of the relative spectrum, the bin below it, and those of the frames around it, turned to this frame's phase.
template <bool PITCHED> struct Neighbours {
    float2 advance, own, below, earlier, later;
    // What the third tap multiplies: `later`, or with the pitch source the frame before `earlier`.
    float2 third, pulse;
    float envelope;
    size_t column;  // of its features or taps

    Neighbours() = default;

    template <class Frame, class T> DEVICE Neighbours(const Frame &f, const Stage<T> &stage, int k) {
        const float2 *at = stage.relative + f.first_bin + k;
        advance = f.recipe.advance[k], own = *at, below = k ? at[-1] : float2{}, envelope = f.envelope[k];
        earlier = (f.has_earlier ? at[-f.bins()] : float2{}) * advance;
        later = (f.has_later ? at[f.bins()] : float2{}) * conjugate(advance);
        third = PITCHED ? (f.time > 1 ? at[-2 * f.bins()] : float2{}) * (advance * advance) : later;
        pulse = PITCHED ? stage.frames.pulses[f.first_bin + k] : float2{};
        column = size_t(f.frame) * f.recipe.columns + column_of<PITCHED>(f.recipe, k);
    }
};

// Writes the features to `columns`.
template <bool PITCHED = false, class T> DEVICE void features(const Stage<T> &stage) {
    constexpr float LN_2 = 0.69314718056f;
    with_frame(stage.frames, [&](auto &f) {
        f.load_then_store([&](int k) { return Neighbours<PITCHED>(f, stage, k); }, [&](int, const Neighbours<PITCHED> &z) {
            const float2 root = to_root(z.own);
            const float level = log2_approximate(z.envelope) * (LN_2 / LEVEL_NATS) + f.recipe.unit_level;
            const float size = log2_approximate(dot(z.own, z.own) + READ_EPSILON) * (LN_2 / 2);
            store_pairs<PITCHED>(stage.columns + z.column, {level, size}, root * conjugate(to_root(z.earlier)),
                                 root * conjugate(to_root(z.below)), PITCHED ? to_root(z.pulse) * conjugate(root) : float2{});
        });
        if (PITCHED) clear_last_band(f, stage.columns);
    });
}
BOTH_SOURCES(features)

// Applies the taps, and writes the frames of the corrected spectrum to `output`.
template <bool PITCHED = false, class T> DEVICE void correct(const Stage<T> &stage) {
    with_frame(stage.frames, [&](auto &f) {
        f.for_each_bin([&](int k) {
            const Neighbours<PITCHED> z(f, stage, k);
            const Pairs taps = load_pairs<PITCHED>(stage.taps + z.column);
            float2 change = to_unit(z.own) * taps.at[0] + to_unit(z.earlier) * taps.at[1] + to_unit(z.third) * taps.at[2];
            if (PITCHED) change = change + z.pulse * (taps.at[3] + float2{PULSE_SHARE, 0});
            f.at(k) = (z.own + change) * z.envelope;
        });
        f.synthesize(f.recipe.synthesis, f.samples_in(stage.output));
    });
}
BOTH_SOURCES(correct)

// From the gradient of the stage's output in `signal`, writes `gradient`, and that of the taps to `columns`.
template <bool PITCHED = false, class T> DEVICE void correct_backward(const Stage<T> &stage) {
    with_frame(stage.frames, [&](auto &f) {
        f.analyse(stage.signal, f.recipe.synthesis);
        f.load_then_store([&](int k) { return Neighbours<PITCHED>(f, stage, k); }, [&](int k, const Neighbours<PITCHED> &z) {
            const float2 gradient = (stage.gradient + f.first_bin)[k] = f.synthesize_backward(k) * z.envelope;
            store_pairs<PITCHED>(stage.columns + z.column, gradient * conjugate(to_unit(z.own)), gradient * conjugate(to_unit(z.earlier)),
                                 gradient * conjugate(to_unit(z.third)), gradient * conjugate(z.pulse));
        });
        if (PITCHED) clear_last_band(f, stage.columns);
    });
}
BOTH_SOURCES(correct_backward)

// The gradient of one bin of the relative spectrum, through `correct` and through `features`.
template <bool PITCHED, class T, class Frame>
DEVICE float2 relative_gradient(const Stage<T> &stage, const Frame &f, const Neighbours<PITCHED> &z, int k) {
    const int columns = f.recipe.columns, bins = f.bins();
    const T *taps = stage.taps + z.column, *seen = stage.columns + z.column;
    const float2 *gradient = stage.gradient + f.first_bin + k, *relative = stage.relative + f.first_bin + k;
    const float2 none = {};
    const bool has_above = k + 1 < bins;

    // Through a tap of the frame so many `steps` later.
    auto through = [&](int tap, int steps, bool exists) {
        return (exists ? gradient[steps * bins] : none) * conjugate(exists ? load_pair(taps + steps * columns + 2 * tap) : none);
    };
    float2 of_unit = through(0, 0, true) + through(1, 1, f.has_later) * conjugate(z.advance);
    if (PITCHED) of_unit = of_unit + through(2, 2, f.time + 2 < stage.frames.per_item) * conjugate(z.advance * z.advance);
    else of_unit = of_unit + through(2, -1, f.has_earlier) * z.advance;

    const Pairs own = load_pairs<PITCHED>(seen);
    float2 above = load_pair(seen + (column_of<PITCHED>(f.recipe, k + has_above) - column_of<PITCHED>(f.recipe, k)) + 4);
    float2 later = f.has_later ? load_pair(seen + columns + 2) : none;
    float2 of_root = own.at[1] * to_root(z.earlier) + conjugate(later) * to_root(z.later) + own.at[2] * to_root(z.below) +
                     conjugate(above) * to_root(has_above ? relative[1] : none);
    if (PITCHED) of_root = of_root + conjugate(own.at[3]) * to_root(z.pulse);

    float power = dot(z.own, z.own), to_unit = rsqrt_approximate(power + WRITE_EPSILON);
    float per_size = rsqrt_approximate(power + READ_EPSILON), to_root = sqrt_approximate(per_size);
    float radial = (own.at[0].y - 0.5f * to_root * dot(z.own, of_root)) * per_size * per_size -
                   to_unit * to_unit * to_unit * dot(z.own, of_unit);
    return *gradient + of_unit * to_unit + of_root * to_root + z.own * radial;
}

// From `gradient` and the features' gradient in `columns`, writes the frames of the input signal's gradient to `output`.
template <bool PITCHED = false, class T> DEVICE void relative_spectrum_backward(const Stage<T> &stage) {
    const Recipe &recipe = stage.frames.recipe;
    with_frame(stage.frames, [&](auto &f) {
        float *of_bands = f.ratios + recipe.mels;
        f.for_each(recipe.mels, [&](int band) { f.ratios[band] = stage.ratios[size_t(f.frame) * recipe.mels + band]; });
        __syncthreads();
        f.for_each_bin([&](int k) {
            const Neighbours<PITCHED> z(f, stage, k);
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
BOTH_SOURCES(relative_spectrum_backward)
