//! The operations as an ONNX graph that takes a stream piece by piece, so that a forward pass written for whole clips
//! streams as it stands.
//!
//! What is padded onto the start of time comes from the state. Nothing can be read from the next frame, so the result of
//! that is counted as one frame late instead, and the other inputs of a later operation wait for it.

use std::cell::RefCell;
use std::collections::HashMap;

use candle_core::{DType, Device};

use super::{Backend, Candle, Fill, Op, Tensor};
use crate::onnx::Attribute::Int;
use crate::onnx::Value;

const TIME: usize = 3;
/// The count of frames is kept as two digits of this base, which floats hold exactly.
const COUNT_BASE: i64 = 1 << 20;

/// Deals out the one flat state, which is zeros at first.
pub struct StreamGraph<'a> {
    state: Value<'a>,
    /// Each part of the next state, with its length.
    kept: RefCell<Vec<(Value<'a>, usize)>>,
    /// Each value that has had to wait, one frame later.
    delayed: RefCell<HashMap<usize, Streamed<'a>>>,
    /// How many frames earlier calls have computed, and whether that is none.
    elapsed: Value<'a>,
    is_first: Value<'a>,
}

/// `[1, channels, rows, frames]`, or a constant.
#[derive(Clone)]
pub struct Streamed<'a> {
    graph: &'a StreamGraph<'a>,
    pub value: Value<'a>,
    /// How many frames it runs behind the input. A constant has none.
    pub lag: Option<usize>,
    /// The same for one frame of zeros, which tells its shape.
    sample: Tensor<Candle>,
}

impl<'a> StreamGraph<'a> {
    pub fn new(state: Value<'a>) -> Self {
        let digit = |place: i64| state.binary("Gather", state.scalar(place)).cast::<i64>();
        let elapsed = digit(0) * state.scalar(COUNT_BASE) + digit(1);
        let is_first = elapsed.binary("Equal", state.scalar(0i64));
        Self { state, kept: RefCell::default(), delayed: RefCell::default(), elapsed, is_first }
    }

    /// The stream of `value`, `[1, 1, rows, frames]`, with its first frame repeated `margin` times before it.
    pub fn begin(&'a self, value: Value<'a>, rows: usize, margin: usize) -> Tensor<Streamed<'a>> {
        let pads = self.is_first.cast::<i64>() * value.list(&[0, 0, 0, margin as i64, 0, 0, 0, 0]);
        let value = value.pad_by(pads, "edge");
        let base = value.scalar(COUNT_BASE);
        let count = self.elapsed + value.length(TIME);
        let digits = [count / base, count.binary("Mod", base)];
        self.kept.borrow_mut().extend(digits.map(|digit| (digit.cast::<f32>(), 1)));
        self.wrap(value, rows, 0)
    }

    /// `value`, `[1, 1, rows, frames]`, as part of the stream.
    pub fn wrap(&'a self, value: Value<'a>, rows: usize, lag: usize) -> Tensor<Streamed<'a>> {
        let zeros = candle_core::Tensor::zeros((1, 1, rows, 1), DType::F32, &Device::Cpu).expect("a small tensor");
        Tensor(Streamed { graph: self, value, lag: Some(lag), sample: zeros.into() })
    }

    /// The place in the whole stream of each frame of `tensor`. Those before its start are negative.
    pub fn times(&self, tensor: &Streamed<'a>) -> Value<'a> {
        let first = self.elapsed - self.state.scalar(tensor.lag.unwrap_or(0) as i64);
        first.apply("Range", &[first + tensor.value.length(TIME), self.state.scalar(1i64)], &[])
    }

    /// `value`, where `times` are not before the stream's start, and else zeros.
    pub fn begun(&self, value: Value<'a>, times: Value<'a>, zero: Value<'a>) -> Value<'a> {
        times.binary("Less", value.scalar(0i64)).apply("Where", &[zero, value], &[])
    }

    /// Hands `step` so many floats of the state. It returns its result, and those floats for the next call.
    pub fn carry(&self, len: usize, step: impl FnOnce(Value<'a>) -> [Value<'a>; 2]) -> Value<'a> {
        let start = self.state_len();
        let bounds = [start, start + len].map(|bound| self.state.list(&[bound as i64]));
        let [result, next] = step(self.state.apply("Slice", &bounds, &[]));
        self.kept.borrow_mut().push((next, len));
        result
    }

    pub fn state_len(&self) -> usize {
        self.kept.borrow().iter().map(|(_, len)| len).sum()
    }

    pub fn next_state(&self) -> Value<'a> {
        let parts: Vec<Value> = self.kept.borrow().iter().map(|(part, _)| part.reshape(&[-1])).collect();
        parts[0].apply("Concat", &parts[1..], &[Int("axis", 0)])
    }

    /// `tensor` after so many of its earlier frames.
    fn with_past(&self, tensor: &Streamed<'a>, frames: usize, fill: Fill) -> Value<'a> {
        let shape = tensor.sample.result().expect("the forward pass has consistent shapes").dims().to_vec();
        let mut value = tensor.value;
        if fill == Fill::Zeros && tensor.lag != Some(0) {
            value = self.begun(value, self.times(tensor), value.scalar(0f32));
        }
        self.carry(shape[1] * shape[2] * frames, |past| {
            let mut past = past.reshape(&[1, shape[1], shape[2], frames].map(|length| length as i64));
            if fill == Fill::Edge {
                past = self.is_first.apply("Where", &[value.slice(TIME as i64, 0..1), past], &[]);
            }
            let joined = past.apply("Concat", &[value], &[Int("axis", TIME as i64)]);
            [joined, joined.slice(TIME as i64, -(frames as i64)..i64::MAX)]
        })
    }

    fn wait(&self, tensor: &Streamed<'a>, lag: Option<usize>) -> Streamed<'a> {
        let Some(own) = tensor.lag.filter(|_| tensor.lag < lag) else { return tensor.clone() };
        // One value may stand for several lags, as reading the next frame changes only that count.
        let known = self.delayed.borrow().get(&tensor.value.number()).cloned();
        let later = known.unwrap_or_else(|| {
            let value = self.with_past(tensor, 1, Fill::Edge).trim(TIME as i64, [0, 1]);
            let later = Streamed { value, ..tensor.clone() };
            self.delayed.borrow_mut().insert(tensor.value.number(), later.clone());
            later
        });
        self.wait(&Streamed { lag: Some(own + 1), ..later }, lag)
    }
}

impl Backend for Streamed<'_> {
    fn apply(op: Op, inputs: &[&Self]) -> Self {
        let first = inputs[0];
        let graph = first.graph;
        let sample = Tensor(Candle::apply(op, &Vec::from_iter(inputs.iter().map(|input| &input.sample.0))));
        let lag = inputs.iter().filter_map(|input| input.lag).max();
        let (value, lag) = match op {
            Op::Constant { .. } => (Backend::apply(op, &[&first.value]), None),
            Op::Next { axis: TIME, .. } => (first.value, lag.map(|lag| lag + 1)),
            Op::Pad { axis: TIME, ends: [frames, end], fill } => {
                assert_eq!(end, 0, "a stream has no end to pad");
                (graph.with_past(first, frames, fill), lag)
            }
            _ => {
                let aligned: Vec<Value> = inputs.iter().map(|input| graph.wait(input, lag).value).collect();
                (Backend::apply(op, &Vec::from_iter(&aligned)), lag)
            }
        };
        Self { graph, value, lag, sample }
    }
}
