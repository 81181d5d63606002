// tanh and sigmoid: the hardware's approximation for bf16 operands, tanhf for f32.
#pragma once
#include "ptx.cuh"

template <class T> DEVICE float tanh_in(float x) { return sizeof(T) == 2 ? tanh_approximate(x) : tanhf(x); }
template <class T> DEVICE float sigmoid_in(float x) { return 0.5f + 0.5f * tanh_in<T>(0.5f * x); }
