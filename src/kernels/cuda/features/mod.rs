//! STFT, mel projection and mu-law on a GPU.
