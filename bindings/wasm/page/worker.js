// Reads mel files and speaks, off the page's thread. A new job ends the one before it.

import { MelwaveError, melShape, recipes, Vocoder } from "../index.js";
import { contents, described, Problem, requireShort } from "./problems.js";

/**
 * @typedef {object} Job
 * @property {number} id
 * @property {File} file
 * @property {File} [f0File]
 * @property {string} recipe Empty if none is picked.
 * @property {Float32Array[]} [channels] The file's samples. Only a page can decode them, so the worker asks for that.
 */

/**
 * @typedef {{type: "recipes", recipes: import("../index.js").Recipe[]}
 *   | {type: "decode", rate: number}
 *   | {type: "fits", names: string[]}
 *   | {type: "begin", recipe: import("../index.js").Recipe, mel: Float32Array, original?: Float32Array}
 *   | {type: "piece", samples: Float32Array, mel: Float32Array}
 *   | {type: "end", wav: Blob, seconds: number}
 *   | {type: "problem", cause: string, help: string}} Report
 */

const AUTOMATIC_RECIPE = "bigvgan-22k";
const PIECE_FRAMES = 64;
/** No recipe's window reaches further than this from its frame. */
const MARGIN_FRAMES = 4;

/**
 * The library's remedies are for programs, so the page has its own.
 * @template T
 * @param {string} help
 * @param {() => T} work
 */
async function withHelp(help, work) {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof MelwaveError) || error.code !== "input") throw error;
    throw new Problem(`${error.message[0].toUpperCase()}${error.message.slice(1)}.`, help);
  }
}

/** @param {Float32Array[]} channels */
function averaged([first, ...others]) {
  return first.map((sample, at) => others.reduce((sum, other) => sum + other[at], sample) / (1 + others.length));
}

const named = recipes();
let latest = 0;

/**
 * @param {Job} job
 * @param {(report: Report) => void} report
 */
async function run(job, report) {
  const file = await contents(job.file);
  const shape = await withHelp("Save one array of floats, shaped [mels, frames], with numpy.save or torch.save.", () =>
    melShape(file),
  );
  const fitting = (await named).filter(({ mels }) => shape?.includes(mels) ?? true);
  report({ type: "fits", names: fitting.map(({ name }) => name) });
  const recipe = fitting.find(({ name }) => name === (job.recipe || (shape ? "" : AUTOMATIC_RECIPE)));
  if (!recipe) {
    const mel = `${job.file.name} is a mel of ${shape?.join(" × ")} values`;
    if (fitting.length === 0) {
      throw new Problem(`${mel}, and no recipe here has as many bands.`, "melwave's command line takes any recipe.");
    }
    throw new Problem(`${mel}. Which recipe made it?`, "Its values cannot show that, so pick it above.");
  }
  if (!shape && !job.channels) return report({ type: "decode", rate: recipe.rate });

  const vocoder = await Vocoder.open({ recipe: recipe.name });
  const original = job.channels && averaged(job.channels);
  const mel = original
    ? await withHelp("Drop a longer recording.", () => vocoder.mel(original))
    : await withHelp("Save it with one frame fewer.", () => vocoder.readMel(file));
  const frames = mel.length / recipe.mels;
  requireShort(job.file, (frames * recipe.hop) / recipe.rate);
  const f0File = job.f0File && (await contents(job.f0File));
  const f0Help = `Choose a file of ${frames} values in hertz, or drop ${job.file.name} again to do without.`;
  const f0 = f0File && (await withHelp(f0Help, () => vocoder.readF0(f0File, frames)));
  report({ type: "begin", recipe, mel, original });
  await withHelp("Pick the recipe that made this mel.", () => speak(job.id, vocoder, mel, f0, report));
}

/**
 * @param {number} id
 * @param {Vocoder} vocoder
 * @param {Float32Array} mel
 * @param {Float32Array | undefined} f0
 * @param {(report: Report) => void} report
 */
async function speak(id, vocoder, mel, f0, report) {
  const { hop, mels } = vocoder;
  const frames = mel.length / mels;
  const stream = vocoder.stream();
  const copy = new Float32Array(frames * hop);
  let spoken = 0;
  let drawn = 0;
  let seconds = 0;
  for (let first = 0; spoken < frames; first += PIECE_FRAMES) {
    const end = first + PIECE_FRAMES;
    const began = performance.now();
    const samples =
      first < frames ? stream.push(mel.subarray(first * mels, end * mels), f0?.subarray(first, end)) : stream.finish();
    seconds += (performance.now() - began) / 1000;
    if (samples.length === 0) continue;
    copy.set(samples, spoken * hop);
    spoken += samples.length / hop;

    // The copy's own mel, for the frames whose windows are complete.
    const from = Math.max(0, drawn - MARGIN_FRAMES);
    const to = spoken < frames ? Math.max(drawn, spoken - MARGIN_FRAMES) : frames;
    const around = vocoder.mel(copy.subarray(from * hop, spoken * hop));
    report({ type: "piece", samples, mel: around.slice((drawn - from) * mels, (to - from) * mels) });
    drawn = to;

    // Lets a newer job's message in.
    await new Promise((resolve) => setTimeout(resolve));
    if (id !== latest) return;
  }
  report({ type: "end", wav: new Blob([vocoder.wav(copy)], { type: "audio/wav" }), seconds });
}

addEventListener("message", async (/** @type {MessageEvent<Job>} */ { data: job }) => {
  latest = job.id;
  /** @param {Report} report */
  const report = (report) => postMessage({ ...report, id: job.id });
  await run(job, report).catch((error) => report({ type: "problem", ...described(error) }));
});

named.then(
  (recipes) => postMessage({ type: "recipes", recipes }),
  (error) => postMessage({ type: "problem", ...described(error) }),
);
