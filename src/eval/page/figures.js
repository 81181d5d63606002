// How the figures are written out.

import { element, report } from "./report.js";

/** @typedef {import("./report.js").Figures} Figures */

/**
 * `sign` makes the worse of two values the greater.
 * @type {{ key: import("./report.js").FigureKey, label: string, sign: number, write: (value: number) => string }[]}
 */
export const FIGURES = [
  { key: "mel_l1", label: "mel L1", sign: 1, write: (value) => value.toFixed(3) },
  { key: "stoi", label: "STOI", sign: -1, write: (value) => value.toFixed(3) },
  { key: "pitch_cents", label: "pitch error", sign: 1, write: (value) => `${value.toFixed(1)} cents` },
  { key: "pitch_misses", label: "pitch missed", sign: 1, write: (value) => `${(100 * value).toFixed(1)}%` },
];

/** A level this far off gets the strongest colour. */
const FAR_DB = 6;

/** @param {number} hz */
export function kilohertz(hz) {
  return String(Math.round(hz / 10) / 100);
}

/** @param {number} level */
function signed(level) {
  const size = Math.abs(level).toFixed(1);
  return size === "0.0" ? size : `${level < 0 ? "−" : "+"}${size}`;
}

/** @param {number} band */
function bandName(band) {
  return `${kilohertz(report.bands_hz[band])}–${kilohertz(report.bands_hz[band + 1])}`;
}

/**
 * One copy's figures, as a line.
 * @param {Figures} figures
 */
export function describe(figures) {
  const parts = FIGURES.flatMap(({ key, label, write }) => {
    const value = figures[key];
    return value === null ? [] : [`${label} ${write(value)}`];
  });
  const sizes = figures.level_db.map(Math.abs);
  const worst = sizes.indexOf(Math.max(...sizes));
  parts.push(`${signed(figures.level_db[worst])} dB at ${bandName(worst)} kHz`);
  const delay = figures.delay_ms;
  if (delay === null) parts.push("not in step with the recording");
  else if (Math.abs(delay) >= 0.5) parts.push(`was ${Math.abs(delay).toFixed(0)} ms ${delay > 0 ? "late" : "early"}`);
  return parts.join(" · ");
}

/** @param {number} level */
function levelCell(level) {
  const cell = element("td", { className: level > 0 ? "louder" : "quieter" }, signed(level));
  cell.style.setProperty("--strength", `${50 * Math.min(Math.abs(level) / FAR_DB, 1)}%`);
  return cell;
}

/** The head and the body of the table of means. */
export function meansTable() {
  const bands = report.bands_hz.length - 1;
  const labels = ["", ...FIGURES.map(({ label }) => label), "clips in step"];
  const head = element(
    "thead",
    {},
    element(
      "tr",
      {},
      ...labels.map((label) => element("th", { rowSpan: 2, vAlign: "bottom" }, label)),
      element("th", { colSpan: bands }, "level in dB, by band in kHz"),
    ),
    element("tr", {}, ...Array.from({ length: bands }, (_, band) => element("th", {}, bandName(band)))),
  );
  const rows = report.sources.flatMap(({ name, figures }, source) => {
    if (!figures) return [];
    const cells = FIGURES.map(({ key, sign, write }) => {
      const value = figures[key];
      if (value === null) return element("td", {}, "–");
      const others = report.sources.flatMap((other) => other.figures?.[key] ?? []);
      const isBest = others.length > 1 && others.every((other) => sign * value <= sign * other);
      return element("td", { className: isBest ? "best" : "" }, write(value));
    });
    const inStep = report.clips.filter(({ tracks }) => tracks[source].figures?.delay_ms !== null).length;
    const count = element("td", {}, `${inStep} of ${report.clips.length}`);
    return [
      element("tr", {}, element("th", { scope: "row" }, name), ...cells, count, ...figures.level_db.map(levelCell)),
    ];
  });
  return [head, element("tbody", {}, ...rows)];
}
