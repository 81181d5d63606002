// Times the package, and Vocos in onnxruntime-web, in turns on one thread, on one clip of 10 s. Prints the best run of
// each. Vocos has random weights, which does not change the time, and its inverse STFT is not timed.
//
//     (cd peer && python bench_onnx.py --save-vocos /tmp/vocos.onnx)
//     cd bindings/wasm/bench && npm install && node bench.js /tmp/vocos.onnx

import { readFileSync } from "node:fs";
import { Vocoder } from "../index.js";

// It is 150 MB, so only this folder installs it, and the type checker has to do without.
const ort = await import(import.meta.resolve("onnxruntime-web"));

const FRAMES = 861;
const RUNS = 10;
const PIECE_FRAMES = 8;

const vocoder = await Vocoder.open({ recipe: "hifigan" });
const { rate, hop, mels } = vocoder;
// Gliding harmonics over noise.
const voice = Float32Array.from({ length: FRAMES * hop }, (_, time) => {
  const phase = 0.05 * (time + 60 * Math.sin(time / 900));
  const harmonics = Array.from({ length: 11 }, (_, below) => Math.sin((below + 1) * phase) / (below + 1));
  return 0.1 * harmonics.reduce((sum, value) => sum + value) + 0.02 * (Math.random() - 0.5);
});
const mel = vocoder.mel(voice);

ort.env.wasm.numThreads = 1;
const vocos = await ort.InferenceSession.create(readFileSync(process.argv[2]), { executionProviders: ["wasm"] });

function streamed() {
  const stream = vocoder.stream();
  const step = PIECE_FRAMES * mels;
  for (let first = 0; first < mel.length; first += step) stream.push(mel.subarray(first, first + step));
  stream.finish();
}

const rivals = [
  { model: "vocos", speak: () => vocos.run({ mel: new ort.Tensor(mel, [1, mels, FRAMES]) }) },
  { model: "universal-small", speak: () => vocoder.speak(mel) },
  { model: `universal-small in pieces of ${PIECE_FRAMES} frames`, speak: streamed },
];
const best = rivals.map(() => Infinity);
for (let run = 0; run < RUNS; run++) {
  for (const [at, { speak }] of rivals.entries()) {
    const began = performance.now();
    await speak();
    best[at] = Math.min(best[at], (performance.now() - began) / 1000);
  }
}
for (const [at, { model }] of rivals.entries()) {
  const realTime = Number(((FRAMES * hop) / rate / best[at]).toFixed(1));
  console.log(JSON.stringify({ model, real_time: realTime, times_vocos: Number((best[0] / best[at]).toFixed(2)) }));
}
