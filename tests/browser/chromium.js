// Starts the Chromium on PATH, or the browser that CHROMIUM names, for the tests that open a page.

import { chromium } from "playwright-core";
import which from "which";

/**
 * Runs `use` on a new page, and closes the browser after it. Fails if the page threw or logged an error.
 * @param {(page: import("playwright-core").Page) => Promise<void>} use
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function withPage(use, options) {
  const executablePath = await which(process.env.CHROMIUM ?? "chromium");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const page = await browser.newPage(options);
    /** @type {string[]} */
    const errors = [];
    page.on("pageerror", (error) => errors.push(error.stack ?? error.message));
    page.on("console", (message) => {
      if (message.type() === "error") errors.push(`${message.text()} (${message.location().url})`);
    });
    // An error in the page is the likely cause of whatever else went wrong, so it is the one to report.
    await use(page).finally(() => {
      if (errors.length > 0) throw new Error(`the page reported:\n${errors.join("\n")}`);
    });
  } finally {
    await browser.close();
  }
}
