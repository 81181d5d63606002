// What the visitor can put right, and the page's limits.

/** The page keeps the whole copy, to play it again. */
const MOST_MINUTES = 10;
const MOST_MEGABYTES = 256;
const TOO_LONG = "Cut it shorter, or use melwave's command line, which takes any length.";

export class Problem extends Error {
  /**
   * @param {string} cause
   * @param {string} help
   */
  constructor(cause, help) {
    super(cause);
    this.help = help;
  }
}

/** @param {unknown} error */
export function described(error) {
  if (error instanceof Problem) return { cause: error.message, help: error.help };
  return { cause: `melwave cannot run here: ${error}`, help: "It needs a browser with WebAssembly SIMD." };
}

/** @param {File} file */
export async function contents(file) {
  if (file.size > MOST_MEGABYTES * 1e6) throw new Problem(`${file.name} is over ${MOST_MEGABYTES} MB.`, TOO_LONG);
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Problem(`${file.name} cannot be read.`, "Drop one file, not a folder. If it has changed, drop it again.");
  });
  if (bytes.byteLength === 0) throw new Problem(`${file.name} is empty.`, "Save or download it again.");
  return bytes;
}

/**
 * @param {File} file
 * @param {number} seconds
 */
export function requireShort(file, seconds) {
  if (seconds > 60 * MOST_MINUTES) throw new Problem(`${file.name} is over ${MOST_MINUTES} minutes long.`, TOO_LONG);
}
