//! The few tensor operations in which a model's readable forward pass is written once. candle runs them, with
//! gradients, and ONNX writes them down.
//!
//! A tensor has four axes, of which the first is the batch and the last is time. Neither length need be known, and
//! smaller tensors broadcast as in NumPy.

mod candle;
mod onnx;
mod stream;

use std::ops::{Add, Div, Mul, Sub};

pub use self::candle::Candle;
pub use self::stream::{StreamGraph, Streamed};

/// What lies beyond the end of an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Zeros,
    Edge,
}

/// An operation, whose inputs are listed in its comment where there are several.
#[derive(Clone, Copy)]
pub enum Op<'a> {
    /// Its input only says where the constant is to live.
    Constant {
        shape: &'a [usize],
        values: &'a [f32],
    },
    Add,
    Sub,
    Mul,
    Div,
    Maximum,
    AddScalar(f32),
    MulScalar(f32),
    Abs,
    Exp,
    Log,
    Sqrt,
    Sigmoid,
    Sin,
    Cos,
    Round,
    /// 1 where a value is above 0, and else 0.
    IsPositive,
    Clamp {
        least: f32,
        most: f32,
    },
    /// The axis stays, with a length of 1.
    Mean {
        axis: usize,
    },
    SumOfSquares {
        axis: usize,
    },
    Max {
        axis: usize,
    },
    /// The index of a largest value, as a float.
    ArgMax {
        axis: usize,
    },
    /// A 0 keeps that axis's length, and -1 takes what is left.
    Reshape(&'a [i64]),
    Permute(&'a [usize]),
    Concat {
        axis: usize,
    },
    Gather {
        axis: usize,
        indices: &'a [usize],
    },
    /// Leaves out so many elements at the start and at the end.
    Trim {
        axis: usize,
        ends: [usize; 2],
    },
    /// Adds so many elements at the start and at the end.
    Pad {
        axis: usize,
        ends: [usize; 2],
        fill: Fill,
    },
    /// Each element takes the value of the one after it.
    Next {
        axis: usize,
        fill: Fill,
    },
    /// A `[rows, columns]` matrix, or one for each channel, and the `[batch, channels, columns, time]` that it multiplies.
    MatMul,
    /// `[batch, channels, rows, time]`, and a filter for each channel: `[channels, 1, rows, time]`. It is centred on
    /// its row, and time gets so many zeros at each end.
    Depthwise {
        shape: [usize; 4],
        time_pad: usize,
    },
}

/// How an operation is run or written down.
pub trait Backend: Clone {
    fn apply(op: Op, inputs: &[&Self]) -> Self;
}

#[derive(Clone)]
pub struct Tensor<B>(pub B);

impl<B: Backend> Tensor<B> {
    fn apply(&self, op: Op, others: &[&Self]) -> Self {
        let inputs: Vec<&B> = std::iter::once(&self.0).chain(others.iter().map(|other| &other.0)).collect();
        Self(B::apply(op, &inputs))
    }

    /// A constant on the same device, or in the same graph.
    pub fn constant(&self, shape: &[usize], values: &[f32]) -> Self {
        self.apply(Op::Constant { shape, values }, &[])
    }

    /// A constant with one value for each index of the last axis but one.
    pub fn column(&self, values: impl IntoIterator<Item = f32>) -> Self {
        let values = Vec::from_iter(values);
        self.constant(&[values.len(), 1], &values)
    }

    pub fn abs(&self) -> Self {
        self.apply(Op::Abs, &[])
    }

    pub fn exp(&self) -> Self {
        self.apply(Op::Exp, &[])
    }

    pub fn log(&self) -> Self {
        self.apply(Op::Log, &[])
    }

    pub fn sqrt(&self) -> Self {
        self.apply(Op::Sqrt, &[])
    }

    pub fn sigmoid(&self) -> Self {
        self.apply(Op::Sigmoid, &[])
    }

    pub fn sin(&self) -> Self {
        self.apply(Op::Sin, &[])
    }

    pub fn cos(&self) -> Self {
        self.apply(Op::Cos, &[])
    }

    pub fn round(&self) -> Self {
        self.apply(Op::Round, &[])
    }

    pub fn is_positive(&self) -> Self {
        self.apply(Op::IsPositive, &[])
    }

    pub fn maximum(&self, other: &Self) -> Self {
        self.apply(Op::Maximum, &[other])
    }

    pub fn max(&self, axis: usize) -> Self {
        self.apply(Op::Max { axis }, &[])
    }

    pub fn arg_max(&self, axis: usize) -> Self {
        self.apply(Op::ArgMax { axis }, &[])
    }

    /// Of positive values.
    pub fn powf(&self, exponent: f32) -> Self {
        (self.log() * exponent).exp()
    }

    pub fn silu(&self) -> Self {
        self * self.sigmoid()
    }

    pub fn clamp(&self, least: f32, most: f32) -> Self {
        self.apply(Op::Clamp { least, most }, &[])
    }

    pub fn mean(&self, axis: usize) -> Self {
        self.apply(Op::Mean { axis }, &[])
    }

    pub fn sum_of_squares(&self, axis: usize) -> Self {
        self.apply(Op::SumOfSquares { axis }, &[])
    }

    /// Reshapes to `[batch, channels, rows, what is left]`.
    pub fn with_rows(&self, channels: usize, rows: usize) -> Self {
        self.reshape(&[0, channels as i64, rows as i64, -1])
    }

    pub fn reshape(&self, shape: &[i64]) -> Self {
        self.apply(Op::Reshape(shape), &[])
    }

    pub fn permute(&self, axes: &[usize]) -> Self {
        self.apply(Op::Permute(axes), &[])
    }

    pub fn concat(parts: &[Self], axis: usize) -> Self {
        parts[0].apply(Op::Concat { axis }, &Vec::from_iter(&parts[1..]))
    }

    pub fn gather(&self, axis: usize, indices: impl IntoIterator<Item = usize>) -> Self {
        self.apply(Op::Gather { axis, indices: &Vec::from_iter(indices) }, &[])
    }

    pub fn trim(&self, axis: usize, ends: [usize; 2]) -> Self {
        if ends == [0, 0] { self.clone() } else { self.apply(Op::Trim { axis, ends }, &[]) }
    }

    pub fn pad(&self, axis: usize, ends: [usize; 2]) -> Self {
        self.pad_with(axis, ends, Fill::Zeros)
    }

    pub fn pad_with(&self, axis: usize, ends: [usize; 2], fill: Fill) -> Self {
        if ends == [0, 0] { self.clone() } else { self.apply(Op::Pad { axis, ends, fill }, &[]) }
    }

    /// Each element takes the value of the one before it on `axis`, and the first is 0.
    pub fn previous(&self, axis: usize) -> Self {
        self.previous_with(axis, Fill::Zeros)
    }

    pub fn previous_with(&self, axis: usize, fill: Fill) -> Self {
        self.pad_with(axis, [1, 0], fill).trim(axis, [0, 1])
    }

    pub fn next(&self, axis: usize) -> Self {
        self.next_with(axis, Fill::Zeros)
    }

    pub fn next_with(&self, axis: usize, fill: Fill) -> Self {
        self.apply(Op::Next { axis, fill }, &[])
    }

    pub fn matmul(&self, columns: &Self) -> Self {
        self.apply(Op::MatMul, &[columns])
    }

    pub fn depthwise(&self, filters: &Self, shape: [usize; 4], time_pad: usize) -> Self {
        self.apply(Op::Depthwise { shape, time_pad }, &[filters])
    }
}

/// Each operator, between tensors that are owned or borrowed, and with a number on the right.
macro_rules! operator {
    ($name:ident, $method:ident, |$number:ident| $with_number:expr) => {
        operator!(Tensor<B>, $name, $method, $number, $with_number);
        operator!(&Tensor<B>, $name, $method, $number, $with_number);
    };
    ($left:ty, $name:ident, $method:ident, $number:ident, $with_number:expr) => {
        impl<B: Backend> $name<&Tensor<B>> for $left {
            type Output = Tensor<B>;

            fn $method(self, other: &Tensor<B>) -> Tensor<B> {
                self.apply(Op::$name, &[other])
            }
        }

        impl<B: Backend> $name<Tensor<B>> for $left {
            type Output = Tensor<B>;

            fn $method(self, other: Tensor<B>) -> Tensor<B> {
                self.apply(Op::$name, &[&other])
            }
        }

        impl<B: Backend> $name<f32> for $left {
            type Output = Tensor<B>;

            fn $method(self, $number: f32) -> Tensor<B> {
                self.apply($with_number, &[])
            }
        }
    };
}

operator!(Add, add, |number| Op::AddScalar(number));
operator!(Sub, sub, |number| Op::AddScalar(-number));
operator!(Mul, mul, |number| Op::MulScalar(number));
operator!(Div, div, |number| Op::MulScalar(number.recip()));

#[derive(Clone)]
pub struct Complex<B> {
    pub re: Tensor<B>,
    pub im: Tensor<B>,
}

impl<B: Backend> Complex<B> {
    /// The unit vectors at these angles.
    pub fn polar(angle: &Tensor<B>) -> Self {
        Self { re: angle.cos(), im: angle.sin() }
    }

    pub fn map(&self, each: impl Fn(&Tensor<B>) -> Tensor<B>) -> Self {
        Self { re: each(&self.re), im: each(&self.im) }
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self { re: &self.re + &other.re, im: &self.im + &other.im }
    }

    pub fn minus(&self, other: &Self) -> Self {
        Self { re: &self.re - &other.re, im: &self.im - &other.im }
    }

    pub fn times(&self, other: &Self) -> Self {
        Self { re: &self.re * &other.re - &self.im * &other.im, im: &self.re * &other.im + &self.im * &other.re }
    }

    pub fn times_conjugate(&self, other: &Self) -> Self {
        Self { re: &self.re * &other.re + &self.im * &other.im, im: &self.im * &other.re - &self.re * &other.im }
    }

    pub fn scaled(&self, factor: &Tensor<B>) -> Self {
        self.map(|part| part * factor)
    }

    pub fn over(&self, divisor: &Tensor<B>) -> Self {
        self.map(|part| part / divisor)
    }

    pub fn power(&self) -> Tensor<B> {
        &self.re * &self.re + &self.im * &self.im
    }

    /// `epsilon` is added under the square root.
    pub fn modulus(&self, epsilon: f32) -> Tensor<B> {
        (self.power() + epsilon).sqrt()
    }
}
