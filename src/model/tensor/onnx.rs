//! The operations as nodes of an ONNX graph.

use super::{Backend, Fill, Op};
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
            Op::Maximum => plain("Max"),
            Op::AddScalar(number) => x + number,
            Op::MulScalar(number) => x * number,
            Op::Abs => plain("Abs"),
            Op::Exp => plain("Exp"),
            Op::Log => plain("Log"),
            Op::Sqrt => plain("Sqrt"),
            Op::Sigmoid => plain("Sigmoid"),
            Op::Sin => plain("Sin"),
            Op::Cos => plain("Cos"),
            Op::Round => plain("Round"),
            Op::IsPositive => x.binary("Greater", x.scalar(0f32)).cast::<f32>(),
            Op::Clamp { least, most } => x.apply("Clip", &[x.scalar(least), x.scalar(most)], &[]),
            Op::Mean { axis } => x.reduce("ReduceMean", axis as i64),
            Op::SumOfSquares { axis } => x.reduce("ReduceSumSquare", axis as i64),
            Op::Max { axis } => x.reduce("ReduceMax", axis as i64),
            Op::ArgMax { axis } => x.apply("ArgMax", &[], &[Int("axis", axis as i64)]).cast::<f32>(),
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
            Op::Pad { axis, ends, fill } => x.pad(axis, ends, if fill == Fill::Edge { "edge" } else { "constant" }),
            Op::Next { axis, fill } => {
                <Self as Backend>::apply(Op::Pad { axis, ends: [0, 1], fill }, &[&x]).trim(axis as i64, [1, 0])
            }
            Op::MatMul => plain("MatMul"),
            Op::Depthwise { shape: [channels, _, rows, _], time_pad } => {
                let pads = [rows / 2, time_pad, rows / 2, time_pad].map(|length| length as i64);
                x.apply("Conv", &inputs[1..], &[Int("group", channels as i64), Ints("pads", &pads)])
            }
        }
    }
}
