// One instance of the WebAssembly module, and how arguments and results cross its boundary. The functions are those of
// bindings/c/include/melwave.h and of src/lib.rs.

/** @typedef {"usage" | "input" | "out-of-memory" | "failed"} ErrorCode */

/** Why a call failed. */
export class MelwaveError extends Error {
  /**
   * @param {ErrorCode} code
   * @param {string} message
   * @param {string} help
   */
  constructor(code, message, help) {
    super(message);
    this.name = "MelwaveError";
    /** "usage": a wrong recipe, model or call. "input": a wrong mel, pitch or file. "failed": a damaged model. */
    this.code = code;
    /** What to do about it. It may be empty. */
    this.help = help;
  }
}

/**
 * By `melwave_status`, from 1 on.
 * @type {ErrorCode[]}
 */
const CODES = ["usage", "input", "out-of-memory", "failed"];
const SMALLER_PIECES = "speak a long mel as a stream, in short pieces";

/** @param {URL} url */
async function load(url) {
  // Node's fetch reads no files, and an import of node:fs would trouble bundlers.
  const files = url.protocol === "file:" && globalThis.process?.getBuiltinModule("node:fs/promises");
  const response = files ? new Response(await files.readFile(url)) : await fetch(url);
  if (!response.ok) throw new MelwaveError("failed", `${url} gave ${response.status}`, "serve it beside engine.js");
  return response;
}

/** The module comes compressed, so that it is as small from any static host. */
async function compile() {
  const { body } = await load(new URL("melwave.wasm.zlib", import.meta.url));
  return WebAssembly.compile(await new Response(body?.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
}

/** @type {Promise<WebAssembly.Module> | undefined} */
let compiled;

/**
 * An argument. An array or a string is copied into the module's memory for the call, and passed as its address.
 * @typedef {number | Uint8Array | Float32Array | string | Options} Argument
 * @typedef {{recipe: string | undefined, seed: bigint, trustMels: boolean}} Options
 */

/** Its memory never shrinks, but is collected with it. So each vocoder has an engine of its own. */
export class Engine {
  #functions;
  #memory;
  #hasTrapped = false;

  static async start() {
    compiled ??= compile().catch((error) => {
      // The network may be back for the next try.
      compiled = undefined;
      throw error;
    });
    return new Engine(await WebAssembly.instantiate(await compiled));
  }

  /** @param {WebAssembly.Instance} instance */
  constructor({ exports }) {
    this.#functions = /** @type {Record<string, (...numbers: number[]) => number>} */ (exports);
    this.#memory = /** @type {WebAssembly.Memory} */ (exports.memory);
  }

  /**
   * Calls `melwave_NAME`, which takes and gives plain numbers.
   * @param {string} name
   * @param {number[]} numbers
   */
  call(name, ...numbers) {
    if (this.#hasTrapped) throw new MelwaveError("failed", "the vocoder has failed before", "open another");
    try {
      return this.#functions[`melwave_${name}`](...numbers) >>> 0;
    } catch (error) {
      // A trap runs no destructors, so nothing in this memory can be trusted after it.
      this.#hasTrapped = true;
      const cause = `the vocoder ran out of memory, or is at fault (${error})`;
      throw new MelwaveError("failed", cause, `open another, and ${SMALLER_PIECES}`);
    }
  }

  /**
   * Frees a stream.
   * @param {number} stream
   */
  close(stream) {
    if (!this.#hasTrapped) this.call("stream_close", stream);
  }

  /**
   * Calls a function that makes a vocoder or a stream.
   * @param {string} name
   * @param {Argument[]} args
   */
  handle(name, ...args) {
    return this.#answer(name, args, (result) => this.#view().getUint32(result, true));
  }

  /**
   * Calls a function that gives floats.
   * @param {string} name
   * @param {Argument[]} args
   */
  floats(name, ...args) {
    return new Float32Array(this.#answer(name, args, (result) => this.#take(result, 4, "floats_free")));
  }

  /**
   * Calls a function that gives bytes.
   * @param {string} name
   * @param {Argument[]} args
   */
  bytes(name, ...args) {
    return new Uint8Array(this.#answer(name, args, (result) => this.#take(result, 1, "bytes_free")));
  }

  /**
   * Calls a function that gives JSON.
   * @param {string} name
   * @param {Argument[]} args
   */
  json(name, ...args) {
    return JSON.parse(new TextDecoder().decode(this.bytes(name, ...args)));
  }

  /**
   * Calls a function that returns a status, and writes its result to a last argument.
   * @template T
   * @param {string} name
   * @param {Argument[]} args
   * @param {(result: number) => T} read
   */
  #answer(name, args, read) {
    /** @type {{address: number, size: number}[]} */
    const held = [];
    /** @type {(argument: Argument) => number} */
    const pass = (argument) => {
      if (typeof argument === "number") return argument;
      if (typeof argument === "string") return pass(new TextEncoder().encode(`${argument}\0`));
      if (!ArrayBuffer.isView(argument)) {
        const options = new DataView(new ArrayBuffer(24));
        options.setUint32(0, pass(argument.recipe ?? 0), true);
        options.setBigUint64(8, argument.seed, true);
        options.setUint8(16, Number(argument.trustMels));
        return pass(new Uint8Array(options.buffer));
      }
      const size = argument.byteLength;
      const address = size < 2 ** 31 ? this.call("allocate", size) : 0;
      if (address === 0) throw new MelwaveError("out-of-memory", `there is no room for ${size} bytes`, SMALLER_PIECES);
      held.push({ address, size });
      new Uint8Array(this.#memory.buffer).set(new Uint8Array(argument.buffer, argument.byteOffset, size), address);
      return address;
    };
    try {
      const result = pass(new Uint8Array(8));
      const status = this.call(name, ...args.map(pass), result);
      if (status !== 0)
        throw new MelwaveError(CODES[status - 1], this.#text("error_message"), this.#text("error_help"));
      return read(result);
    } finally {
      for (const { address, size } of this.#hasTrapped ? [] : held) this.call("release", address, size);
    }
  }

  /** Any call may grow the memory, which leaves earlier views of it empty. */
  #view() {
    return new DataView(this.#memory.buffer);
  }

  /**
   * Copies an array of the module's, and has it freed.
   * @param {number} array
   * @param {number} bytesEach
   * @param {string} free
   */
  #take(array, bytesEach, free) {
    const first = this.#view().getUint32(array, true);
    const copy = this.#memory.buffer.slice(first, first + bytesEach * this.#view().getUint32(array + 4, true));
    this.call(free, array);
    return copy;
  }

  /** @param {string} name */
  #text(name) {
    const first = this.call(name);
    const rest = new Uint8Array(this.#memory.buffer, first);
    return new TextDecoder().decode(rest.subarray(0, rest.indexOf(0)));
  }
}
