//! The tables and launch shape of `fft.cuh`.

use std::f64::consts::TAU;
use std::marker::PhantomData;

use anyhow::Result;

use super::{Address, View, grid};
use crate::device::{Argument, Gpu, GpuBuffer, Launch};

pub(super) const FRAME_THREADS: usize = 256;

/// How many frames before its own and after it a frame sees, when it is cut from a signal again.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Reach {
    pub before: u32,
    pub after: u32,
}

impl Reach {
    /// More frames than an item has.
    pub const ALL: Self = Self { before: 1 << 30, after: 1 << 30 };
    pub const OWN: Self = Self { before: 0, after: 0 };
}

/// For each item, frames that add up to a signal when laid `hop` apart.
#[derive(Clone, Copy)]
pub struct Signal<'a> {
    frames: View<'a>,
    shape: [usize; 3],
    pub(super) reach: Reach,
}

/// `Signal` in `fft.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RawSignal<'a>(Address, [u32; 3], Reach, PhantomData<&'a ()>);

impl Argument for RawSignal<'_> {}

impl<'a> Signal<'a> {
    pub fn framed(frames: View<'a>, count: usize, size: usize, hop: usize) -> Self {
        Self { frames, shape: [count, size, hop], reach: Reach::ALL }
    }

    /// `[items, samples]`.
    pub fn plain(signal: View<'a>, samples: usize) -> Self {
        Self::framed(signal, 1, samples, samples)
    }

    pub(super) fn reaching(self, reach: Reach) -> Self {
        Self { reach, ..self }
    }

    /// Kernels read 0 past the last frame.
    pub(super) fn raw(self, items: usize) -> RawSignal<'a> {
        let [count, size, _] = self.shape;
        RawSignal(
            self.frames.floats(items * count * size),
            self.shape.map(|value| value as u32),
            self.reach,
            PhantomData,
        )
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct FftPass {
    radix: u32,
    span: u32,
    butterflies: u32,
    twiddles: u32,
    reciprocal: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct FftPlan {
    roots: Address,
    size: u32,
    lane_bits: u32,
    shared_floats: u32,
    pass_count: u32,
    passes: [FftPass; 10],
}

pub struct Fft {
    pub(super) plan: FftPlan,
    _roots: GpuBuffer<[f32; 2]>,
}

impl Fft {
    /// Whether a frame of `size` samples fits a block's shared memory.
    pub fn fits(gpu: &Gpu, size: usize) -> bool {
        4 * shared_floats(size, 0) <= gpu.shared_memory_limit()
    }

    /// Each frame gets `spare` floats of shared memory beside its own.
    pub(super) fn new(gpu: &Gpu, size: usize, spare: usize) -> Result<Self> {
        assert!(size.is_multiple_of(2));
        let root = |power: usize, order: usize| {
            let (sin, cos) = (-TAU * power as f64 / order as f64).sin_cos();
            [cos as f32, sin as f32]
        };
        let mut roots: Vec<_> = (0..size).map(|power| root(power, size)).collect();
        let points = size / 2;
        let mut passes = [FftPass::default(); 10];
        let mut pass_count = 0;
        let mut span = 1;
        while span < points {
            let radix = [8, 4, 2, 5].into_iter().chain(3..).find(|radix| (points / span).is_multiple_of(*radix));
            let radix = radix.expect("a number divides itself");
            let [butterflies, twiddles] = [points / radix, roots.len()].map(|value| value as u32);
            let reciprocal = (1_u32 << 31).div_ceil(span as u32);
            passes[pass_count] = FftPass { radix: radix as u32, span: span as u32, butterflies, twiddles, reciprocal };
            roots.extend((1..radix).flat_map(|r| (0..span).map(move |k| root(r * k, span * radix))));
            (pass_count, span) = (pass_count + 1, span * radix);
        }
        // About four points for each thread, which also keeps a block of several frames under 48 KB.
        let shared_floats = shared_floats(size, spare);
        let lanes = (points / 4).max(shared_floats / 40).next_power_of_two().min(FRAME_THREADS);
        let roots = gpu.upload(&roots)?;
        let plan = FftPlan {
            roots: roots.ptr().0,
            size: size as u32,
            lane_bits: lanes.ilog2(),
            shared_floats: shared_floats as u32,
            pass_count: pass_count as u32,
            passes,
        };
        Ok(Self { plan, _roots: roots })
    }

    pub(super) fn size(&self) -> usize {
        self.plan.size as usize
    }

    /// That have a part in one frame.
    pub(super) fn warps(&self) -> usize {
        (1_usize << self.plan.lane_bits).div_ceil(32)
    }

    /// For `rows` × `frames` frames.
    pub(super) fn launch(&self, frames: usize, rows: usize) -> Launch {
        let per_block = FRAME_THREADS >> self.plan.lane_bits;
        let shared_bytes = 4 * per_block * self.plan.shared_floats as usize;
        Launch { shared_bytes, ..grid(frames.div_ceil(per_block), rows, FRAME_THREADS) }
    }
}

fn shared_floats(size: usize, spare: usize) -> usize {
    4 * (size / 2).next_multiple_of(8) + spare.next_multiple_of(4)
}
