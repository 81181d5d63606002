//! Generation on the CPU.
