// Hands the visitor's files to the worker, and shows and plays what comes back.

import { Player } from "./player.js";
import { Spectrogram, Waveform } from "./plots.js";
import { described } from "./problems.js";
import { decode } from "./recording.js";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 */
function element(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no ${kind.name} #${id}`);
  return found;
}

const fileInput = element("file", HTMLInputElement);
const f0Input = element("f0", HTMLInputElement);
const recipeList = element("recipe", HTMLSelectElement);
const busy = element("busy", HTMLElement);
const problem = element("problem", HTMLElement);
const result = element("result", HTMLElement);
const status = element("status", HTMLElement);
const playCopy = element("play-copy", HTMLButtonElement);
const playOriginal = element("play-original", HTMLButtonElement);
const save = element("save", HTMLAnchorElement);
const playhead = element("playhead", HTMLElement);

/**
 * @typedef {object} Clip
 * @property {import("../index.js").Recipe} recipe
 * @property {number} length In samples.
 * @property {Float32Array[]} pieces Of the copy, so far.
 * @property {Float32Array} [original]
 * @property {Spectrogram} spectrogram
 * @property {Waveform} waveform
 */

const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
/** @type {import("./worker.js").Job | undefined} */
let job;
/** @type {Clip | undefined} */
let clip;
/** @type {{player: Player, button: HTMLButtonElement} | undefined} */
let playing;

/** @param {File | undefined} file */
function start(file) {
  if (!file) return;
  clear();
  job = { id: (job?.id ?? 0) + 1, file, f0File: f0Input.files?.[0], recipe: recipeList.value };
  busy.textContent = `Reading ${file.name}…`;
  busy.hidden = false;
  worker.postMessage(job);
}

/** @param {File | undefined} file */
function startAnother(file) {
  // The pitch was that of the file before.
  if (file && job) f0Input.value = "";
  start(file);
}

function clear() {
  stop();
  clip = undefined;
  busy.hidden = problem.hidden = result.hidden = save.hidden = true;
  URL.revokeObjectURL(save.href);
}

/** @param {{cause: string, help: string}} words */
function complain({ cause, help }) {
  clear();
  element("cause", HTMLElement).textContent = cause;
  element("help", HTMLElement).textContent = help;
  problem.hidden = false;
}

/**
 * Gives the worker its job again, with the samples that it has asked for.
 * @param {import("./worker.js").Job} own
 * @param {number} rate
 */
async function sendDecoded(own, rate) {
  try {
    const channels = await decode(own.file, rate);
    if (own === job) worker.postMessage({ ...own, channels });
  } catch (error) {
    if (own === job) complain(described(error));
  }
}

/**
 * @param {File} file
 * @param {import("./worker.js").Report & {type: "begin"}} report
 */
function begin(file, { recipe, mel, original }) {
  const length = (mel.length / recipe.mels) * recipe.hop;
  new Spectrogram(element("given-mel", HTMLCanvasElement), mel, recipe.mels).add(mel);
  const spectrogram = new Spectrogram(element("copy-mel", HTMLCanvasElement), mel, recipe.mels);
  const waveform = new Waveform(element("waveform", HTMLCanvasElement), length);
  clip = { recipe, length, pieces: [], original, spectrogram, waveform };
  element("name", HTMLElement).textContent = file.name;
  save.download = `${file.name.replace(/\.[^.]*$/, "")}.melwave.wav`;
  status.textContent = `${summary(clip)} · speaking…`;
  playOriginal.hidden = !original;
  busy.hidden = true;
  result.hidden = false;
  // A browser lets no page sound before its visitor has acted on it.
  if (navigator.userActivation?.hasBeenActive) toggle(playCopy);
}

/** @param {Clip} clip */
function summary({ recipe, length }) {
  return `${(length / recipe.rate).toFixed(1)} s · ${recipe.name}, ${recipe.mels} bands at ${recipe.rate / 1000} kHz`;
}

/** @param {HTMLButtonElement} button */
function toggle(button) {
  const wasPlaying = playing?.button === button;
  stop();
  if (wasPlaying || !clip) return;
  const player = new Player(clip.recipe.rate);
  const whole = button === playOriginal ? clip.original : undefined;
  for (const piece of whole ? [whole] : clip.pieces) player.add(piece);
  playing = { player, button };
  button.ariaPressed = "true";
  playhead.hidden = false;
  const length = whole?.length ?? clip.length;
  const follow = () => {
    if (playing?.player !== player) return;
    playhead.style.left = `${(100 * player.position) / length}%`;
    if (player.position < length) requestAnimationFrame(follow);
    else stop();
  };
  follow();
}

function stop() {
  playing?.player.stop();
  playing = undefined;
  playCopy.ariaPressed = playOriginal.ariaPressed = "false";
  playhead.hidden = true;
}

worker.addEventListener("error", () =>
  complain({ cause: "The vocoder could not be loaded.", help: "Serve this page together with the folder above it." }),
);

worker.addEventListener(
  "message",
  (/** @type {MessageEvent<import("./worker.js").Report & {id?: number}>} */ event) => {
    const report = event.data;
    if (report.id !== undefined && report.id !== job?.id) return;
    if (report.type === "problem") {
      complain(report);
    } else if (report.type === "recipes") {
      for (const { name, mels, rate } of report.recipes.toSorted((a, b) => a.name.localeCompare(b.name))) {
        recipeList.add(new Option(`${name} · ${mels} bands, ${rate / 1000} kHz`, name));
      }
    } else if (report.type === "fits") {
      for (const option of recipeList.options)
        option.disabled = option.value !== "" && !report.names.includes(option.value);
    } else if (report.type === "decode" && job) {
      sendDecoded(job, report.rate);
    } else if (report.type === "begin" && job) {
      begin(job.file, report);
    } else if (report.type === "piece" && clip) {
      clip.pieces.push(report.samples);
      clip.spectrogram.add(report.mel);
      clip.waveform.add(report.samples);
      if (playing?.button === playCopy) playing.player.add(report.samples);
    } else if (report.type === "end" && clip) {
      const speed = clip.length / clip.recipe.rate / Math.max(report.seconds, 0.001);
      status.textContent = `${summary(clip)} · spoken at ${speed.toFixed(speed < 10 ? 1 : 0)}× real time`;
      save.href = URL.createObjectURL(report.wav);
      save.hidden = false;
    }
  },
);

fileInput.addEventListener("change", () => {
  startAnother(fileInput.files?.[0]);
  // Or choosing the same file again would be no change.
  fileInput.value = "";
});
for (const setting of [recipeList, f0Input]) setting.addEventListener("change", () => start(job?.file));
for (const button of [playCopy, playOriginal]) button.addEventListener("click", () => toggle(button));
element("sample", HTMLButtonElement).addEventListener("click", async () => {
  const response = await fetch("sample.flac");
  startAnother(new File([await response.blob()], "sample.flac"));
});

// The whole window takes a drop, since a browser would leave the page for a file that misses the box.
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  startAnother(event.dataTransfer?.files[0]);
});
