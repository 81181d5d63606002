// Uses the page that `melwave eval --report` wrote, as a listener does. tests/cli/eval.rs runs it:
//
//     node tests/browser/report.js FOLDER CLIP_NAME...

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { withPage } from "./chromium.js";

const [folder, ...names] = process.argv.slice(2);
const SOURCES = ["Recording", "model", "theirs"];

/** @typedef {import("playwright-core").Page} Page */

/** @param {Page} page */
function sounds(page) {
  return page.$$eval("audio", (all) =>
    all.map((sound) => ({ address: sound.getAttribute("src"), time: sound.currentTime, paused: sound.paused })),
  );
}

/**
 * Waits until that row, and no other, has played on from `seconds`. Returns where it had started.
 * @param {Page} page
 * @param {number} row
 * @param {number} seconds
 */
async function hear(page, row, seconds) {
  const started = await page.waitForFunction(
    ([row, seconds]) => {
      const all = [...document.querySelectorAll("audio")];
      const { played } = all[row];
      const isAlone = all.every((sound, own) => own === row || sound.paused);
      return isAlone && played.length > 0 && played.end(played.length - 1) > seconds && [played.start(0)];
    },
    [row, seconds],
  );
  return /** @type {number[]} */ (await started.jsonValue())[0];
}

/** @param {Page} page */
async function switchesAtTheSamePlace(page) {
  await page.keyboard.press("Space");
  await hear(page, 0, 0.1);
  await page.keyboard.press("Space");
  // However long that took, a place well inside the clip.
  await page.$eval("audio", (sound) => {
    sound.currentTime = 0.5;
  });
  await page.keyboard.press("3");
  assert.ok(Math.abs((await hear(page, 2, 0.6)) - 0.5) < 0.01);
}

/** @param {Page} page */
async function showsNamesAsText(page) {
  assert.deepEqual(await page.locator("#clips bdi").allTextContents(), names);
  assert.deepEqual(await page.locator(".pick bdi").allTextContents(), SOURCES);
  await page.keyboard.press("j");
  assert.equal(await page.textContent("#name"), names[1]);
  await page.waitForFunction(() => [...document.images].every((image) => image.naturalWidth > 0));
  assert.equal(await page.locator("img").count(), SOURCES.length);
  await page.getByLabel("Find a clip").fill("É声");
  assert.deepEqual(await page.locator("#clips bdi").allTextContents(), [names[1]]);
  await page.getByLabel("Find a clip").fill("");
}

/** @param {Page} page */
async function countsBlindChoices(page) {
  /** @type {import("../../src/eval/page/report.js").Report} */
  const report = JSON.parse(await page.locator("#data").innerHTML()).report;
  const theirs = report.clips.map(({ tracks }) => tracks[2].audio);
  const theirRow = async () => (await sounds(page)).findIndex(({ address }) => theirs.includes(address ?? ""));

  const rows = new Set();
  for (let tries = 0; rows.size < SOURCES.length; tries++) {
    assert.ok(tries < 100, "a source gets to every row");
    await page.getByRole("button", { name: "Blind test" }).click();
    rows.add(await theirRow());
  }
  const markup = await page.locator("#tracks").innerHTML();
  assert.doesNotMatch(markup, /Recording|model|theirs|<img|STOI/);
  assert.ok(await page.locator("#summary").isHidden());

  await page.getByRole("button", { name: `Choose ${(await theirRow()) + 1}` }).click();
  assert.equal(await page.textContent("#progress"), "1 of 3 clips judged.");
  assert.equal(await page.textContent("#tally"), "");
  const row = await theirRow();
  await page.keyboard.press(String(row + 1));
  await hear(page, row, 0.1);
  await page.keyboard.press("c");
  await page.keyboard.press("0");

  await page.reload();
  await page.getByRole("button", { name: "Blind test" }).click();
  assert.deepEqual(await page.locator("#tally tr").allTextContents(), [
    "theirs2",
    "Recording0",
    "model0",
    "No preference1",
  ]);
  assert.match(await page.innerText("#verdict"), /theirs leads model by 2 to 0, which may well be chance.*p = 0.500/);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Save as JSON").click()]);
  const { choices } = JSON.parse(await readFile(await download.path(), "utf8"));
  assert.deepEqual(choices[0], { clip: names[1], chosen: "theirs" });

  await page.getByLabel("Recording").uncheck();
  assert.equal(await page.textContent("#progress"), "0 of 3 clips judged.");
  assert.equal((await sounds(page)).length, 2);
}

await withPage(
  async (page) => {
    page.on("request", (request) => assert.match(request.url(), /^(file|data):/));
    await page.goto(pathToFileURL(join(folder, "index.html")).href);
    await switchesAtTheSamePlace(page);
    await showsNamesAsText(page);
    await countsBlindChoices(page);
  },
  { offline: true },
);

// On a phone, and from a server that sends only whole files.
await withPage(
  async (page) => {
    await page.route("**", (route) => route.fulfill({ path: join(folder, new URL(route.request().url()).pathname) }));
    await page.goto("http://localhost/index.html");
    await switchesAtTheSamePlace(page);
    await page.keyboard.press("j");
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  },
  { viewport: { width: 360, height: 740 } },
);
