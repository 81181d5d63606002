/* Calls every function of melwave.h, rightly and wrongly. test_c.py runs it, as `interface CASE MODEL_FILE`. */
#define _POSIX_C_SOURCE 200809L

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "melwave.h"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, melwave_error_message()), exit(1)))
#define OK(call) CHECK((call) == MELWAVE_OK)
#define REFUSED(call, status, words) CHECK((call) == MELWAVE_##status && strstr(melwave_error_message(), words))

enum { FRAMES = 12, HOP = 256, MELS = 80 };
static const melwave_options HIFIGAN = {.recipe = "hifigan"};
static melwave_vocoder *vocoder;
static melwave_floats mel, whole;
static float f0[FRAMES];

static char *contents(const char *path, size_t *size) {
  enum { MOST = 4 << 20 };
  char *bytes = malloc(MOST);
  FILE *file = fopen(path, "rb");
  CHECK(bytes && file);
  *size = fread(bytes, 1, MOST, file);
  fclose(file);
  return bytes;
}

static bool is_whole(const float *samples) {
  double error = 0, energy = 0;
  for (size_t at = 0; at < whole.count; at++) {
    error += pow(samples[at] - whole.values[at], 2);
    energy += pow(whole.values[at], 2);
  }
  return error < 1e-8 * energy;
}

static void *speak_whole(void *own) {
  melwave_floats samples;
  OK(melwave_speak(own, mel.values, mel.count, f0, &samples));
  CHECK(samples.count == whole.count && is_whole(samples.values));
  melwave_floats_free(&samples);
  /* Errors on other threads are their own. */
  CHECK(strcmp(melwave_error_message(), "") == 0);
  return NULL;
}

static void bytes_and_threads_give_the_same_samples(const char *path) {
  size_t size;
  char *bytes = contents(path, &size);
  melwave_vocoder *own;
  REFUSED(melwave_open_bytes(bytes, size / 2, NULL, &own), FAILED, "cut short");
  OK(melwave_open_bytes(bytes, size, &(melwave_options){.recipe = "{\"recipe\": \"hifigan\"}"}, &own));
  free(bytes);
  pthread_t threads[2];
  for (int at = 0; at < 2; at++) CHECK(pthread_create(&threads[at], NULL, speak_whole, own) == 0);
  for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL);
  melwave_close(own);
}

static void wrong_arguments_are_refused(void) {
  melwave_vocoder *none = vocoder;
  REFUSED(melwave_open(NULL, NULL, &none), USAGE, "model is a null pointer");
  CHECK(none == NULL);
  REFUSED(melwave_open("universal-small", &HIFIGAN, NULL), USAGE, "null pointer");
  REFUSED(melwave_open("universal-small", NULL, &none), USAGE, "needs the recipe");
  CHECK(strstr(melwave_error_help(), "options.recipe = \"hifigan\""));
  REFUSED(melwave_open("missing\n", NULL, &none), USAGE, "there is no model missing\\n");
  REFUSED(melwave_open("/", NULL, &none), USAGE, "there is no model /model.safetensors");
  REFUSED(melwave_open("\xff", NULL, &none), USAGE, "not UTF-8");
  REFUSED(melwave_open_bytes(NULL, 8, NULL, &none), USAGE, "bytes is a null pointer");
  REFUSED(melwave_open_bytes(NULL, 0, NULL, &none), FAILED, "cannot load the model");
  const char *recipes[][2] = {
      {"hifi", "\"hifi\" is unknown"}, {"{", "the recipe is wrong"},           {"{\"hops\": 1}", "hops"},
      {"{\"hop\": 0}", "mel.hop is 0"}, {"{\"n_fft\": 8192}", "mel.n_fft is"}, {"{\"\\u0000\": 1}", "\\0"},
  };
  for (size_t at = 0; at < sizeof recipes / sizeof *recipes; at++) {
    REFUSED(melwave_open("universal-small", &(melwave_options){.recipe = recipes[at][0]}, &none), USAGE, recipes[at][1]);
  }

  melwave_floats out = whole;
  REFUSED(melwave_speak(NULL, mel.values, mel.count, NULL, &out), USAGE, "vocoder is a null pointer");
  CHECK(out.values == NULL && out.count == 0);
  REFUSED(melwave_speak(vocoder, NULL, MELS, NULL, &out), USAGE, "mel is a null pointer");
  REFUSED(melwave_speak(vocoder, mel.values, mel.count, NULL, NULL), USAGE, "null pointer");
  REFUSED(melwave_speak(vocoder, (float *)((char *)mel.values + 1), MELS, NULL, &out), USAGE, "not aligned");
  REFUSED(melwave_speak(vocoder, mel.values, (size_t)-1, NULL, &out), USAGE, "no array has");
  REFUSED(melwave_speak(vocoder, mel.values, MELS + 1, f0, &out), INPUT, "81 values");
  REFUSED(melwave_speak(vocoder, mel.values, MELS, (float[]){-3}, &out), INPUT, "f0 is -3");
  REFUSED(melwave_speak(vocoder, (float[MELS]){NAN}, MELS, NULL, &out), INPUT, "NaN");
  float decibels[FRAMES * MELS];
  for (size_t at = 0; at < mel.count; at++) decibels[at] = 8.686f * mel.values[at] + 60;
  REFUSED(melwave_speak(vocoder, decibels, mel.count, NULL, &out), INPUT, "another scale");
  CHECK(strstr(melwave_error_help(), "options.trust_mels = true"));
  REFUSED(melwave_mel(vocoder, f0, FRAMES, &out), INPUT, "at least 256 samples");
  OK(melwave_speak(vocoder, NULL, 0, NULL, &out));
  CHECK(out.count == 0);

  melwave_stream *stream;
  REFUSED(melwave_stream_open(NULL, &stream), USAGE, "null pointer");
  REFUSED(melwave_stream_push(NULL, mel.values, MELS, NULL, &out), USAGE, "stream is a null pointer");
  REFUSED(melwave_stream_finish(NULL, &out), USAGE, "null pointer");
  CHECK(melwave_rate(NULL) + melwave_hop(NULL) + melwave_mels(NULL) + melwave_stream_lookahead(NULL) == 0);
  melwave_close(NULL);
  melwave_stream_close(NULL);
  melwave_floats_free(NULL);
}

