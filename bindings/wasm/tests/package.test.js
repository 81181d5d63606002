// The package in Node.js, once it is built.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { melShape, recipes, Vocoder } from "../index.js";
import { assertNative, F0_FILE, f0, inCheckout, MEL_FILE, MODEL, npy, RECIPE, samplesOf, scratch } from "./native.js";

const vocoder = await Vocoder.open({ recipe: RECIPE });
const mel = vocoder.readMel(readFileSync(MEL_FILE));
const tone = Float32Array.from({ length: 4096 }, (_, n) => 0.3 * Math.sin(0.06 * n));

test("a clip has the native samples, and a stream has the clip's however it is cut", (t) => {
  const whole = vocoder.speak(mel, vocoder.readF0(readFileSync(F0_FILE), f0.length));
  assertNative(t, whole);
  assert.deepEqual(samplesOf(Buffer.from(vocoder.wav(whole))), whole);

  const stream = vocoder.stream();
  const pieces = [];
  for (let first = 0, length = 0; first < f0.length; first += length, length = (length * 7 + 1) % 23) {
    assert.throws(() => stream.push(mel.subarray(0, 3)), { code: "input" });
    const end = first + length;
    pieces.push(...stream.push(mel.subarray(first * vocoder.mels, end * vocoder.mels), f0.subarray(first, end)));
    assert.ok(pieces.length >= (Math.min(end, f0.length) - stream.lookahead) * vocoder.hop);
  }
  assert.deepEqual(Float32Array.from([...pieces, ...stream.finish()]), whole);
  assert.throws(() => stream.finish(), { code: "usage", message: "the stream has finished" });
});

test("every named recipe is spoken", async () => {
  const named = await recipes();
  assert.ok(named.length > 20);
  for (const { name, rate, hop, mels } of named) {
    const own = await Vocoder.open({ recipe: name });
    assert.deepEqual([own.rate, own.hop, own.mels], [rate, hop, mels]);
    const frames = own.mel(tone);
    const samples = own.speak(frames);
    assert.equal(samples.length, (frames.length / mels) * hop, name);
    const level = Math.hypot(...samples) / Math.sqrt(samples.length);
    assert.ok(level > 0.05 && level < 0.5, `${name} has a level of ${level}`);
  }
});

test("a model's bytes, a recipe's keys, a seed and trust all take effect", async () => {
  const short = mel.subarray(0, 20 * vocoder.mels);
  const own = await Vocoder.open({
    model: readFileSync(MODEL),
    recipe: { recipe: "tacotron2", pad: 384, epsilon: 1e-9 },
  });
  assert.deepEqual(own.speak(short), vocoder.speak(short));
  assert.notDeepEqual((await Vocoder.open({ recipe: RECIPE, seed: 1 })).speak(short), vocoder.speak(short));
  const decibels = short.map((value) => 8.686 * value + 60);
  assert.throws(() => vocoder.speak(decibels), { code: "input", message: /another scale/, help: /trustMels: true/ });
  assert.equal((await Vocoder.open({ recipe: RECIPE, trustMels: true })).speak(decibels).length, 20 * vocoder.hop);
});

test("mel files are read and refused as the command line does", async () => {
  const fixtures = inCheckout("tests/fixtures/mels");
  // Only an x86 has that type.
  for (const name of readdirSync(join(fixtures, "good")).filter((name) => name !== "long-double.npy")) {
    assert.deepEqual((await melShape(readFileSync(join(fixtures, "good", name))))?.toSorted(), [3, 5], name);
  }
  for (const name of readdirSync(join(fixtures, "bad"))) {
    await assert.rejects(melShape(readFileSync(join(fixtures, "bad", name))), { code: "input" }, name);
  }
  assert.equal(await melShape(new ArrayBuffer(100)), null);
  // A length that 32 bits would cut to 1.
  assert.throws(() => vocoder.readMel(npy(new Float32Array(80), [80, 2 ** 32 + 1])), /header claims/);

  const values = Float32Array.from({ length: 80 * 80 }, (_, at) => at);
  assert.throws(() => vocoder.readMel(npy(values, [80, 80])), { help: /layout: "bands-first"/ });
  assert.equal(vocoder.readMel(npy(values, [80, 80]), { layout: "bands-first" })[1], 80);
});

test("wrong arguments name their cause, and leave the vocoder usable", async () => {
  await assert.rejects(Vocoder.open(), { code: "usage", help: /recipe: "hifigan"/ });
  await assert.rejects(Vocoder.open({ recipe: "hifi" }), { code: "usage", message: /"hifi" is unknown/ });
  await assert.rejects(Vocoder.open({ recipe: { hop: 0 } }), { code: "usage", message: /mel.hop is 0/ });
  await assert.rejects(Vocoder.open({ model: new Uint8Array(9) }), { code: "failed", message: /cannot load/ });
  // @ts-expect-error
  await assert.rejects(Vocoder.open({ recipe: RECIPE, trust_mels: true }), /there is no option trust_mels/);
  // @ts-expect-error
  assert.throws(() => vocoder.speak([[0]]), /the mel must be a Float32Array/);
  assert.throws(() => vocoder.speak(mel, f0.subarray(1)), { code: "input", message: /but the mel has/ });
  assert.throws(() => vocoder.speak(new Float32Array(80).fill(NaN)), { code: "input", message: /NaN/ });
  assert.equal(vocoder.speak(new Float32Array()).length, 0);
  assert.equal(vocoder.speak(vocoder.mel(tone)).length, tone.length);
});

test("a vocoder that runs out of memory says so, and others go on", () => {
  const script = `
    import { Vocoder } from "${import.meta.resolve("../index.js")}";
    const [own, other] = [await Vocoder.open({ recipe: "f5" }), await Vocoder.open({ recipe: "f5" })];
    for (const [vocoder, frames] of [[own, 1e6], [own, 5e4], [own, 1], [other, 1]]) {
      try { console.log(vocoder.speak(new Float32Array(100 * frames)).length); } catch (error) { console.log(error.message); }
    }`;
  const output = execFileSync("node", ["--wasm-max-mem-pages=1000", "--input-type=module", "-e", script]);
  assert.match(output.toString(), /^there is no room.*\nthe vocoder ran out of memory.*\n.*failed before\n256\n$/);
});

test("the packed package is under 3 MB, and once installed runs the README's example, which its types accept", (t) => {
  /** @type {(command: string, ...args: string[]) => string} */
  const run = (command, ...args) => execFileSync(command, args, { cwd: scratch, encoding: "utf8" });
  const [packed] = JSON.parse(run("npm", "pack", "--json", "--ignore-scripts", inCheckout("bindings/wasm")));
  t.diagnostic(`${packed.size} bytes, and ${packed.unpackedSize} installed`);
  assert.ok(Math.max(packed.size, packed.unpackedSize) < 3e6);
  assert.ok(readFileSync(inCheckout("Cargo.toml"), "utf8").includes(`\nversion = "${packed.version}"`));

  writeFileSync(join(scratch, "package.json"), '{ "type": "module" }');
  run("npm", "install", "--offline", "--no-audit", packed.filename);
  const example = /```js\n(.*?)```/s.exec(readFileSync(inCheckout("bindings/wasm/README.md"), "utf8"))?.[1];
  for (const name of ["example.js", "example.ts"]) writeFileSync(join(scratch, name), example ?? "");
  assert.equal(run("node", "example.js"), "8192 8192\n");
  run(
    "node",
    inCheckout("node_modules/typescript/bin/tsc"),
    "--noEmit",
    "--strict",
    "--module",
    "nodenext",
    "example.ts",
  );
});
