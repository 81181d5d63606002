//! A matrix of weights with its biases, packed for the forward and the backward matmul.

use super::Sweep;
use super::tile::Tile;
use super::weight_view::WeightView;
use super::workers::{Shape, Worker, Workers};
use crate::model::Layout;
use melwave_kernels::{Element, Isa, Matrix, Multiplier, Packed, Start, View, ViewMut, elementwise};

/// What takes a copy of its part of the weights before each step.
pub trait Load: Send {
    fn load(&mut self, isa: Isa, weights: &[f32], scratch: &mut Matrix<f32>);
    fn shape(&self) -> Shape;
}

pub struct Linear<E> {
    /// `[outputs, inputs]`.
    view: WeightView,
    /// These are added together.
    bias_views: Vec<WeightView>,
    pub bias: Vec<f32>,
    pub forward: Packed<E>,
    pub backward: Packed<E>,
}

impl<E: Element> Linear<E> {
    pub fn new(view: WeightView) -> Self {
        let bias = vec![0.0; view.shape().0];
        Self { view, bias_views: Vec::new(), bias, forward: Packed::default(), backward: Packed::default() }
    }

    /// `{name}.weight` and `{name}.bias`, with so many `groups` of outputs.
    pub fn named(layout: &Layout, name: &str, groups: usize) -> Self {
        let view = WeightView::matrix(layout.get(&format!("{name}.weight"))).with_row_groups(groups);
        Self::new(view).with_bias(layout, &format!("{name}.bias"))
    }

    pub fn with_bias(mut self, layout: &Layout, name: &str) -> Self {
        self.bias_views.push(WeightView::row(layout.get(name), self.view.row_groups()));
        self
    }

    pub fn outputs(&self) -> usize {
        self.view.shape().0
    }

    pub fn inputs(&self) -> usize {
        self.view.shape().1
    }

    pub fn apply<'a>(
        &self,
        multiplier: &mut Multiplier,
        inputs: View<E>,
        out: &'a mut Matrix<f32>,
    ) -> ViewMut<'a, f32> {
        let mut out = out.reshape(inputs.height(), self.outputs());
        multiplier.multiply(&[(inputs, &self.forward)], Start::Row(&self.bias), out.reborrow());
        out
    }

    /// The gradients of the inputs, from those of the outputs.
    pub fn input_grads<'a>(
        &self,
        multiplier: &mut Multiplier,
        grads: View<E>,
        out: &'a mut Matrix<f32>,
    ) -> ViewMut<'a, f32> {
        let mut out = out.reshape(grads.height(), self.inputs());
        multiplier.multiply(&[(grads, &self.backward)], Start::Zero, out.reborrow());
        out
    }

    /// The shape that [`Self::add_weight_grad`] adds to: the weights' gradient, then any bias's in rows of its own.
    pub fn sum_shape(&self) -> Shape {
        let bias_rows = if self.bias_views.is_empty() { 0 } else { self.outputs().div_ceil(self.inputs()) };
        (self.outputs() + bias_rows, self.inputs())
    }

    /// Adds one tile's gradient to `sum`.
    pub fn add_weight_grad(&self, multiplier: &mut Multiplier, grads: View<E>, inputs: View<E>, mut sum: ViewMut<f32>) {
        multiplier.add_weight_grads(grads, [(inputs, sum.take_rows(self.outputs()))]);
        if !self.bias_views.is_empty() {
            for (row, first) in (0..self.outputs()).step_by(self.inputs()).enumerate() {
                let grads = grads.columns(first..self.outputs().min(first + self.inputs()));
                elementwise::add_rows(multiplier.isa, grads, sum.row(row));
            }
        }
    }

    pub fn add_gradient(&self, sum: View<f32>, gradient: &mut [f32]) {
        let bias: Vec<f32> = (self.outputs()..sum.height()).flat_map(|row| sum.row(row)).copied().collect();
        self.add_to_flat(sum, &bias, gradient);
    }

    /// Adds the gradient of all rows. Each thread takes a strip of the outputs, so a large matrix is never held twice.
    pub fn add_weight_grad_in_strips(
        &self,
        Sweep { workers, tiles, .. }: &mut Sweep<E>,
        grads: View<E>,
        inputs: View<E>,
        sum: &mut Matrix<f32>,
        gradient: &mut [f32],
    ) {
        let mut rest = sum.reshape(self.outputs(), self.inputs());
        let mut bias = vec![0.0; self.outputs()];
        let width = workers.strip_width(self.outputs());
        let strips = bias.chunks_mut(width).enumerate().map(|(strip, bias)| {
            (grads.columns(strip * width..strip * width + bias.len()), rest.take_rows(bias.len()), bias)
        });
        workers.threads.each(strips, |Worker { isa, multiplier, .. }, (grads, mut sum, bias)| {
            sum.fill_zero();
            for tile in *tiles {
                multiplier.forget_prefetches();
                multiplier.prefetch_after(tile.of(grads));
                multiplier.prefetch_after(tile.of(inputs));
                multiplier.add_weight_grads(tile.of(grads), [(tile.of(inputs), sum.reborrow())]);
                elementwise::add_rows(*isa, tile.of(grads), bias);
            }
        });
        self.add_to_flat(sum.view(), &bias, gradient);
    }

    fn add_to_flat(&self, weights: View<f32>, bias: &[f32], gradient: &mut [f32]) {
        self.view.add(weights, gradient);
        self.bias_views.iter().for_each(|view| view.add(View::new(bias, bias.len()), gradient));
    }
}

