//! The training loop, its replicas and its checkpoints.
