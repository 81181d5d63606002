//! Complex numbers whose parts are vectors: one number in each lane.

use std::ops::{Add, Mul, Sub};

use super::simd::{Simd, Vector};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<T> {
    pub re: T,
    pub im: T,
}

#[inline(always)]
pub fn complex<T>(re: T, im: T) -> Complex<T> {
    Complex { re, im }
}

/// The same number in every lane.
#[inline(always)]
pub fn splat<S: Simd>(simd: S, [re, im]: [f32; 2]) -> Complex<S::Vector> {
    complex(simd.splat(re), simd.splat(im))
}

/// Aligned `values` as a vector of real parts, then one of imaginary parts, and so on.
#[inline(always)]
pub fn complexes<S: Simd>(simd: S, values: &[f32]) -> &[Complex<S::Vector>] {
    let vectors = simd.vectors(values);
    // SAFETY: a `Complex` is two vectors, with no padding.
    unsafe { std::slice::from_raw_parts(vectors.as_ptr().cast(), vectors.len() / 2) }
}

#[inline(always)]
pub fn complexes_mut<S: Simd>(simd: S, values: &mut [f32]) -> &mut [Complex<S::Vector>] {
    let vectors = simd.vectors_mut(values);
    // SAFETY: as in `complexes`.
    unsafe { std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), vectors.len() / 2) }
}

impl<V: Vector> Complex<V> {
    #[inline(always)]
    pub fn scaled(self, factor: V) -> Self {
        complex(self.re * factor, self.im * factor)
    }

    /// `self × factor + addend`.
    #[inline(always)]
    pub fn scale_add(self, factor: V, addend: Self) -> Self {
        complex(self.re.mul_add(factor, addend.re), self.im.mul_add(factor, addend.im))
    }

    /// `self × conj(other)`.
    #[inline(always)]
    pub fn mul_conj(self, other: Self) -> Self {
        complex(self.re.mul_add(other.re, self.im * other.im), self.im.mul_sub(other.re, self.re * other.im))
    }

    /// The real part of [`Self::mul_conj`].
    #[inline(always)]
    pub fn dot(self, other: Self) -> V {
        self.re.mul_add(other.re, self.im * other.im)
    }

    /// `|self|² + epsilon`.
    #[inline(always)]
    pub fn power(self, epsilon: V) -> V {
        self.re.mul_add(self.re, self.im.mul_add(self.im, epsilon))
    }

    /// `self − i × other` and `self + i × other`.
    #[inline(always)]
    pub fn sub_add_i(self, other: Self) -> (Self, Self) {
        (complex(self.re + other.im, self.im - other.re), complex(self.re - other.im, self.im + other.re))
    }

    /// [`Vector::lanes_from`] of both parts.
    #[inline(always)]
    pub fn lanes_from(self, next: Self, first: usize) -> Self {
        complex(self.re.lanes_from(next.re, first), self.im.lanes_from(next.im, first))
    }

    #[inline(always)]
    pub fn where_positive(self, test: V) -> Self {
        complex(self.re.where_positive(test), self.im.where_positive(test))
    }
}

impl<V: Vector> Add for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        complex(self.re + other.re, self.im + other.im)
    }
}

impl<V: Vector> Sub for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        complex(self.re - other.re, self.im - other.im)
    }
}

impl<V: Vector> Mul for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        complex(self.re.mul_sub(other.re, self.im * other.im), self.re.mul_add(other.im, self.im * other.re))
    }
}
