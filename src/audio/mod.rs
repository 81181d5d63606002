//! Decoding, resampling, mu-law and WAV output.
