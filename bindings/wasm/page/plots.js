// Pictures of a clip that fill in from the left, as its pieces come.

const MOST_COLUMNS = 1840;
/** From the quietest level to the loudest. */
const COLOURS = ["#0e0d16", "#241a4d", "#6a2478", "#c23e6b", "#ff9350", "#fff3c4"];

/** @param {HTMLCanvasElement} canvas */
function contextOf(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/** The pixels of 256 levels. */
const PALETTE = (() => {
  const context = contextOf(document.createElement("canvas"));
  const gradient = context.createLinearGradient(0, 0, 256, 0);
  for (const [at, colour] of COLOURS.entries()) gradient.addColorStop(at / (COLOURS.length - 1), colour);
  context.fillStyle = gradient;
  context.fillRect(0, 0, 256, 1);
  return new Uint32Array(context.getImageData(0, 0, 256, 1).data.buffer);
})();

export class Spectrogram {
  #context;
  #image;
  #mels;
  #frames;
  #low;
  #high;
  #received = 0;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Float32Array} like A mel of the same length, whose range of values the colours will span.
   * @param {number} mels
   */
  constructor(canvas, like, mels) {
    this.#mels = mels;
    this.#frames = like.length / mels;
    this.#low = like.reduce((least, value) => Math.min(least, value));
    this.#high = like.reduce((most, value) => Math.max(most, value));
    canvas.width = Math.min(this.#frames, MOST_COLUMNS);
    canvas.height = mels;
    this.#context = contextOf(canvas);
    this.#image = this.#context.createImageData(canvas.width, mels);
  }

  /** @param {Float32Array} mel The next frames. */
  add(mel) {
    const { width, data } = this.#image;
    const pixels = new Uint32Array(data.buffer);
    for (let first = 0; first < mel.length; first += this.#mels) {
      const column = Math.floor((this.#received++ * width) / this.#frames);
      for (let band = 0; band < this.#mels; band++) {
        const level = (mel[first + band] - this.#low) / (this.#high - this.#low) || 0;
        pixels[(this.#mels - 1 - band) * width + column] = PALETTE[Math.round(255 * Math.min(1, Math.max(0, level)))];
      }
    }
    this.#context.putImageData(this.#image, 0, 0);
  }
}

export class Waveform {
  #context;
  #length;
  #received = 0;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {number} length In samples.
   */
  constructor(canvas, length) {
    canvas.width = MOST_COLUMNS;
    canvas.height = 176;
    this.#length = length;
    this.#context = contextOf(canvas);
    this.#context.fillStyle = getComputedStyle(canvas).color;
  }

  /** @param {Float32Array} samples The next ones. */
  add(samples) {
    const middle = this.#context.canvas.height / 2;
    const step = Math.ceil(this.#length / MOST_COLUMNS);
    const scale = MOST_COLUMNS / this.#length;
    for (let first = 0; first < samples.length; first += step) {
      const stretch = samples.subarray(first, first + step);
      const top = middle * (1 - stretch.reduce((most, sample) => Math.max(most, sample)));
      const bottom = middle * (1 - stretch.reduce((least, sample) => Math.min(least, sample)));
      this.#context.fillRect(
        Math.floor((this.#received + first) * scale),
        top,
        Math.ceil(step * scale),
        bottom - top + 1,
      );
    }
    this.#received += samples.length;
  }
}
