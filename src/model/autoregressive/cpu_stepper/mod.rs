//! Generation on a CPU. Streams are dealt out in groups, and each thread takes a group through a whole chunk.

mod conditioner;
pub mod group;
pub mod tensors;

use std::sync::Arc;

use anyhow::Result;
use rayon::ThreadPool;
use rayon::prelude::*;

use self::conditioner::Conditioner;
use self::group::{Group, SteppedHead, SteppedLayers};
use self::tensors::Tensors;
use super::{Chunk, Stepper};
use crate::kernels::generate::{Dense, Format, Gemv, Packer};
use crate::model::{Model, Spec};
use melwave_kernels::Isa;

/// From this many streams on, a thread is bound by arithmetic rather than by reading weights.
const BUSY_GROUP: usize = 12;
/// The activations of more streams than this leave the cache.
const LARGEST_GROUP: usize = 48;

struct CpuStepper<N: SteppedLayers> {
    pool: Arc<ThreadPool>,
    parts: Parts<N>,
    groups: Vec<Group<N>>,
}

/// What all groups share.
struct Parts<N> {
    spec: Spec,
    conditioner: Conditioner,
    network: N,
    head: SteppedHead,
    gemv: Gemv,
}

/// Packs the weights. `network` takes the packers of what runs once a frame and once a sample, and also returns the
/// conditioner's projections.
pub fn stepper<N: SteppedLayers>(
    model: &Model,
    pool: Arc<ThreadPool>,
    isa: Isa,
    format: Format,
    network: impl FnOnce(&Tensors, &mut Packer, &mut Packer) -> Result<(N, Vec<Dense>)>,
) -> Result<Box<dyn Stepper>> {
    let tensors = Tensors::of(model);
    // What runs once a frame stays in f32.
    let mut per_frame = Packer::new(isa, Format::F32);
    let mut per_sample = Packer::new(isa, format);
    let (network, projections) = network(&tensors, &mut per_frame, &mut per_sample)?;
    let conditioner = Conditioner::new(&model.spec, &tensors, per_frame, projections)?;
    let head = SteppedHead::new(&tensors, &mut per_sample);
    let parts = Parts { spec: model.spec.clone(), conditioner, network, head, gemv: Gemv::new(per_sample)? };
    Ok(Box::new(CpuStepper { pool, parts, groups: Vec::new() }))
}

impl<N: SteppedLayers> Stepper for CpuStepper<N> {
    fn preferred_streams(&self) -> usize {
        BUSY_GROUP * self.pool.current_num_threads()
    }

    fn reset(&mut self, streams: usize) -> Result<()> {
        let count = streams.div_ceil(LARGEST_GROUP).next_multiple_of(self.pool.current_num_threads()).min(streams);
        let group = |index: usize| Group::new(&self.parts, index * streams / count..(index + 1) * streams / count);
        self.groups = (0..count).map(group).collect();
        Ok(())
    }

    fn generate(&mut self, chunk: Chunk, logits: Option<&mut Vec<f32>>) -> Result<Vec<u32>> {
        let parts = &self.parts;
        let groups = &mut self.groups;
        let keeps_logits = logits.is_some();
        let run = |group: &mut Group<N>| group.generate(parts, chunk, keeps_logits);
        let (classes, saved): (Vec<_>, Vec<_>) = self.pool.install(|| groups.par_iter_mut().map(run).unzip());
        if let Some(logits) = logits {
            *logits = saved.concat();
        }
        Ok(classes.concat())
    }
}
