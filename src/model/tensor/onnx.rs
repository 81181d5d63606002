//! The operations as nodes of an ONNX graph.

use super::{Backend, Op};
use crate::onnx::Attribute::{Int, Ints};
use crate::onnx::Value;

impl Backend for Value<'_> {
    fn apply(op: Op, inputs: &[&Self]) -> Self {
        let inputs: Vec<Self> = inputs.iter().map(|&&input| input).collect();
        let x = inputs[0];
        let plain = |operator: &str| x.apply(operator, &inputs[1..], &[]);
        match op {
            Op::Constant { shape, values } => x.constant(shape, values),
            Op::Add => plain("Add"),
            Op::Sub => plain("Sub"),
            Op::Mul => plain("Mul"),
            Op::Div => plain("Div"),
            Op::AddScalar(number) => x + number,
            Op::MulScalar(number) => x * number,
            Op::Abs => plain("Abs"),
            Op::Exp => plain("Exp"),
            Op::Log => plain("Log"),
            Op::Sqrt => plain("Sqrt"),
            Op::Sigmoid => plain("Sigmoid"),
            Op::Clamp { least, most } => x.apply("Clip", &[x.scalar(least), x.scalar(most)], &[]),
            Op::Mean { axis } => x.reduce("ReduceMean", axis as i64),
            Op::Reshape(shape) => x.reshape(shape),
            Op::Permute(axes) => {
                let axes: Vec<i64> = axes.iter().map(|&axis| axis as i64).collect();
                x.apply("Transpose", &[], &[Ints("perm", &axes)])
            }
            Op::Concat { axis } => x.apply("Concat", &inputs[1..], &[Int("axis", axis as i64)]),
            Op::Gather { axis, indices } => {
                let indices: Vec<i64> = indices.iter().map(|&index| index as i64).collect();
                x.apply("Gather", &[x.list(&indices)], &[Int("axis", axis as i64)])
            }
            Op::Trim { axis, ends } => x.trim(axis as i64, ends),
            Op::Pad { axis, ends } => x.pad(axis, ends, "constant"),
            Op::MatMul => plain("MatMul"),
            Op::Pointwise => plain("Conv"),
            Op::Depthwise { shape: [channels, _, rows, time] } => {
                let pads = [rows, time, rows, time].map(|length| length as i64 / 2);
                x.apply("Conv", &inputs[1..], &[Int("group", channels as i64), Ints("pads", &pads)])
            }
        }
    }
}
