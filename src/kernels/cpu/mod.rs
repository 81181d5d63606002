//! Kernels for the CPU, compiled once per instruction set and chosen at run time.
