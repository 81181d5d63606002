// From a mel to its envelope, Griffin-Lim, and the projected spectrum with which each stage begins.
// A signal stays in windowed frames, which the next kernel overlap-adds as it reads them.
#include "recipe.cuh"

// From the recipe's mel, which has only the frames to compute, to the linear one and its envelope.
FRAME_KERNEL envelope(const __grid_constant__ Frames frames, const float *log_mel) {
    const Recipe &recipe = frames.recipe;
    with_frame(frames, [&](auto &f) {
        f.for_each(recipe.mels, [&](int band) {
            MelBand own = recipe.bands[band];
            float linear = expf(log_mel[size_t(f.frame - frames.first) * recipe.mels + band] * own.scale + own.shift) - recipe.offset;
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

// Round 0 starts from the keys' phases and any pulses, and the others from `signal`. Each ends with the next one's projections.
FRAME_KERNEL griffin_lim(const __grid_constant__ Frames frames, int round, int projections, const unsigned *keys,
                         Signal signal, float2 *last, float *output) {
    with_frame(frames, [&](auto &f) {
        if (round == 0) {
            const float voicing = frames.pulses ? logistic((frames.pitches[f.frame].salience - VOICED) / VOICING_WIDTH) : 0;
            f.for_each(f.bins(), [&](int k) {
                float2 phase = first_phase(keys[f.item] + f.time, k);
                if (frames.pulses) phase = phase + (frames.pulses[f.first_bin + k] - phase) * (voicing * f.recipe.pulsed[k]);
                f.set(k, phase * f.envelope[k]);
            });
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
        const float presence = f.presence(frames);
        f.for_each_bin([&](int k) { f.at(k) = f.at(k) * (f.gain(k) * presence); });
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

// Writes [items, samples], from each item's sample `first` on.
extern "C" __global__ void overlap_add(Signal signal, unsigned items, unsigned first, unsigned samples, float *output) {
    wait_for_previous_kernel();
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, item = i / samples;
    if (item < items) output[i] = signal.at<float>(item, first + i - item * samples);
}

// Writes [items, signal.count, signal.size]: what each frame sees of the signal.
extern "C" __global__ void cut_frames(Signal signal, unsigned items, float *output) {
    wait_for_previous_kernel();
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, frame = i / signal.size;
    const unsigned item = frame / signal.count, time = frame % signal.count;
    if (item < items) output[i] = signal.seen_from<float>(item, time, time * signal.hop + i % signal.size);
}
