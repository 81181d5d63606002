// Recordings, by the browser's own decoders, which a worker cannot reach.

import { contents, Problem, requireShort } from "./problems.js";

/**
 * Seconds, by the file's header, or 0 if that does not say.
 * @param {File} file
 */
async function statedDuration(file) {
  const audio = new Audio(URL.createObjectURL(file));
  await new Promise((resolve) => {
    audio.onloadedmetadata = audio.onerror = resolve;
    // A browser may put off loading what is not played.
    setTimeout(resolve, 1000);
  });
  URL.revokeObjectURL(audio.src);
  return Number.isFinite(audio.duration) ? audio.duration : 0;
}

/**
 * Each channel's samples, at that rate.
 * @param {File} file
 * @param {number} sampleRate
 */
export async function decode(file, sampleRate) {
  // Hours of MP3 are a small file, and gigabytes once decoded.
  requireShort(file, await statedDuration(file));
  const context = new OfflineAudioContext({ length: 1, sampleRate });
  const audio = await context.decodeAudioData(await contents(file)).catch(() => {
    throw new Problem(
      `${file.name} is neither a mel file nor a recording that this browser can decode.`,
      "Drop a WAV, FLAC, MP3 or Ogg file, or a mel saved as .npy, .npz, .safetensors or .pt.",
    );
  });
  return Array.from({ length: audio.numberOfChannels }, (_, channel) => audio.getChannelData(channel));
}
