// The report as mod.rs writes it, and the two helpers by which it reaches the page. Text only ever becomes text nodes.

/**
 * @typedef {"mel_l1" | "stoi" | "pitch_cents" | "pitch_misses"} FigureKey
 * @typedef {Record<FigureKey | "delay_ms", number | null> & { level_db: number[] }} Figures
 * @typedef {{ audio: string, picture: string, seconds: number, matched: boolean, figures: Figures | null }} Track
 * @typedef {{ name: string, tracks: Track[] }} Clip A track for each source.
 * @typedef {object} Report
 * @property {number} id Changes with any sound.
 * @property {string} recipe
 * @property {number} rate
 * @property {number[]} bands_hz
 * @property {{ hz: number, height: number }[]} ticks
 * @property {{ name: string, figures: Figures | null }[]} sources The recording, the model, and its rivals.
 * @property {Clip[]} clips
 */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @type {Report} */
export const report = JSON.parse(byId("data").textContent).report;
