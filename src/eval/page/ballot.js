// The blind test: who takes part, what the listener chose, and what that shows.

import { report } from "./report.js";

/** The choice of no source. */
export const UNDECIDED = -1;

/**
 * @template T
 * @param {T[]} items
 */
export function shuffled(items) {
  const keyed = items.map((item) => ({ item, key: Math.random() }));
  return keyed.sort((a, b) => a.key - b.key).map(({ item }) => item);
}

/**
 * How often a fair coin gives a split at least as uneven: the two-sided sign test.
 * @param {number} more
 * @param {number} fewer
 */
export function signTest(more, fewer) {
  const tosses = more + fewer;
  let logChance = -tosses * Math.LN2;
  let tail = 0;
  for (let heads = 0; heads <= fewer; heads++) {
    tail += Math.exp(logChance);
    logChance += Math.log((tosses - heads) / (heads + 1));
  }
  return Math.min(2 * tail, 1);
}

/** The sources that most clips can shuffle with the model's copy. */
export function usualEntrants() {
  const isUsual = (/** @type {number} */ source) =>
    2 * report.clips.filter(({ tracks }) => tracks[source].matched).length >= report.clips.length;
  return [...report.sources.keys()].filter(isUsual);
}

/** The choices among one set of sources. The browser keeps them, where it is allowed to. */
export class Ballot {
  /** @type {Map<number, number>} The chosen source, by clip. */
  choices = new Map();

  /** @param {number[]} entrants */
  constructor(entrants) {
    this.entrants = entrants;
    this.key = `melwave ${report.id} ${entrants}`;
    /** The clips in which neither timing nor length tells the entrants apart. */
    this.clips = [...report.clips.keys()].filter(
      (clip) => entrants.length > 1 && entrants.every((source) => report.clips[clip].tracks[source].matched),
    );
    try {
      this.choices = new Map(JSON.parse(localStorage.getItem(this.key) ?? "[]"));
    } catch {
      // Without storage, the choices last as long as the page.
    }
  }

  /**
   * @param {number} clip
   * @param {number} source
   */
  choose(clip, source) {
    this.choices.set(clip, source);
    this.#store();
  }

  forget() {
    this.choices.clear();
    this.#store();
  }

  #store() {
    try {
      localStorage.setItem(this.key, JSON.stringify([...this.choices]));
    } catch {
      // As above.
    }
  }

  /** @param {number} source */
  count(source) {
    return [...this.choices.values()].filter((chosen) => chosen === source).length;
  }

  /** The most chosen first. */
  ranking(sources = this.entrants) {
    const counted = sources.map((source) => ({ name: report.sources[source].name, count: this.count(source) }));
    return counted.sort((a, b) => b.count - a.count);
  }

  /** On the two leading vocoders, or on the only one and the recording. */
  verdict() {
    const vocoders = this.entrants.filter((source) => report.sources[source].figures);
    const [first, second] = this.ranking(vocoders.length > 1 ? vocoders : this.entrants);
    if (first.count === second.count) return `${first.name} and ${second.name} are level.`;
    const chance = signTest(first.count, second.count);
    const p = chance < 0.001 ? "p < 0.001" : `p = ${chance.toFixed(3)}`;
    const weight = chance < 0.05 ? "which is unlikely to be chance" : "which may well be chance";
    return `${first.name} leads ${second.name} by ${first.count} to ${second.count}, ${weight} (sign test, ${p}).`;
  }

  toJSON() {
    const choices = [...this.choices].map(([clip, source]) => ({
      clip: report.clips[clip].name,
      chosen: report.sources[source]?.name ?? null,
    }));
    return { counts: this.ranking(), no_preference: this.count(UNDECIDED), choices };
  }
}
