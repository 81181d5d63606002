/* Speaks a mel as a stream. The files hold bare floats: the mel frame after frame, and the pitch in hertz for each.
 *
 *   cargo build --release -p melwave-c
 *   cc bindings/c/examples/speak.c -I bindings/c/include target/release/libmelwave_c.a -lm -pthread -o speak
 *   ./speak universal-small hifigan mel.f32 > samples.f32
 */
#include <stdio.h>
#include <stdlib.h>

#include "melwave.h"

enum { PIECE_FRAMES = 16 };

static bool succeeded(melwave_status status) {
  if (status != MELWAVE_OK) fprintf(stderr, "error: %s\nhelp: %s\n", melwave_error_message(), melwave_error_help());
  return status == MELWAVE_OK;
}

static bool write_and_free(melwave_floats *samples) {
  size_t count = samples->count;
  bool is_written = count == 0 || fwrite(samples->values, sizeof(float), count, stdout) == count;
  if (!is_written) perror("stdout");
  melwave_floats_free(samples);
  return is_written;
}

/* `f0_file` may be null. */
static bool speak(const melwave_vocoder *vocoder, FILE *mel_file, FILE *f0_file) {
  size_t mels = melwave_mels(vocoder);
  float *mel = malloc(PIECE_FRAMES * mels * sizeof(float));
  melwave_stream *stream = NULL;
  melwave_floats samples;
  bool ok = mel && succeeded(melwave_stream_open(vocoder, &stream));
  size_t count;
  while (ok && (count = fread(mel, sizeof(float), PIECE_FRAMES * mels, mel_file)) > 0) {
    float f0[PIECE_FRAMES];
    if (f0_file && fread(f0, sizeof(float), count / mels, f0_file) < count / mels) {
      fputs("error: the pitch has fewer frames than the mel\n", stderr);
      ok = false;
    }
    ok = ok && succeeded(melwave_stream_push(stream, mel, count, f0_file ? f0 : NULL, &samples));
    ok = ok && write_and_free(&samples);
  }
  if (ferror(mel_file)) perror("the mel");
  ok = ok && !ferror(mel_file) && succeeded(melwave_stream_finish(stream, &samples)) && write_and_free(&samples);
  melwave_stream_close(stream);
  free(mel);
  return ok;
}

static FILE *open_or_complain(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) perror(path);
  return file;
}

int main(int argc, char **argv) {
  if (argc != 4 && argc != 5) {
    fputs("usage: speak MODEL RECIPE MEL [F0] > SAMPLES\n", stderr);
    return 2;
  }
  melwave_options options = {.recipe = argv[2]};
  melwave_vocoder *vocoder;
  if (!succeeded(melwave_open(argv[1], &options, &vocoder))) return 1;

  FILE *mel_file = open_or_complain(argv[3]);
  FILE *f0_file = argc == 5 ? open_or_complain(argv[4]) : NULL;
  bool ok = mel_file && (argc == 4 || f0_file) && speak(vocoder, mel_file, f0_file);
  if (mel_file) fclose(mel_file);
  if (f0_file) fclose(f0_file);
  melwave_close(vocoder);
  return ok ? 0 : 1;
}
