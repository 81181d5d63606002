// Plays one of a clip's tracks, and switches to another at the same place.

import { element } from "./report.js";

export class Player {
  /** @type {HTMLAudioElement[]} */
  sounds = [];
  current = 0;
  isLooping = false;
  /** @type {{ start: number, end: number } | null} The seconds that repeat, if not all. */
  stretch = null;
  /** Settles when every sound has its address. */
  #addressed = Promise.resolve();

  /**
   * @param {() => void} onChange
   * @param {(address: string) => void} onMissing
   */
  constructor(onChange, onMissing) {
    this.onChange = onChange;
    this.onMissing = onMissing;
  }

  get sound() {
    return this.sounds[this.current];
  }

  get isPlaying() {
    return this.sounds.length > 0 && !this.sound.paused;
  }

  /** @param {string[]} addresses */
  load(addresses) {
    for (const sound of this.sounds) {
      sound.onerror = null;
      URL.revokeObjectURL(sound.src);
      sound.removeAttribute("src");
      sound.load();
    }
    this.current = 0;
    this.stretch = null;
    this.sounds = addresses.map((address) =>
      element("audio", {
        preload: "auto",
        onplay: this.onChange,
        onpause: this.onChange,
        ontimeupdate: this.onChange,
        onended: () => this.#repeat(),
        onerror: () => this.onMissing(address),
      }),
    );
    const sounds = this.sounds;
    this.#addressed = Promise.all(addresses.map(seekable)).then((sources) => {
      for (const [index, source] of sources.entries()) sounds[index].src = source;
    });
  }

  async play() {
    await this.#addressed;
    // It is refused when the listener has moved on already, or for a fault that `onMissing` reports.
    await this.sound.play().catch(() => {});
  }

  toggle() {
    if (this.isPlaying) this.sound.pause();
    else this.play();
  }

  /**
   * Plays that track from where the last one was. A finished one leaves off at the start.
   * @param {number} index
   */
  switchTo(index, seconds = this.sound.ended ? 0 : this.sound.currentTime) {
    if (index >= this.sounds.length) return;
    this.sound.pause();
    this.current = index;
    // A shorter track may have ended by then.
    this.seek(seconds >= this.sound.duration ? 0 : seconds);
    this.play();
  }

  /** @param {number} seconds */
  seek(seconds) {
    this.sound.currentTime = Math.max(seconds, 0);
    this.onChange();
  }

  /**
   * @param {boolean} isLooping
   * @param {Player["stretch"]} stretch
   */
  loop(isLooping, stretch = null) {
    this.isLooping = isLooping;
    this.stretch = stretch;
    this.onChange();
  }

  /** To be called often while it plays. */
  keepInStretch() {
    if (this.stretch && this.isPlaying && this.sound.currentTime >= this.stretch.end) this.#repeat();
  }

  #repeat() {
    if (this.isLooping) this.switchTo(this.current, this.stretch?.start ?? 0);
  }
}

/**
 * A browser cannot seek in what a simple server such as Python's sends, unless it holds the whole. From a disk it can,
 * and may not fetch.
 * @param {string} address
 */
async function seekable(address) {
  if (location.protocol === "file:") return address;
  return fetch(address).then(
    async (response) => URL.createObjectURL(await response.blob()),
    () => address,
  );
}
