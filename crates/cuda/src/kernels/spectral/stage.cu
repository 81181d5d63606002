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

// Without a source, with the pitch source, and with its `neighbours`.
enum Form { PLAIN, PITCHED, NEIGHBOURS };

// Declares the kernels NAME, pitched_NAME and neighbours_NAME.
#define EACH_FORM(NAME)                                                                                  \
    template <class T> DEVICE void pitched_##NAME(const Stage<T> &stage) { NAME<PITCHED>(stage); }       \
    template <class T> DEVICE void neighbours_##NAME(const Stage<T> &stage) { NAME<NEIGHBOURS>(stage); } \
    BOTH_PRECISIONS(FRAME_KERNEL, NAME, Stage)                                                           \
    BOTH_PRECISIONS(FRAME_KERNEL, pitched_##NAME, Stage)                                                 \
    BOTH_PRECISIONS(FRAME_KERNEL, neighbours_##NAME, Stage)

// One bin's features or taps: three pairs, four with the pitch source, and five with `neighbours`.
struct Pairs {
    float2 at[5];
};

// Where a bin's pairs lie among its frame's columns. A band has all its bins' fifth pairs last, so that the first four
// stay aligned.
template <Form FORM> struct Columns {
    int first, fifth;

    DEVICE Columns(const Recipe &recipe, int k) {
        // The bins of its band, as `Octave::covering` has them.
        const int bins = k < 64 ? 4 : k < 128 ? 8 : k < 256 ? 16 : k < 512 ? 32 : 64, place = k & bins - 1;
        first = FORM == PLAIN ? recipe.column[k] : FORM == PITCHED ? PITCHED_PER_BIN * k : NEIGHBOURS_PER_BIN * k - 2 * place;
        fifth = first + 8 * (bins - place) + 2 * place;
    }

    template <class T> DEVICE Pairs load(const T *frame) const {
        const T *bin = frame + first;
        if constexpr (FORM == PLAIN) return {{load_pair(bin), load_pair(bin + 2), load_pair(bin + 4)}};
        const Float8 v = load_float8(bin);
        return {{{v.at[0], v.at[1]}, {v.at[2], v.at[3]}, {v.at[4], v.at[5]}, {v.at[6], v.at[7]}, FORM == NEIGHBOURS ? load_pair(frame + fifth) : float2{}}};
    }

    template <class T> DEVICE void store(T *frame, const Pairs &pairs) const {
        T *bin = frame + first;
        const float2 *p = pairs.at;
        if (FORM == PLAIN) store_pair(bin, p[0]), store_pair(bin + 2, p[1]), store_pair(bin + 4, p[2]);
        else store_float8(bin, {{p[0].x, p[0].y, p[1].x, p[1].y, p[2].x, p[2].y, p[3].x, p[3].y}});
        if (FORM == NEIGHBOURS) store_pair(frame + fifth, p[4]);
    }
};

template <class Frame, class T> DEVICE T *of_frame(const Frame &f, T *columns) { return columns + size_t(f.frame) * f.recipe.columns; }

// The last band may reach past the spectrum's end, where another recipe may have left its own numbers.
template <Form FORM, class Frame, class T> DEVICE void clear_last_band(const Frame &f, T *columns) {
    if (FORM == PLAIN) return;
    const int beyond = f.recipe.columns / (FORM == PITCHED ? PITCHED_PER_BIN : NEIGHBOURS_PER_BIN) - f.bins();
    f.for_each(beyond, [&](int k) { Columns<FORM>(f.recipe, f.bins() + k).store(of_frame(f, columns), {}); });
}

// The tanh of the rise of the logarithm.
DEVICE float slope(float before, float after) {
    return (after * after - before * before) * reciprocal_approximate(after * after + before * before);
}

// A bin of the relative spectrum, the bins beside it, and those of the frames around it, turned to this frame's phase.
template <Form FORM> struct Surroundings {
    float2 advance, own, below, above, earlier, older, later, pulse;
    float envelope;
    float2 slopes;  // of the envelope, in time and in frequency

    Surroundings() = default;

    template <class Frame, class T> DEVICE Surroundings(const Frame &f, const Stage<T> &stage, int k) {
        const float2 *at = stage.relative + f.first_bin + k;
        const float *level = f.envelope + k;
        const bool has_above = k + 1 < f.bins();
        advance = f.recipe.advance[k], own = *at, below = k ? at[-1] : float2{}, above = has_above ? at[1] : float2{}, envelope = *level;
        earlier = (f.has_earlier ? at[-f.bins()] : float2{}) * advance;
        older = (f.time > 1 ? at[-2 * f.bins()] : float2{}) * (advance * advance);
        later = (f.has_later ? at[f.bins()] : float2{}) * conjugate(advance);
        pulse = FORM == PLAIN ? float2{} : stage.frames.pulses[f.first_bin + k];
        slopes = {slope(level[f.has_earlier ? -f.bins() : 0], level[f.has_later ? f.bins() : 0]), slope(level[k ? -1 : 0], level[has_above])};
    }

    // What the taps multiply.
    DEVICE Pairs tapped() const {
        if (FORM == NEIGHBOURS) return {{to_unit(own), to_unit(earlier), pulse, to_unit(below), to_unit(above)}};
        return {{to_unit(own), to_unit(earlier), to_unit(FORM == PLAIN ? later : older), pulse}};
    }
};

// Writes the features to `columns`.
template <Form FORM = PLAIN, class T> DEVICE void features(const Stage<T> &stage) {
    constexpr float LN_2 = 0.69314718056f;
    with_frame(stage.frames, [&](auto &f) {
        f.load_then_store([&](int k) { return Surroundings<FORM>(f, stage, k); }, [&](int k, const Surroundings<FORM> &z) {
            const float2 root = to_root(z.own);
            const float level = log2_approximate(z.envelope) * (LN_2 / LEVEL_NATS) + f.recipe.unit_level;
            const float size = log2_approximate(dot(z.own, z.own) + READ_EPSILON) * (LN_2 / 2);
            Columns<FORM>(f.recipe, k).store(of_frame(f, stage.columns), {{{level, size}, root * conjugate(to_root(z.earlier)),
                                             root * conjugate(to_root(z.below)), to_root(z.pulse) * conjugate(root), z.slopes}});
        });
        clear_last_band<FORM>(f, stage.columns);
    });
}
EACH_FORM(features)

// Applies the taps, and writes the frames of the corrected spectrum to `output`.
template <Form FORM = PLAIN, class T> DEVICE void correct(const Stage<T> &stage) {
    with_frame(stage.frames, [&](auto &f) {
        const float presence = FORM == PLAIN ? 1 : f.presence(stage.frames);
        f.for_each_bin([&](int k) {
            const Surroundings<FORM> z(f, stage, k);
            const Pairs taps = Columns<FORM>(f.recipe, k).load(of_frame(f, stage.taps)), tapped = z.tapped();
            float2 change = tapped.at[0] * taps.at[0] + tapped.at[1] * taps.at[1] + tapped.at[2] * taps.at[2];
            if (FORM != PLAIN) change = change + tapped.at[3] * taps.at[3] + z.pulse * PULSE_SHARE;
            if (FORM == NEIGHBOURS) change = change + tapped.at[4] * taps.at[4];
            f.at(k) = (z.own + change) * (z.envelope * presence);
        });
        f.synthesize(f.recipe.synthesis, f.samples_in(stage.output));
    });
}
EACH_FORM(correct)

// From the gradient of the stage's output in `signal`, writes `gradient`, and that of the taps to `columns`.
template <Form FORM = PLAIN, class T> DEVICE void correct_backward(const Stage<T> &stage) {
    with_frame(stage.frames, [&](auto &f) {
        f.analyse(stage.signal, f.recipe.synthesis);
        f.load_then_store([&](int k) { return Surroundings<FORM>(f, stage, k); }, [&](int k, const Surroundings<FORM> &z) {
            const float2 gradient = (stage.gradient + f.first_bin)[k] = f.synthesize_backward(k) * z.envelope;
            Pairs of_taps = z.tapped();
#pragma unroll
            for (float2 &pair : of_taps.at) pair = gradient * conjugate(pair);
            Columns<FORM>(f.recipe, k).store(of_frame(f, stage.columns), of_taps);
        });
        clear_last_band<FORM>(f, stage.columns);
    });
}
EACH_FORM(correct_backward)

// The gradient of one bin of the relative spectrum, through `correct` and through `features`.
template <Form FORM, class T, class Frame>
DEVICE float2 relative_gradient(const Stage<T> &stage, const Frame &f, const Surroundings<FORM> &z, int k) {
    const int columns = f.recipe.columns, bins = f.bins();
    const bool has_above = k + 1 < bins;
    const Columns<FORM> here(f.recipe, k), over(f.recipe, k + has_above), under(f.recipe, max(k - 1, 0));
    const T *taps = of_frame(f, stage.taps), *seen = of_frame(f, stage.columns);
    const float2 *gradient = stage.gradient + f.first_bin + k;
    const float2 none = {};

    // Through the `tap` of the bin that lies so much `further` on.
    auto through = [&](const T *tap, int further, bool exists) {
        return (exists ? gradient[further] : none) * conjugate(exists ? load_pair(tap) : none);
    };
    const T *own_taps = taps + here.first;
    float2 of_unit = through(own_taps, 0, true) + through(own_taps + columns + 2, bins, f.has_later) * conjugate(z.advance);
    if (FORM == PLAIN) of_unit = of_unit + through(own_taps - columns + 4, -bins, f.has_earlier) * z.advance;
    if (FORM == PITCHED)
        of_unit = of_unit + through(own_taps + 2 * columns + 4, 2 * bins, f.time + 2 < stage.frames.per_item) * conjugate(z.advance * z.advance);
    if (FORM == NEIGHBOURS) of_unit = of_unit + through(taps + over.first + 6, 1, has_above) + through(taps + under.fifth, -1, k > 0);

    const Pairs own = here.load(seen);
    float2 above = load_pair(seen + over.first + 4);
    float2 later = f.has_later ? load_pair(seen + here.first + columns + 2) : none;
    float2 of_root = own.at[1] * to_root(z.earlier) + conjugate(later) * to_root(z.later) + own.at[2] * to_root(z.below) +
                     conjugate(above) * to_root(z.above);
    if (FORM != PLAIN) of_root = of_root + conjugate(own.at[3]) * to_root(z.pulse);

    float power = dot(z.own, z.own), to_unit = rsqrt_approximate(power + WRITE_EPSILON);
    float per_size = rsqrt_approximate(power + READ_EPSILON), to_root = sqrt_approximate(per_size);
    float radial = (own.at[0].y - 0.5f * to_root * dot(z.own, of_root)) * per_size * per_size -
                   to_unit * to_unit * to_unit * dot(z.own, of_unit);
    return *gradient + of_unit * to_unit + of_root * to_root + z.own * radial;
}

// From `gradient` and the features' gradient in `columns`, writes the frames of the input signal's gradient to `output`.
template <Form FORM = PLAIN, class T> DEVICE void relative_spectrum_backward(const Stage<T> &stage) {
    const Recipe &recipe = stage.frames.recipe;
    with_frame(stage.frames, [&](auto &f) {
        float *of_bands = f.ratios + recipe.mels;
        f.for_each(recipe.mels, [&](int band) { f.ratios[band] = stage.ratios[size_t(f.frame) * recipe.mels + band]; });
        __syncthreads();
        f.for_each_bin([&](int k) {
            const Surroundings<FORM> z(f, stage, k);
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
EACH_FORM(relative_spectrum_backward)
