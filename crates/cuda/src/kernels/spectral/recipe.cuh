// A recipe's tables, and the projection of one frame's spectrum toward its mel.
#pragma once
#include "fft.cuh"

// Each mel band's weights over the bins, cut into equal segments so that all lanes have a share of the wide bands.
constexpr int SEGMENT_QUADS = 3;
struct BandMatrix {
    const int *first_quads;     // of each segment's bins
    const float4 *weights;      // [quad within the segment][segment]
    const int *first_segments;  // of each band, and then their count
};

// A bin as a weighted sum of two mel bands.
struct __align__(16) BinRow {
    int low, high;
    float low_weight, high_weight;

    DEVICE float times(const float *values) const { return values[low] * low_weight + values[high] * high_weight; }
};

struct __align__(16) MelBand {
    float scale, shift, inverse_sum, unused;
};

struct Recipe {
    FftPlan fft;
    // Each matrix is there by bands and by bins.
    BandMatrix basis_by_band, spread_by_band;
    const BinRow *basis, *spread;
    const MelBand *bands;
    const float2 *advance;
    // Where each bin's numbers lie among a frame's `columns` of features or taps.
    const int *column;
    // With the pitch source, each bin's share of pulses in the start of a voiced frame.
    const float *pulsed;
    // For this launch's analysis and synthesis.
    const float *window, *synthesis;
    int columns, mels, hop, squared, basis_segments, spread_segments;
    float gain_epsilon, offset, least, most;
    float unit_level;  // the feature of an envelope of 1
};

// What the pitch source knows of a frame.
struct __align__(16) Pitch {
    float hertz, salience;
    float peak;     // of the envelope
    unsigned turn;  // at the frame's centre, in TURN_STEPS parts
};

// As `first_phase` in the model's `transform.rs`.
DEVICE float2 first_phase(unsigned key, unsigned bin) {
    unsigned x = key * PHASE_STRIDE + bin;
    for (int i = 0; i < 2; i++) x = (x ^ x >> 16) * PHASE_MULTIPLIER;
    float2 unit;
    sincosf((x ^ x >> 16) % PHASE_STEPS * (6.283185307179586f / PHASE_STEPS), &unit.y, &unit.x);
    return unit;
}

DEVICE float logistic(float x) { return 1 / (1 + expf(-x)); }

// What every kernel over the recipe's frames is given.
struct Frames {
    Recipe recipe;
    float *mel;       // [count, mels], linear
    float *envelope;  // [count, bins]
    // Null without the pitch source.
    Pitch *pitches;
    float2 *pulses;  // [count, bins]
    // Null, or how many of its frames each item really has. The others stay silent, so that they change no earlier one.
    const int *lengths;
    // A launch computes the frames from `first` up to `count`. In a stream, those before are there already.
    int per_item, first, count;
};

template <int SIZE> struct StftFrame : Fft<SIZE> {
    using Fft<SIZE>::bins, Fft<SIZE>::frame, Fft<SIZE>::for_each;
    const Recipe &recipe;
    int item, time;
    bool has_earlier, has_later;
    size_t first_bin;
    float *mel, *envelope;
    // In shared memory: a value for each bin, each band's wanted mel over the present one, and a sum for each segment.
    float *levels, *ratios, *segments;

    DEVICE StftFrame(const Frames &frames) : Fft<SIZE>(frames.recipe.fft), recipe(frames.recipe) {
        frame += frames.first;
        item = unsigned(frame) / frames.per_item, time = frame - item * frames.per_item;
        has_earlier = time > 0, has_later = time + 1 < frames.per_item;
        first_bin = size_t(frame) * bins();
        mel = frames.mel + size_t(frame) * recipe.mels, envelope = frames.envelope + first_bin;
        levels = this->spare, ratios = levels + bins(), segments = ratios + 2 * recipe.mels;
    }

    DEVICE void analyse(const Signal &signal, const float *window) {
        if (SIZE && signal.size == SIZE && signal.hop == SIZE / 4 && signal.count > 1) {
            // The usual overlap: a quad in quarter q of the frame also lies in 3 - q earlier frames and q later ones.
            const float *own = signal.frames + 2 * first_bin;
            const int first = max(time - signal.before, 0), seen = min(time + signal.after + 1, signal.count) - first;
            this->load_quads(window, [&](int i) {
                const int latest = 4u * i / this->size();
                float4 sum = {};
#pragma unroll
                for (int back = 0; back < 4; back++) {
                    float4 term = {};
                    if (unsigned(time - first + latest - back) < seen)
                        term = *reinterpret_cast<const float4 *>(own + i + latest * (3 * SIZE / 4) - back * (3 * SIZE / 4));
                    sum = back ? float4{sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w} : term;
                }
                return sum;
            });
        } else if ((recipe.hop | signal.size) & 3) {
            this->load_each(window, [&](int i) { return signal.seen_from<float>(item, time, time * recipe.hop + i); });
        } else {
            this->load_quads(window, [&](int i) { return signal.seen_from<float4>(item, time, time * recipe.hop + i); });
        }
        this->transform();
    }

    // 0 past the item's length, and else 1.
    DEVICE float presence(const Frames &frames) const { return !frames.lengths || time < frames.lengths[item]; }

    DEVICE float *samples_in(float *frames) const { return frames + 2 * first_bin; }
    DEVICE float2 &at(int k) const { return this->own(this->spectrum, k); }

    // Sets a bin of `spectrum`, and its level.
    DEVICE void set(int k, float2 value) const {
        float power = dot(value, value) + MODULUS_EPSILON;
        at(k) = value, levels[k] = recipe.squared ? power : sqrt_approximate(power);
    }

    // Calls `take(band, wanted mel, sum)` with each band's weighted sum of `levels`, between two barriers.
    template <class Take> DEVICE void sum_bands(const BandMatrix &matrix, int count, Take take) const {
        __syncthreads();
        for_each(count, [&](int segment) {
            const float4 *values = reinterpret_cast<const float4 *>(levels) + matrix.first_quads[segment];
            float sum = 0;
#pragma unroll
            for (int quad = 0; quad < SEGMENT_QUADS; quad++) {
                const float4 a = values[quad], b = matrix.weights[quad * count + segment];
                sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
            }
            segments[segment] = sum;
        });
        __syncthreads();
        for_each(recipe.mels, [&](int band) {
            const float wanted = mel[band];
            float sum = 0;
#pragma unroll 1
            for (int segment = matrix.first_segments[band], end = matrix.first_segments[band + 1]; segment < end; segment++)
                sum += segments[segment];
            take(band, wanted, sum);
        });
        __syncthreads();
    }

    DEVICE void find_ratios() const {
        sum_bands(recipe.basis_by_band, recipe.basis_segments, [&](int band, float wanted, float sum) {
            ratios[band] = wanted * reciprocal_approximate(sum + recipe.gain_epsilon);
        });
    }

    DEVICE float gain(int k) const {
        float spread = BinRow(recipe.spread[k]).times(ratios);
        return recipe.squared ? sqrt_approximate(spread) : spread;
    }
};

// Calls `body(frame)` in the threads that have one. The usual sizes are compiled as constants, which halves their instructions.
template <class Body> DEVICE void with_frame(const Frames &frames, Body body) {
    auto run = [&](auto frame) {
        wait_for_previous_kernel();
        if (frame.frame < frames.count) body(frame);
    };
    if (frames.recipe.fft.size == 1024 && frames.recipe.fft.lane_bits == 7) run(StftFrame<1024>(frames));
    else if (frames.recipe.fft.size == 2048) run(StftFrame<2048>(frames));
    else run(StftFrame<0>(frames));
}