static void a_stream_gives_the_whole_and_outlives_its_vocoder(void) {
  melwave_stream *stream, *abandoned;
  OK(melwave_stream_open(vocoder, &stream));
  OK(melwave_stream_open(vocoder, &abandoned));
  melwave_close(vocoder);
  vocoder = NULL;
  melwave_stream_close(abandoned);
  CHECK(melwave_stream_lookahead(stream) > 0);

  float samples[FRAMES * HOP];
  size_t count = 0;
  melwave_floats piece;
  for (size_t frame = 0; frame <= FRAMES; frame += 3) {
    REFUSED(melwave_stream_push(stream, mel.values, 1, NULL, &piece), INPUT, "mel bands");
    OK(frame < FRAMES ? melwave_stream_push(stream, mel.values + frame * MELS, 3 * MELS, f0 + frame, &piece)
                      : melwave_stream_finish(stream, &piece));
    for (size_t at = 0; at < piece.count; at++) samples[count++] = piece.values[at];
    melwave_floats_free(&piece);
    melwave_floats_free(&piece);
  }
  CHECK(count == whole.count && is_whole(samples));
  REFUSED(melwave_stream_push(stream, mel.values, MELS, NULL, &piece), USAGE, "has finished");
  REFUSED(melwave_stream_finish(stream, &piece), USAGE, "has finished");
  melwave_stream_close(stream);
}

/* Under each limit a call either works or says that it cannot. */
static void memory_runs_out_without_an_abort(const char *path) {
  enum { LONG = 100 * FRAMES };
  float *long_mel = malloc(LONG * MELS * sizeof(float));
  for (size_t at = 0; at < LONG * MELS; at++) long_mel[at] = mel.values[at % mel.count];
  struct rlimit limit;
  getrlimit(RLIMIT_AS, &limit);
  melwave_status status = MELWAVE_OUT_OF_MEMORY;
  int refusals = -1;
  for (limit.rlim_cur = 1 << 20; status == MELWAVE_OUT_OF_MEMORY; limit.rlim_cur += 4 << 20, refusals++) {
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    melwave_vocoder *own;
    melwave_floats samples = {0};
    status = melwave_open(path, &HIFIGAN, &own);
    if (status == MELWAVE_OK) status = melwave_speak(own, long_mel, LONG * MELS, NULL, &samples);
    melwave_floats_free(&samples);
    melwave_close(own);
  }
  CHECK(status == MELWAVE_OK && refusals > 0 && strstr(melwave_error_message(), "out of memory"));
  free(long_mel);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  OK(melwave_open("universal-small", &HIFIGAN, &vocoder));
  CHECK(melwave_rate(vocoder) == 22050 && melwave_hop(vocoder) == HOP && melwave_mels(vocoder) == MELS);
  float tone[FRAMES * HOP];
  for (int at = 0; at < FRAMES * HOP; at++) tone[at] = 0.3f * sinf(0.06f * at);
  for (int at = 0; at < FRAMES; at++) f0[at] = 210;
  OK(melwave_mel(vocoder, tone, FRAMES * HOP, &mel));
  OK(melwave_speak(vocoder, mel.values, mel.count, f0, &whole));
  CHECK(mel.count == FRAMES * MELS && whole.count == FRAMES * HOP);

  if (strcmp(argv[1], "memory") == 0) {
    memory_runs_out_without_an_abort(argv[2]);
  } else {
    wrong_arguments_are_refused();
    bytes_and_threads_give_the_same_samples(argv[2]);
    a_stream_gives_the_whole_and_outlives_its_vocoder();
  }
  melwave_close(vocoder);
  melwave_floats_free(&mel);
  melwave_floats_free(&whole);
  return 0;
}
