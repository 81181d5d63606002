//! The stack of gated layers: one kernel a layer where there is one for the shape, and products otherwise.

use anyhow::Result;

use super::sources::Sources;
use crate::kernels::cuda::wavenet::{Layer, LayerGradients, LayerKernels, PIECE_ROWS, SplitGradient};
use crate::kernels::cuda::{
    BiasSlot, Edges, Engine, Finish, GradientSlot, Matrix, MatrixSlot, Moments, PlainRows, Plan, Storage,
};
use crate::model::fused_cuda::conditioner::ConditionerWork;
use crate::model::fused_cuda::linear::Machine;

struct LayerSlots {
    dilation: usize,
    has_residual: bool,
    gate: MatrixSlot,
    residual: MatrixSlot,
    residual_bias: BiasSlot,
    gate_gradient: GradientSlot,
    residual_gradient: GradientSlot,
    /// The transposed forms, only where a product reads them.
    gate_going_back: Option<MatrixSlot>,
    residual_going_back: Option<MatrixSlot>,
}

pub struct Layers {
    width: usize,
    slots: Vec<LayerSlots>,
    kernels: Option<LayerKernels>,
}

/// What a forward pass leaves for the backward pass.
pub struct Activations<'a> {
    /// Each layer's input side by side, and then the stack's output. When only scoring, two columns take turns.
    pub xs: Matrix<'a>,
    pub zs: Matrix<'a>,
    pub conditioning: &'a ConditionerWork,
}

/// Needed only during one backward pass, so all lanes share it.
pub struct Scratch {
    x_gradients: Storage,
    sums_gradient: Storage,
    pub moments: Moments,
}

impl Scratch {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self { x_gradients: engine.storage()?, sums_gradient: engine.storage()?, moments: Moments::new(engine)? })
    }

    /// The gradient of the stack's input, after [`Layers::backward`].
    pub fn input_gradient(&self, layers: &Layers) -> Matrix<'_> {
        self.x_gradients.view().group(0, layers.width)
    }
}

impl Layers {
    pub fn new(plan: &mut Plan, engine: &Engine, sources: Sources, hop: usize) -> Result<Self> {
        let kernels = LayerKernels::find(engine, sources.width(), hop)?;
        let slots = sources.layout.layers.clone().map(|layer| {
            let (gate, residual) = (sources.gate(layer), sources.residual(layer));
            let parts = |source| kernels.as_ref().map_or_else(|| engine.outer_parts(source), |kernels| kernels.parts);
            let reaches_x = kernels.as_ref().is_some_and(LayerKernels::reaches_x);
            LayerSlots {
                dilation: sources.shape.dilation(layer),
                has_residual: layer + 1 < sources.shape.layers,
                gate: plan.matrix(&gate),
                residual: plan.matrix(&residual),
                residual_bias: plan.bias(&residual),
                gate_gradient: plan.gradient(&gate, parts(&gate)),
                residual_gradient: plan.gradient(&residual, parts(&residual)),
                gate_going_back: (!reaches_x).then(|| plan.matrix(&sources.gate_going_back(layer))),
                residual_going_back: kernels.is_none().then(|| plan.matrix(&residual.transposed())),
            }
        });
        Ok(Self { width: sources.width(), slots: slots.collect(), kernels })
    }

    /// The columns that [`Activations::xs`] needs.
    pub fn x_channels(&self, training: bool) -> usize {
        let kept = self.slots.iter().filter(|slots| slots.has_residual).count() + 1;
        self.width * if training { kept } else { 2 }
    }

    pub fn z_channels(&self) -> usize {
        self.width * self.slots.len()
    }

