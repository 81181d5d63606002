//! The stack of LSTM layers. Only the recurrent GEMM is inside the time loop; the others take all rows at once.

use anyhow::Result;

use crate::config::LstmConfig;
use crate::model::autoregressive::Extent;
use crate::model::autoregressive::cuda::linear::Gemms;
use crate::model::{Layout, Pass};
use melwave_cuda::device::GpuBuffer;
use melwave_cuda::kernels::recurrence::{Dropout, Packing, Recurrence, RecurrenceOperands, State};
use melwave_cuda::kernels::{
    BiasSlot, Epilogue, GemmContext, GradientSlot, Matrix, MatrixBuffer, MatrixSlot, Moments, WeightMap, WeightPlan,
    padded_rows, padded_width,
};

struct LayerSlots {
    /// The layer's index in the whole model.
    number: usize,
    inputs: usize,
    input: MatrixSlot,
    input_transposed: MatrixSlot,
    bias: BiasSlot,
    recurrent: MatrixSlot,
    recurrent_backward: MatrixSlot,
    /// Of both matrices side by side, and of the biases.
    gradient: GradientSlot,
}

impl LayerSlots {
    fn new(plan: &mut WeightPlan, ctx: &GemmContext, layout: &Layout, recurrence: &Recurrence, number: usize) -> Self {
        let tensor = |name: &str| layout.get(&format!("lstm.{name}_l{number}"));
        let hidden = tensor("weight_hh").shape[1];
        let file_row = move |output: usize| (output / 4 < hidden).then(|| output % 4 * hidden + output / 4);
        let firsts = ["bias_ih", "bias_hh"].map(|name| tensor(name).offset);
        let biases = move |output| firsts.map(|first| file_row(output).map(|row| first + row));
        let [input, recurrent] = ["weight_ih", "weight_hh"].map(|name| {
            let first = tensor(name).offset;
            let inputs = tensor(name).shape[1];
            let weight = move |output, input| {
                file_row(output).filter(|_| input < inputs).map(|row| first + row * inputs + input)
            };
            WeightMap::new(4 * padded_width(hidden), inputs, weight).with_biases(biases)
        });
        let both = WeightMap::new(input.outputs, input.inputs + recurrent.inputs, |output, column| {
            match column.checked_sub(input.inputs) {
                None => input.weight(output, column),
                Some(unit) => recurrent.weight(output, unit),
            }
        })
        .with_biases(biases);
        let [forwards, reversed] = recurrence.arrange(&recurrent);
        Self {
            number,
            inputs: input.inputs,
            input: plan.matrix(&input),
            input_transposed: plan.matrix(&input.transposed()),
            bias: plan.bias(&input),
            recurrent: plan.matrix(&forwards),
            recurrent_backward: plan.matrix(&reversed),
            gradient: plan.gradient(&both, ctx.weight_grad_splits(&both)),
        }
    }
}

pub struct Layers {
    width: usize,
    dropout: f64,
    slots: Vec<LayerSlots>,
    recurrence: Recurrence,
}

/// One micro-batch's activations, in packed order. The backward overwrites each layer's input with its gradient.
pub struct Activations {
    pub packing: Packing,
    /// For each layer its input and then its previous `h`, side by side; last, the stack's output.
    sequences: MatrixBuffer,
    /// For each layer its gates, then its `forget_complement` and its `dh_dc`. When only scoring, one matrix of gates serves all.
    derivatives: MatrixBuffer,
    /// `[layers, items]`; empty without dropout.
    dropout_keys: GpuBuffer<u32>,
    is_training: bool,
}

impl Activations {
    pub fn new(ctx: &GemmContext) -> Result<Self> {
        Ok(Self {
            packing: Packing::new(&ctx.gpu)?,
            sequences: ctx.matrix_buffer()?,
            derivatives: ctx.matrix_buffer()?,
            dropout_keys: ctx.gpu.zeros(0)?,
            is_training: false,
        })
    }
}

impl Layers {
    /// `None` if the layers are too wide for the card.
    pub fn new(plan: &mut WeightPlan, ctx: &GemmContext, shape: LstmConfig, layout: &Layout) -> Result<Option<Self>> {
        let Some(recurrence) = Recurrence::new(ctx, shape.hidden)? else { return Ok(None) };
        let slots =
            layout.layers.clone().map(|number| LayerSlots::new(plan, ctx, layout, &recurrence, number)).collect();
        Ok(Some(Self { width: padded_width(shape.hidden), dropout: shape.dropout, slots, recurrence }))
    }

    /// Makes room for a pass, whose input the caller then writes to [`Self::input`].
    pub fn prepare(&self, saved: &mut Activations, pass: Pass, hop: usize) -> Result<()> {
        let items = &pass.features.items;
        let rows = pass.features.rows();
        saved.is_training = pass.training.is_some();
        saved.packing.update(items.iter().map(|item| item.frames * hop).collect())?;
        saved.sequences.reshape(rows, self.first_column(saved, self.slots.len()) + self.width)?;
        saved.derivatives.reshape(rows, self.width * if saved.is_training { 6 * self.slots.len() } else { 4 })?;
        let mut keys = Vec::new();
        if let Some(training) = pass.training.filter(|_| self.dropout > 0.0) {
            for slots in &self.slots {
                keys.extend(items.iter().map(|item| training.dropout_key(item.slot, slots.number)));
            }
        }
        saved.dropout_keys.assign(&keys)
    }

