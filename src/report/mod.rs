//! What a run shows: progress, metrics and pictures.

pub mod visual;
