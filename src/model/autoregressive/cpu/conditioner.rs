//! From mel columns to one vector for each frame edge.

use super::linear::{Linear, Load};
use super::workers::Workers;
use crate::architecture::WINDOW;
use crate::model::autoregressive::Extent;
use crate::model::{Features, Layout, Spec};
use melwave_kernels::{Element, Matrix, View, ViewMut, elementwise};

pub struct Conditioner {
    mean: Vec<f32>,
    std: Vec<f32>,
    /// Only in the first group of layers; the others are given its result.
    convolution: Option<Linear<f32>>,
    projection: Linear<f32>,
    hidden_grads: Matrix<f32>,
}

#[derive(Default)]
pub struct ConditionerTape {
    windows: Matrix<f32>,
    pub hidden: Matrix<f32>,
    pub edges: Matrix<f32>,
}

impl Conditioner {
    /// The projection's outputs are in so many `groups`.
    pub fn new(spec: &Spec, layout: &Layout, groups: usize) -> Self {
        Self {
            mean: spec.mel_mean.clone(),
            std: spec.mel_std.clone(),
            convolution: layout.is_first.then(|| Linear::named(layout, "cond.conv", 1)),
            projection: Linear::named(layout, "cond.proj", groups),
            hidden_grads: Matrix::default(),
        }
    }

    pub fn weights(&mut self) -> impl Iterator<Item = &mut dyn Load> {
        self.convolution.iter_mut().chain([&mut self.projection]).map(|linear| linear as _)
    }

    /// `hidden` comes from an earlier group.
    pub fn forward<E: Element>(
        &self,
        workers: &mut Workers<E>,
        features: &Features,
        hidden: Option<View<f32>>,
        tape: &mut ConditionerTape,
    ) {
        if let Some(convolution) = &self.convolution {
            self.fill_windows(features, tape.windows.zeroed(features.edges(), convolution.inputs()));
            convolution.apply_to_all(workers, tape.windows.view(), &mut tape.hidden);
            elementwise::tanh(workers.isa, tape.hidden.view_mut());
        } else if let Some(hidden) = hidden {
            tape.hidden.reshape(features.edges(), self.projection.inputs()).copy_from(hidden);
        }
        self.projection.apply_to_all(workers, tape.hidden.view(), &mut tape.edges);
    }

    /// Each edge's normalized columns, in the order of the convolution's weights: by band, then by tap.
    fn fill_windows(&self, features: &Features, mut windows: ViewMut<f32>) {
        let mel = View::new(features.mel.host(), self.mean.len());
        let mut first_column = 0;
        for item in &features.items {
            let mut windows = windows.take_rows(item.edges());
            for (edge, tap) in (0..item.edges()).flat_map(|edge| (0..WINDOW).map(move |tap| (edge, tap))) {
                let bands = mel.row(first_column + edge + tap).iter().zip(&self.mean).zip(&self.std);
                for (window, ((value, mean), std)) in windows.row(edge).chunks_exact_mut(WINDOW).zip(bands) {
                    window[tap] = (value - mean) / std;
                }
            }
            first_column += item.columns();
        }
    }

    /// `later` is the hidden layer's gradients from later layers. Returns them with these layers', for earlier ones.
    pub fn backward<E: Element>(
        &mut self,
        workers: &mut Workers<E>,
        tape: &ConditionerTape,
        (edge_grads, later): (View<f32>, Option<View<f32>>),
        gradient: &mut [f32],
    ) -> View<'_, f32> {
        let hidden = tape.hidden.view();
        let mut grads = self.hidden_grads.zeroed(hidden.height(), hidden.width());
        if let Some(later) = later {
            grads.copy_from(later);
        }
        self.projection.backward_from_all(workers, edge_grads, (hidden, Some(grads.reborrow())), gradient);
        if let Some(convolution) = &self.convolution {
            elementwise::tanh_backward(workers.isa, hidden, grads.reborrow());
            convolution.backward_from_all(workers, grads.view(), (tape.windows.view(), None), gradient);
        }
        grads.into_view()
    }

    /// Of every lane's [`ConditionerTape`], and as much again for the gradients of one.
    pub fn bytes(&self, extent: Extent) -> usize {
        let widths =
            [self.convolution.as_ref().map_or(0, Linear::inputs), self.projection.inputs(), self.projection.outputs()];
        (extent.lanes + 1) * widths.map(|width| Matrix::<f32>::bytes(extent.edges, width)).iter().sum::<usize>()
    }
}
