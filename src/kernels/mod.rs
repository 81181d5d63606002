//! The kernels that only training, WaveNet and the LSTM need. They work on tiles of a few hundred rows, which stay in
//! cache from one kernel to the next.

pub mod flat;
pub mod generate;
pub mod softmax;
