//! Kernels for generation. A row is one stream, so there are few rows, and every weight is read again for each sample.

mod gemv;
mod sample;
mod weights;

pub use gemv::Gemv;
pub use sample::Sampling;
pub use weights::{Dense, Format, Packer};

use melwave_kernels::elementwise::elementwise;
use melwave_kernels::simd::Vector;
use melwave_kernels::{Isa, View, ViewMut};

/// The point `share` of the way from each stream's earlier frame edge to its later one.
#[derive(Clone, Copy)]
pub struct Between<'a> {
    pub edges: [View<'a, f32>; 2],
    pub share: f32,
}

pub fn blend(isa: Isa, Between { edges: [earlier, later], share }: Between, out: ViewMut<f32>) {
    elementwise!(isa, |simd; earlier, later; out| { out = simd.splat(share).mul_add(later - earlier, earlier) });
}

/// WaveNet's gate, `tanh(a) × sigmoid(b)`, where `[a, b]` is `sums` plus the conditioning.
pub fn conditioned_gate(isa: Isa, preacts: View<f32>, Between { edges, share }: Between, gated: ViewMut<f32>) {
    let [a, b] = preacts.groups();
    let [earlier_a, earlier_b] = edges[0].groups();
    let [later_a, later_b] = edges[1].groups();
    elementwise!(isa, |simd; a, b, earlier_a, earlier_b, later_a, later_b; gated| {
        let signal = a + simd.splat(share).mul_add(later_a - earlier_a, earlier_a);
        let gate = b + simd.splat(share).mul_add(later_b - earlier_b, earlier_b);
        gated = simd.gated_tanh(signal, gate).0;
    });
}
