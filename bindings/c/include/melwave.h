/* melwave: mel spectrograms to speech, on the calling thread. Link with -lmelwave_c.
 *
 * A mel is an array of frames, one after another, each of `mels` floats. Each frame gives `hop` samples.
 *
 * A function that can fail returns a melwave_status. On failure it leaves its result empty, and melwave_error_message
 * says why. No function unwinds or aborts into the caller, and a null or misaligned pointer is an error like any other.
 * Threads may share a vocoder, and a stream, which takes one call at a time.
 */
#ifndef MELWAVE_H
#define MELWAVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum melwave_status {
  MELWAVE_OK = 0,
  /* A pointer or a count is wrong, the model or the recipe does not exist, or the two do not fit together. */
  MELWAVE_USAGE = 1,
  /* The mel, the pitch or the samples have the wrong length, values that are not finite, or another recipe's scale. */
  MELWAVE_INPUT = 2,
  /* The system refused the memory that the call may need. */
  MELWAVE_OUT_OF_MEMORY = 3,
  /* The model's file is damaged or cannot be read, or melwave itself is at fault. */
  MELWAVE_FAILED = 4
} melwave_status;

/* Why this thread's last failed call failed, and what to do about it, which may be "". Both are UTF-8, never null, and
 * valid until the thread's next failure. */
const char *melwave_error_message(void);
const char *melwave_error_help(void);

/* Floats that melwave has allocated. `values` is null if there are none. */
typedef struct melwave_floats {
  float *values;
  size_t count;
} melwave_floats;

/* Leaves them empty, so a second call does nothing. */
void melwave_floats_free(melwave_floats *floats);

/* Zeros are the defaults, and so is a null pointer in place of the whole. */
typedef struct melwave_options {
  /* How the mels were made: a name such as "hifigan", or the keys of [mel] as a JSON object. The default is the
   * model's own. A built-in voice has none, since a mel's values cannot show its rate or its bands' edges. */
  const char *recipe;
  /* The same seed repeats the same samples. */
  uint64_t seed;
  /* Speak a mel even if its values show that it is on another scale. */
  bool trust_mels;
} melwave_options;

typedef struct melwave_vocoder melwave_vocoder;

/* `model` is the path of a spectral model's file or of its run folder, in UTF-8. Where there is no such file it may name
 * a built-in voice: "universal" or "universal-small". */
melwave_status melwave_open(const char *model, const melwave_options *options, melwave_vocoder **vocoder);

/* From the contents of a model's file, which are not needed afterwards. */
melwave_status melwave_open_bytes(const void *bytes, size_t size, const melwave_options *options,
                                  melwave_vocoder **vocoder);

/* Its streams stay usable. Null does nothing. */
void melwave_close(melwave_vocoder *vocoder);

/* Samples a second, samples a frame, and floats a frame. 0 for a null vocoder. */
uint32_t melwave_rate(const melwave_vocoder *vocoder);
size_t melwave_hop(const melwave_vocoder *vocoder);
size_t melwave_mels(const melwave_vocoder *vocoder);

/* The mel of `count` mono samples at the vocoder's rate. */
melwave_status melwave_mel(const melwave_vocoder *vocoder, const float *samples, size_t count, melwave_floats *mel);

/* The samples of a whole clip, which may pass ±1. `mel` has `count` floats. `f0` is null, or hertz for each frame, with
 * 0 where the model is to find the pitch. */
melwave_status melwave_speak(const melwave_vocoder *vocoder, const float *mel, size_t count, const float *f0,
                             melwave_floats *samples);

/* One utterance, spoken in pieces of any size and in constant memory. Any number may be under way at once. */
typedef struct melwave_stream melwave_stream;

melwave_status melwave_stream_open(const melwave_vocoder *vocoder, melwave_stream **stream);

/* Takes the next frames, as melwave_speak does, and gives the samples that are ready. Refused frames change nothing. */
melwave_status melwave_stream_push(melwave_stream *stream, const float *mel, size_t count, const float *f0,
                                   melwave_floats *samples);

/* Ends the utterance, and gives the rest of its samples. The stream still has to be closed. */
melwave_status melwave_stream_finish(melwave_stream *stream, melwave_floats *samples);

/* The most frames that a push waits for before it gives a frame's samples. 0 for a null stream. */
size_t melwave_stream_lookahead(const melwave_stream *stream);

/* Finished or not. Null does nothing. */
void melwave_stream_close(melwave_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
