// melwave for browsers and Node.js. Calls run on the calling thread, so a page should make them in a worker.

import { Engine, MelwaveError } from "./engine.js";

export { MelwaveError };

/**
 * A file's contents.
 * @typedef {Uint8Array | ArrayBuffer} Bytes
 */

/**
 * @typedef {object} Recipe
 * @property {string} name
 * @property {number} rate Samples a second.
 * @property {number} hop Samples a frame.
 * @property {number} mels Values a frame.
 */

/**
 * @typedef {object} Options
 * @property {string | Record<string, unknown>} [recipe] How the mels were made: a name such as "hifigan", or keys of
 *   `[mel]`. The default is the model's own. The built-in voice has none, and needs this.
 * @property {Bytes} [model] A spectral model's file. The default is the built-in voice, `universal-small`.
 * @property {number | bigint} [seed] The same seed repeats the same samples.
 * @property {boolean} [trustMels] Speak a mel even if its values show that it is on another scale.
 */

/**
 * The recipes that have a name.
 * @returns {Promise<Recipe[]>}
 */
export async function recipes() {
  return (await Engine.start()).json("recipes");
}

/**
 * The shape of the mel in a `.npy`, `.npz`, `.safetensors` or `.pt` file, or null for any other kind of file.
 * @param {Bytes} file
 * @returns {Promise<[number, number] | null>}
 */
export async function melShape(file) {
  return (await Engine.start()).json("mel_shape", ...bytesOf(file, "the file"));
}

/** Turns mel spectrograms into speech. A mel is one flat array: frame after frame, each of `mels` values. */
export class Vocoder {
  #engine;
  #handle;

  /** @param {Options} options */
  static async open({ recipe, model, seed = 0, trustMels = false, ...others } = {}) {
    const [other] = Object.keys(others);
    if (other !== undefined) {
      throw new MelwaveError("usage", `there is no option ${other}`, "give { recipe, model, seed, trustMels }");
    }
    const options = {
      recipe: typeof recipe === "string" ? recipe : JSON.stringify(recipe),
      seed: BigInt(seed),
      trustMels,
    };
    const engine = await Engine.start();
    const handle =
      model === undefined
        ? engine.handle("open", "universal-small", options)
        : engine.handle("open_bytes", ...bytesOf(model, "the model"), options);
    return new Vocoder(engine, handle);
  }

  /**
   * @private
   * @param {Engine} engine
   * @param {number} handle
   */
  constructor(engine, handle) {
    if (!(engine instanceof Engine)) throw new TypeError("a vocoder comes from `await Vocoder.open(options)`");
    this.#engine = engine;
    this.#handle = handle;
    /**
     * Samples a second.
     * @readonly
     */
    this.rate = engine.call("rate", handle);
    /**
     * Samples a frame.
     * @readonly
     */
    this.hop = engine.call("hop", handle);
    /**
     * Values a frame.
     * @readonly
     */
    this.mels = engine.call("mels", handle);
  }

  /**
   * The mel of mono samples at `rate`.
   * @param {Float32Array} samples
   */
  mel(samples) {
    return this.#engine.floats("mel", this.#handle, ...floatsOf(samples, "samples"));
  }

  /**
   * The samples of a whole clip. They may pass ±1.
   * @param {Float32Array} mel
   * @param {Float32Array} [f0] Hertz for each frame, or 0 where the model is to find the pitch.
   */
  speak(mel, f0) {
    return this.#engine.floats("speak", this.#handle, ...framesOf(mel, f0, this.mels));
  }

  /** Begins an utterance. Any number may be under way at once. */
  stream() {
    return new Stream(this.#engine, this.#engine.handle("stream_open", this.#handle), this.mels);
  }

  /**
   * The mel in a `.npy`, `.npz`, `.safetensors` or `.pt` file, whichever way round it is stored.
   * @param {Bytes} file
   * @param {{layout?: "bands-first" | "frames-first"}} [options] For a square mel whose values do not show it.
   */
  readMel(file, { layout } = {}) {
    return this.#engine.floats("read_mel", ...bytesOf(file, "the file"), this.mels, layout ?? "");
  }

  /**
   * The pitch of so many frames, from a file in one of those formats.
   * @param {Bytes} file
   * @param {number} frames
   */
  readF0(file, frames) {
    return this.#engine.floats("read_f0", ...bytesOf(file, "the file"), frames);
  }

  /**
   * A WAV file of these samples at `rate`, as 32-bit floats.
   * @param {Float32Array} samples
   */
  wav(samples) {
    return this.#engine.bytes("wav", ...floatsOf(samples, "samples"), this.rate);
  }
}

/** @type {FinalizationRegistry<{engine: Engine, handle: number}>} */
const streams = new FinalizationRegistry(({ engine, handle }) => engine.close(handle));

/** One utterance, spoken in pieces of any size and in constant memory. It comes from `Vocoder.stream`. */
export class Stream {
  #engine;
  #handle;
  #mels;

  /**
   * @param {Engine} engine
   * @param {number} handle
   * @param {number} mels
   */
  constructor(engine, handle, mels) {
    this.#engine = engine;
    this.#handle = handle;
    this.#mels = mels;
    /**
     * The most frames that `push` waits for before it returns a frame's samples.
     * @readonly
     */
    this.lookahead = engine.call("stream_lookahead", handle);
    streams.register(this, { engine, handle });
  }

  /**
   * Takes the next frames, and returns the samples that are ready. Frames that are refused change nothing.
   * @param {Float32Array} mel
   * @param {Float32Array} [f0] As for `Vocoder.speak`, for these frames.
   */
  push(mel, f0) {
    return this.#engine.floats("stream_push", this.#handle, ...framesOf(mel, f0, this.#mels));
  }

  /** Ends the utterance, and returns the rest of its samples. */
  finish() {
    return this.#engine.floats("stream_finish", this.#handle);
  }
}

/**
 * As a C function takes them: the array, then its length.
 * @param {Bytes} file
 * @param {string} name
 */
function bytesOf(file, name) {
  const bytes = file instanceof ArrayBuffer ? new Uint8Array(file) : file;
  if (!(bytes instanceof Uint8Array)) throw new TypeError(`${name} must be a Uint8Array or an ArrayBuffer`);
  return [bytes, bytes.length];
}

/**
 * @param {Float32Array} values
 * @param {string} name
 */
function floatsOf(values, name) {
  if (!(values instanceof Float32Array)) throw new TypeError(`${name} must be a Float32Array`);
  return [values, values.length];
}

/**
 * @param {Float32Array} mel
 * @param {Float32Array | undefined} f0
 * @param {number} mels
 */
function framesOf(mel, f0, mels) {
  const values = floatsOf(mel, "the mel");
  if (f0 === undefined) return [...values, 0];
  const [pitch, count] = floatsOf(f0, "f0");
  const frames = Math.floor(mel.length / mels);
  if (count !== frames) {
    throw new MelwaveError("input", `f0 has ${count} values, but the mel has ${frames} frames`, "give one for each");
  }
  return [...values, pitch];
}
