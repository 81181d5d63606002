//! Sample-by-sample generation.
