//! Mels that other programs saved.
