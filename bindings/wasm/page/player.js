// Plays a clip whose later pieces may still be on their way.

/** So long before a piece is due, the audio thread has to know of it. */
const LEAD_SECONDS = 0.1;

export class Player {
  #context;
  /** The sample of the context's clock at which the next piece begins. */
  #next = 0;
  #queued = 0;

  /** @param {number} rate At the clip's own rate, pieces join without a click. */
  constructor(rate) {
    this.#context = new AudioContext({ sampleRate: rate });
  }

  /** @param {Float32Array} samples */
  add(samples) {
    const { sampleRate, currentTime, destination } = this.#context;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate });
    buffer.getChannelData(0).set(samples);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(destination);
    // The first piece, or one that comes late.
    if (this.#next <= (currentTime + LEAD_SECONDS / 4) * sampleRate) {
      this.#next = Math.ceil((currentTime + LEAD_SECONDS) * sampleRate);
    }
    source.start(this.#next / sampleRate);
    this.#next += samples.length;
    this.#queued += samples.length;
  }

  /** How many samples have been played. */
  get position() {
    const waiting = this.#next - this.#context.currentTime * this.#context.sampleRate;
    return Math.max(0, this.#queued - Math.max(0, waiting));
  }

  stop() {
    this.#context.close();
  }
}