/// For the small matmuls that run once a frame or once a class, and so can afford f32.
impl Linear<f32> {
    pub fn apply_to_all<E: Element>(&self, workers: &mut Workers<E>, inputs: View<f32>, out: &mut Matrix<f32>) {
        let out = out.reshape(inputs.height(), self.outputs());
        workers.run(&Tile::cover_rows_finely(inputs.height()), out, |worker, tile, out| {
            worker.multiplier.multiply(&[(tile.of(inputs), &self.forward)], Start::Row(&self.bias), out);
        });
    }

    /// Adds to `gradient`, and to the gradients of the inputs if there are any.
    pub fn backward_from_all<E: Element>(
        &self,
        workers: &mut Workers<E>,
        grads: View<f32>,
        (inputs, input_grads): (View<f32>, Option<ViewMut<f32>>),
        gradient: &mut [f32],
    ) {
        if let Some(out) = input_grads {
            workers.run(&Tile::cover_rows_finely(inputs.height()), out, |worker, tile, out| {
                worker.multiplier.multiply(&[(tile.of(grads), &self.backward)], Start::Output, out);
            });
        }
        let tiles = Tile::cover_rows(inputs.height());
        let no_outputs = None::<ViewMut<f32>>;
        let [sum] = workers.sum([self.sum_shape()], &tiles, no_outputs, |worker, tile, _, [sum]| {
            self.add_weight_grad(&mut worker.multiplier, tile.of(grads), tile.of(inputs), sum);
        });
        self.add_gradient(sum, gradient);
    }
}

impl<E: Element> Load for Linear<E> {
    fn shape(&self) -> Shape {
        self.view.shape()
    }

    fn load(&mut self, isa: Isa, weights: &[f32], scratch: &mut Matrix<f32>) {
        self.view.read(weights, scratch);
        self.backward.fill(isa, scratch.view());
        self.forward.fill_transposed(isa, scratch.view());
        self.bias.fill(0.0);
        for view in &self.bias_views {
            view.read(weights, scratch);
            self.bias.iter_mut().zip(scratch.view().row(0)).for_each(|(sum, value)| *sum += value);
        }
    }
}

/// One row for each class.
pub struct Embedding {
    pub view: WeightView,
    pub table: Matrix<f32>,
}

impl Embedding {
    pub fn new(layout: &Layout) -> Self {
        Self { view: WeightView::matrix(layout.get("embed.weight")), table: Matrix::default() }
    }
}

impl Load for Embedding {
    fn shape(&self) -> Shape {
        self.view.shape()
    }

    fn load(&mut self, _: Isa, weights: &[f32], _: &mut Matrix<f32>) {
        self.view.read(weights, &mut self.table);
    }
}
