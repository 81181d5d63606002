//! Both models in plain candle with autograd: the definition that the fused kernels are tested against.
