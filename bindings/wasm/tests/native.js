// What the `melwave` on PATH makes of a recording, for the tests to compare with.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** @param {string} path */
export const inCheckout = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

export const scratch = mkdtempSync(join(tmpdir(), "melwave-"));
process.on("exit", () => rmSync(scratch, { recursive: true }));

export const RECIPE = "hifigan";
export const MODEL = inCheckout("models/universal-small.safetensors");
export const RECORDING = inCheckout("data/demo/synthetic-02.flac");
export const MEL_FILE = join(scratch, "set/mel/synthetic-02.npy");
export const F0_FILE = join(scratch, "f0.npy");

/**
 * @param {Float32Array} values
 * @param {number[]} shape
 */
export function npy(values, shape) {
  const header = `{'descr': '<f4', 'fortran_order': False, 'shape': (${shape},), }`.padEnd(117);
  return Buffer.concat([Buffer.from(`\x93NUMPY\x01\0\x76\0${header}\n`, "latin1"), new Uint8Array(values.buffer)]);
}

/**
 * The samples of a mono WAV file.
 * @param {Buffer} file
 */
export function samplesOf(file) {
  const start = file.indexOf("data") + 8;
  const data = new Uint8Array(file.subarray(start, start + file.readUInt32LE(start - 4))).buffer;
  const bits = file.readUInt16LE(file.indexOf("fmt ") + 22);
  return bits === 32 ? new Float32Array(data) : Float32Array.from(new Int16Array(data), (sample) => sample / 32768);
}

/** @param {string[]} args */
const melwave = (...args) => execFileSync("melwave", [...args, "--recipe", RECIPE], { stdio: "pipe" });

melwave("preprocess", RECORDING, "--npy", "--out", join(scratch, "set"));
const frames = Number(/'shape': \(80, (\d+)/.exec(readFileSync(MEL_FILE, "latin1"))?.[1]);
export const f0 = Float32Array.from({ length: frames }, (_, frame) => 200 + 40 * Math.sin(frame / 30));
writeFileSync(F0_FILE, npy(f0, [frames]));
melwave("synth", MODEL, MEL_FILE, "--f0", F0_FILE, "--precision", "f32", "--out", join(scratch, "native.wav"));
const native = samplesOf(readFileSync(join(scratch, "native.wav")));

/**
 * @param {import("node:test").TestContext} test
 * @param {Float32Array} samples
 */
export function assertNative(test, samples) {
  assert.equal(samples.length, native.length);
  const clipped = samples.map((sample) => Math.min(1, Math.max(-1, sample)));
  const energy = native.reduce((sum, sample) => sum + sample ** 2, 0);
  const error = native.reduce((sum, sample, at) => sum + (sample - clipped[at]) ** 2, 0);
  const decibels = 10 * Math.log10(energy / error);
  test.diagnostic(`the native samples to ${decibels.toFixed(1)} dB`);
  assert.ok(decibels > 45, `${decibels} dB`);
}
