// The page in Chromium, once it is built. SCREENSHOT=FILE.png keeps a picture of it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { basename } from "node:path";
import { after, test } from "node:test";
import sirv from "sirv";
import { withPage } from "../../../tests/browser/chromium.js";
import { Vocoder } from "../index.js";
import { assertNative, F0_FILE, inCheckout, MEL_FILE, npy, RECIPE, RECORDING, samplesOf } from "./native.js";

/** @typedef {import("playwright-core").Page} Page */

const server = createServer(sirv(inCheckout("bindings/wasm"))).listen(0, "127.0.0.1");
await once(server, "listening");
after(() => server.close());
const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());

/**
 * Opens the page, and fails if it asks for anything at all once it has loaded.
 * @param {(page: Page) => Promise<void>} use
 */
function withLoadedPage(use) {
  return withPage(
    async (page) => {
      /** @type {string[]} */
      const requests = [];
      page.context().on("request", (request) => requests.push(request.url()));
      await page.goto(`http://127.0.0.1:${port}/page/`);
      await page.locator(`option[value=${RECIPE}]`).waitFor({ state: "attached" });
      // The worker's requests are seen too.
      assert.ok(requests.splice(0).some((url) => url.endsWith(".zlib")));
      await use(page);
      assert.deepEqual(
        requests.filter((url) => !url.startsWith("blob:")),
        [],
      );
    },
    { viewport: { width: 1000, height: 790 } },
  );
}

/**
 * @param {Page} page
 * @param {string} path
 */
async function drop(page, path, contents = readFileSync(path)) {
  const dataTransfer = await page.evaluateHandle(
    ([name, base64]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0))], name));
      return transfer;
    },
    [basename(path), contents.toString("base64")],
  );
  await page.dispatchEvent("#drop", "drop", { dataTransfer });
}

/** @param {Page} page */
async function saved(page) {
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Save WAV").click()]);
  return samplesOf(readFileSync(await download.path()));
}

/**
 * @param {Page} page
 * @param {RegExp} words
 */
async function complains(page, words) {
  await page.getByRole("alert").filter({ hasText: words }).waitFor();
  assert.ok(await page.locator("#result").isHidden());
}

test("a dropped mel file asks for its recipe, and then gives the native samples", (t) =>
  withLoadedPage(async (page) => {
    await drop(page, MEL_FILE);
    await complains(page, /synthetic-02.npy is a mel of 80 × \d+ values. Which recipe made it\?/);
    assert.ok(await page.locator("option[value=vocos]").isDisabled());
    await page.getByLabel("Recipe").selectOption(RECIPE);
    await page.getByLabel("Pitch file").setInputFiles(F0_FILE);
    assertNative(t, await saved(page));
  }));

test("a dropped recording is drawn and played as it streams, and gives the native samples", (t) =>
  withLoadedPage(async (page) => {
    // Notes what is played, and whether the copy was complete by then.
    const played = await page.evaluateHandle(() => {
      /** @type {{first: number, length: number, isComplete: boolean}[]} */
      const pieces = [];
      const start = AudioBufferSourceNode.prototype.start;
      AudioBufferSourceNode.prototype.start = function (when = 0) {
        const isComplete = !document.getElementById("save")?.hidden;
        pieces.push({ first: when * this.context.sampleRate, length: this.buffer?.length ?? 0, isComplete });
        start.call(this, when);
      };
      return pieces;
    });
    await page.getByRole("heading", { name: "melwave" }).click();
    await page.getByLabel("Recipe").selectOption(RECIPE);
    await drop(page, RECORDING);
    const { length } = await saved(page);
    const pieces = await played.jsonValue();
    assert.ok(pieces.length > 3 && pieces.every(({ isComplete }) => !isComplete));
    assert.equal(
      pieces.reduce((sum, piece) => sum + piece.length, 0),
      length,
    );
    assert.ok(pieces.slice(1).every(({ first }, at) => first > pieces[at].first + pieces[at].length - 0.01));

    const difference = await page.evaluate(() => {
      const [given, copy] = [...document.querySelectorAll("canvas")].map(
        (canvas) => canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [],
      );
      return [...given].reduce((sum, value, at) => sum + Math.abs(value - copy[at]), 0) / given.length;
    });
    assert.ok(difference > 0 && difference < 8, `the two pictures differ by ${difference} of 255`);
    if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });

    await page.getByLabel("Pitch file").setInputFiles(F0_FILE);
    assertNative(t, await saved(page));
  }));

test("a wrong file gets a clear message, and the next one is spoken", () =>
  withLoadedPage(async (page) => {
    await drop(page, "<img src=x>.txt", Buffer.from("some notes"));
    await complains(page, /<img src=x>.txt is neither a mel file nor a recording.*Drop a WAV/s);
    await drop(page, "empty.wav", Buffer.alloc(0));
    await complains(page, /empty.wav is empty/);
    await drop(
      page,
      "long.wav",
      Buffer.from((await Vocoder.open({ recipe: { rate: 4000, fmax: 2000 } })).wav(new Float32Array(601 * 4000))),
    );
    await complains(page, /long.wav is over 10 minutes long/);
    await drop(page, "cut.npy", readFileSync(MEL_FILE).subarray(0, 1000));
    await complains(page, /Cannot read the mel file: it is truncated.*Save one array/s);
    await drop(page, "wide.npy", npy(new Float32Array(513 * 9), [513, 9]));
    await complains(page, /513 × 9 values, and no recipe here has as many bands/);
    await drop(page, "decibels.npy", npy(new Float32Array(80 * 40).fill(40), [80, 40]));
    await complains(page, /Which recipe made it/);
    await page.getByLabel("Recipe").selectOption(RECIPE);
    await complains(page, /another scale.*Pick the recipe that made this mel/s);

    await drop(page, MEL_FILE);
    await page
      .getByLabel("Pitch file")
      .setInputFiles({ name: "f0.npy", mimeType: "", buffer: npy(new Float32Array(7), [7]) });
    await complains(page, /The f0 file has 7 values, but the mel has \d+ frames/);
    await drop(page, MEL_FILE);
    assert.ok((await saved(page)).some((sample) => sample > 0.1));
    assert.ok(await page.getByRole("alert").isHidden());
  }));
