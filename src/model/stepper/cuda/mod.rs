//! Generation on a GPU.