    /// The input of the stage's layer `index`.
    pub fn x<'a>(&self, xs: Matrix<'a>, index: usize) -> Matrix<'a> {
        xs.group(index % (xs.channels() / self.width), self.width)
    }

    pub fn output<'a>(&self, xs: Matrix<'a>) -> Matrix<'a> {
        self.x(xs, self.slots.len())
    }

    fn layer<'a>(&self, on: &'a Machine, kept: &Activations<'a>, index: usize) -> Layer<'a> {
        let (slots, sums, time) = (&self.slots[index], 2 * self.width, &kept.conditioning.time);
        Layer {
            x: self.x(kept.xs, index),
            z: kept.zs.group(index, self.width),
            gate_weights: on.weights.matrix(slots.gate),
            residual_weights: on.weights.matrix(slots.residual),
            residual_bias: on.weights.bias(slots.residual_bias),
            time: time.timeline(),
            edges: Edges::new(&kept.conditioning.edges, time, index * sums..(index + 1) * sums),
            dilation: slots.dilation,
        }
    }

    pub fn forward(&self, on: &Machine, kept: &Activations) -> Result<()> {
        for (index, slots) in self.slots.iter().enumerate() {
            let (layer, next_x) = (self.layer(on, kept, index), slots.has_residual.then(|| self.x(kept.xs, index + 1)));
            if let Some(kernels) = &self.kernels {
                kernels.forward(&on.engine, &layer, next_x)?;
                continue;
            }
            on.engine.gate(&layer, None)?;
            if let Some(next_x) = next_x {
                let finish = Finish { bias: Some(layer.residual_bias), addend: Some(layer.x), ..Finish::default() };
                on.engine.product(layer.z, layer.residual_weights, finish, next_x)?;
            }
        }
        Ok(())
    }

    /// `kept.zs` holds the gradients from the skip connections, and `from_next` that of the stack's output, if it has one.
    pub fn backward(
        &self,
        on: &Machine,
        kept: &Activations,
        from_next: Option<PlainRows>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let time = &kept.conditioning.time;
        let piece_rows = if self.kernels.is_some() { PIECE_ROWS } else { time.hop };
        scratch.moments.reshape(time, piece_rows, 2 * self.z_channels())?;
        match &self.kernels {
            Some(kernels) if kernels.reaches_x() => self.backward_whole_layers(on, kernels, kept, from_next, scratch),
            _ => self.backward_through_sums(on, kept, from_next, scratch),
        }
    }

    fn gradients<'a>(&self, on: &'a Machine, moments: &'a Moments, index: usize) -> LayerGradients<'a> {
        let [gate, residual] = [self.slots[index].gate_gradient, self.slots[index].residual_gradient]
            .map(|slot| on.weights.partials(slot));
        LayerGradients { gate, residual, moments, first_moment: index * 2 * self.width }
    }

    fn backward_whole_layers(
        &self,
        on: &Machine,
        kernels: &LayerKernels,
        kept: &Activations,
        from_next: Option<PlainRows>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let both = scratch.x_gradients.reshape(kept.xs.rows(), 2 * self.width)?;
        let ([now, earlier], zeros) = ([0, 1].map(|part| both.group(part, self.width)), both.columns(0..0));
        let mut gradient = SplitGradient { now: zeros, earlier: zeros, rotation: 0 };
        if let Some(plain) = from_next {
            gradient.now = now;
            on.engine.import(plain, now)?;
        }
        for (index, slots) in self.slots.iter().enumerate().rev() {
            let rotation = ((gradient.rotation as usize + slots.dilation) % both.rows()) as u32;
            let (layer, to_previous) = (self.layer(on, kept, index), SplitGradient { now, earlier, rotation });
            kernels.backward(&on.engine, &layer, gradient, to_previous, self.gradients(on, &scratch.moments, index))?;
            gradient = to_previous;
        }
        on.engine.add_rotated(now, earlier, gradient.rotation)
    }

    fn backward_through_sums(
        &self,
        on: &Machine,
        kept: &Activations,
        from_next: Option<PlainRows>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Machine { engine, weights } = on;
        let x_gradient = scratch.x_gradients.reshape(kept.xs.rows(), self.width)?;
        let sums_gradient = scratch.sums_gradient.reshape(kept.xs.rows(), 2 * self.width)?;
        if let Some(plain) = from_next {
            engine.import(plain, x_gradient)?;
        }
        for (index, slots) in self.slots.iter().enumerate().rev() {
            let (layer, out) = (self.layer(on, kept, index), self.gradients(on, &scratch.moments, index));
            let from_next = slots.has_residual.then_some(x_gradient);
            let going_back = weights.matrix(slots.gate_going_back.expect("planned for this path"));
            if let Some(kernels) = &self.kernels {
                let x_gradient = (x_gradient, slots.has_residual);
                kernels.backward_through_sums(engine, &layer, going_back, x_gradient, sums_gradient, out)?;
                continue;
            }
            let adding = |addend| Finish { addend, ..Finish::default() };
            if let Some((from_next, matrix)) = from_next.zip(slots.residual_going_back) {
                engine.product(from_next, weights.matrix(matrix), adding(Some(layer.z)), layer.z)?;
            }
            engine.gate(&layer, Some(sums_gradient))?;
            if let Some(from_next) = from_next {
                engine.outer(from_next, layer.z, out.residual)?;
            }
            engine.outer(sums_gradient, layer.taps(), out.gate)?;
            engine.frame_moments(&kept.conditioning.time, sums_gradient, out.moments, out.first_moment)?;
            let taps = sums_gradient.with_tap(layer.time, slots.dilation as isize);
            engine.product(taps, going_back, adding(from_next), x_gradient)?;
        }
        Ok(())
    }
}