    /// Of every lane's [`Activations`], the time loop's mailboxes, and the input's gradient with its moments.
    pub fn bytes(&self, ctx: &GemmContext, extent: Extent, hop: usize) -> usize {
        let rows = extent.rows;
        let first_inputs = self.slots[0].inputs;
        let saved = if extent.training { 7 * self.slots.len() } else { 4 };
        let channels = self.slots.iter().map(|slots| slots.inputs).sum::<usize>() + (saved + 1) * self.width;
        // The packing has two words for each row, and with the dropout keys fewer than 18 and one per layer for an item.
        let lane =
            ctx.matrix_bytes(rows, channels) + 4 * (2 * padded_rows(rows) + (18 + self.slots.len()) * extent.edges);
        let input = ctx.matrix_bytes(rows, first_inputs) + Moments::bytes(rows, hop, first_inputs);
        extent.lanes * lane + extent.if_training(input) + self.recurrence.bytes(ctx)
    }

    fn first_column(&self, saved: &Activations, index: usize) -> usize {
        self.slots[..index].iter().map(|slots| slots.inputs + usize::from(saved.is_training) * self.width).sum()
    }

    /// The input of the group's layer `index`.
    pub fn input<'a>(&self, saved: &'a Activations, index: usize) -> Matrix<'a> {
        let first = self.first_column(saved, index);
        saved.sequences.view().columns(first..first + self.slots.get(index).map_or(self.width, |slots| slots.inputs))
    }

    pub fn output<'a>(&self, saved: &'a Activations) -> Matrix<'a> {
        self.input(saved, self.slots.len())
    }

    fn input_and_previous<'a>(&self, saved: &'a Activations, index: usize) -> Matrix<'a> {
        saved.sequences.view().columns(self.first_column(saved, index)..self.first_column(saved, index + 1))
    }

    fn layer<'a>(&self, saved: &'a Activations, index: usize, weights: Matrix<'a>) -> RecurrenceOperands<'a> {
        let output = self.input(saved, index + 1);
        let derivatives = saved.derivatives.view();
        if !saved.is_training {
            let [previous, forget_complement, dh_dc] = [Matrix::ABSENT; 3];
            return RecurrenceOperands { weights, gates: derivatives, output, previous, forget_complement, dh_dc };
        }
        let derivatives = derivatives.group(index, 6 * self.width);
        let both = self.input_and_previous(saved, index);
        RecurrenceOperands {
            weights,
            gates: derivatives.group(0, 4 * self.width),
            output,
            previous: both.columns(self.slots[index].inputs..both.channels()),
            forget_complement: derivatives.group(4, self.width),
            dh_dc: derivatives.group(5, self.width),
        }
    }

    fn dropout<'a>(&self, saved: &'a Activations, index: usize) -> Option<Dropout<'a>> {
        let keys = &saved.dropout_keys;
        let items = saved.dropout_keys.len() / self.slots.len();
        (items > 0).then_some(Dropout { rate: self.dropout, keys, first: index * items })
    }

    pub fn forward(&mut self, gemms: &Gemms, saved: &Activations, state: Option<&GpuBuffer<f32>>) -> Result<()> {
        let Gemms { ctx, weights } = gemms;
        for (index, slots) in self.slots.iter().enumerate() {
            let layer = self.layer(saved, index, weights.matrix(slots.recurrent));
            let epilogue = Epilogue { bias: Some(weights.bias(slots.bias)), ..Epilogue::default() };
            ctx.gemm(self.input(saved, index), weights.matrix(slots.input), epilogue, layer.gates)?;
            let state = state.map(|values| State { values, layer: index, layers: self.slots.len() });
            self.recurrence.forward(ctx, &saved.packing, layer, self.dropout(saved, index), state)?;
        }
        Ok(())
    }

    /// On entry, [`Self::output`] holds the output's gradient.
    pub fn backward(&mut self, gemms: &Gemms, saved: &Activations) -> Result<()> {
        let Gemms { ctx, weights } = gemms;
        for (index, slots) in self.slots.iter().enumerate().rev() {
            let layer = self.layer(saved, index, weights.matrix(slots.recurrent_backward));
            self.recurrence.backward(ctx, &saved.packing, layer, self.dropout(saved, index))?;
            ctx.weight_grad(layer.gates, self.input_and_previous(saved, index), weights.partials(slots.gradient))?;
            let transposed = weights.matrix(slots.input_transposed);
            ctx.gemm(layer.gates, transposed, Epilogue::default(), self.input(saved, index))?;
        }
        Ok(())
    }
}
