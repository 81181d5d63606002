//! A tensor of the graph. Each operation on it adds a node.

use std::ops::{Add, Div, Mul, Range, Sub};

use super::file::Attribute::{self, Int, Ints, Text};
use super::file::{Element, Graph};

#[derive(Clone, Copy)]
pub struct Value<'a> {
    graph: &'a Graph,
    number: usize,
}

impl<'a> Value<'a> {
    /// A further input of the graph.
    pub fn input(graph: &'a Graph) -> Self {
        Self { graph, number: graph.next() }
    }

    /// Lets a reader of the file find it.
    pub fn name(self, name: &'static str) {
        self.graph.names.borrow_mut().insert(self.number, name);
    }

    /// What tells it from the graph's other values.
    pub fn number(self) -> usize {
        self.number
    }

    /// A constant in the same graph.
    pub fn constant<T: Element>(self, shape: &[usize], values: &[T]) -> Self {
        Self { number: self.graph.add_constant(shape, values), ..self }
    }

    pub fn scalar<T: Element>(self, value: T) -> Self {
        self.constant(&[], &[value])
    }

    pub fn list(self, values: &[i64]) -> Self {
        self.constant(&[values.len()], values)
    }

    /// A constant with one value for each index of the last axis but one.
    pub fn column<T: Element>(self, values: impl IntoIterator<Item = T>) -> Self {
        let values = Vec::from_iter(values);
        self.constant(&[values.len(), 1], &values)
    }

    /// Any operator that has this as its first input, and one output.
    pub fn apply(self, operator: &str, others: &[Self], attributes: &[Attribute]) -> Self {
        let inputs = [self].iter().chain(others).map(|input| input.number).collect();
        Self { number: self.graph.add_node(operator, inputs, attributes), ..self }
    }

    pub fn unary(self, operator: &str) -> Self {
        self.apply(operator, &[], &[])
    }

    pub fn binary(self, operator: &str, other: Self) -> Self {
        self.apply(operator, &[other], &[])
    }

    pub fn cast<T: Element>(self) -> Self {
        self.apply("Cast", &[], &[Int("to", T::TYPE)])
    }

    /// The axis stays, with a length of 1.
    pub fn reduce(self, operator: &str, axis: i64) -> Self {
        self.apply(operator, &[], &[Ints("axes", &[axis])])
    }

    /// A 0 keeps that axis's length, and -1 takes what is left.
    pub fn reshape(self, shape: &[i64]) -> Self {
        self.binary("Reshape", self.list(shape))
    }

    /// Without so many elements at the start and at the end of an axis.
    pub fn trim(self, axis: i64, [start, end]: [usize; 2]) -> Self {
        let end = if end == 0 { i64::MAX } else { -(end as i64) };
        self.slice(axis, start as i64..end)
    }

    /// Negative bounds count from the end.
    pub fn slice(self, axis: i64, range: Range<i64>) -> Self {
        self.apply("Slice", &[range.start, range.end, axis].map(|value| self.list(&[value])), &[])
    }

    pub fn length(self, axis: usize) -> Self {
        self.unary("Shape").binary("Gather", self.scalar(axis as i64))
    }

    /// Of a tensor with four axes. `mode` is `constant`, for zeros, or `edge`.
    pub fn pad(self, axis: usize, [before, after]: [usize; 2], mode: &str) -> Self {
        let mut pads = [0; 8];
        (pads[axis], pads[4 + axis]) = (before as i64, after as i64);
        self.pad_by(self.list(&pads), mode)
    }

    /// `pads` has what goes before each axis, and then what goes after each.
    pub fn pad_by(self, pads: Self, mode: &str) -> Self {
        self.apply("Pad", &[pads], &[Text("mode", mode)])
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Value<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(stringify!($operator), other)
            }
        }

        impl $operator<f32> for Value<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                self.$method(self.scalar(other))
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
