//! The LSTM's time loop.
