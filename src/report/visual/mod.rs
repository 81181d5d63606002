//! Pictures and TensorBoard events.
