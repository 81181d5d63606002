//! What autoregressive models share on the fused CPU kernels, for any shape. `grads` are gradients of activations,
//! `gradient` is that of the flat weights, and a *tape* is what a forward pass saves for its backward pass.

pub mod conditioner;
pub mod head;
pub mod linear;
pub mod tile;
pub mod weight_view;
pub mod workers;

use std::sync::Arc;

use anyhow::Result;
use rayon::ThreadPool;

use self::linear::Load;
use self::tile::{TALLEST, Tile};
use self::workers::{Shape, Sums, Worker, Workers};
use crate::device::Buffer;
use crate::model::autoregressive::Extent;
use crate::model::{CarriedState, Given, Layout, Network, Pass, Spec, Wanted};
use melwave_kernels::Precision;
use melwave_kernels::{Element, Isa, Matrix, Pool};

/// Where and how a group of layers computes.
pub struct CpuContext {
    pub pool: Arc<ThreadPool>,
    pub isa: Isa,
    pub precision: Precision,
}

/// A pass, its tiles, and the threads that work through them.
pub struct Sweep<'a, E> {
    pub pass: Pass<'a>,
    pub hop: usize,
    pub tiles: &'a [Tile],
    pub workers: Workers<'a, E>,
}

/// The buffers of [`Network::forward`], on the host. `output` has its length already.
pub struct Forward<'a> {
    pub input: Option<&'a [f32]>,
    pub state: Option<&'a mut [f32]>,
    pub output: &'a mut [f32],
}

/// The buffers of [`Network::backward`], on the host. `earlier` has its length already.
pub struct Backward<'a> {
    pub later: Option<&'a [f32]>,
    pub earlier: Option<&'a mut [f32]>,
    pub gradient: &'a mut [f32],
}

/// One model's part of a [`Network`].
pub trait CpuLayers: Send + Sync + 'static {
    type Element: Element;
    type Tape: Default + Send;

    fn weights(&mut self) -> Vec<&mut dyn Load>;

    /// Of the tapes and the activations' gradients.
    fn bytes(&self, extent: Extent) -> usize;

    /// How many values pass between two groups.
    fn boundary_len(&self, rows: usize, edges: usize) -> usize;

    fn forward(&self, sweep: &mut Sweep<Self::Element>, tape: &mut Self::Tape, buffers: Forward);

    fn backward(&mut self, sweep: &mut Sweep<Self::Element>, tape: &mut Self::Tape, buffers: Backward);
}

pub struct Fused<N: CpuLayers> {
    layers: N,
    /// One for each lane.
    tapes: Vec<N::Tape>,
    isa: Isa,
    /// One for each thread.
    workers: Vec<Worker<N::Element>>,
    subtrees: Vec<Sums>,
    pool: Pool,
    hop: usize,
    is_first: bool,
    is_last: bool,
    /// Of the weight matrices.
    shapes: Vec<Shape>,
}

impl<N: CpuLayers> Fused<N> {
    pub fn boxed(
        mut layers: N,
        spec: &Spec,
        layout: &Layout,
        CpuContext { pool, isa, .. }: CpuContext,
    ) -> Box<dyn Network> {
        let workers = (0..pool.current_num_threads()).map(|_| Worker::new(isa)).collect();
        Box::new(Self {
            shapes: layers.weights().iter().map(|matrix| matrix.shape()).collect(),
            layers,
            tapes: Vec::new(),
            isa,
            workers,
            subtrees: Vec::new(),
            pool: pool.into(),
            hop: spec.mel.hop,
            is_first: layout.is_first,
            is_last: layout.is_last,
        })
    }

    fn sweep(&mut self, pass: Pass, work: impl FnOnce(&mut N, &mut Sweep<N::Element>, &mut N::Tape) + Send) {
        self.tapes.resize_with(self.tapes.len().max(pass.lane + 1), Default::default);
        let tiles = Tile::cover(&pass.features.items, self.hop);
        let layers = &mut self.layers;
        let tape = &mut self.tapes[pass.lane];
        self.pool.run(&mut self.workers, |threads| {
            let workers = Workers { isa: self.isa, threads: threads.reborrow(), subtrees: &mut self.subtrees };
            work(layers, &mut Sweep { pass, hop: self.hop, tiles: &tiles, workers }, tape);
        });
    }
}

impl<N: CpuLayers> Network for Fused<N> {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        let weights = weights.host();
        let parts = self.layers.weights();
        self.pool.run(&mut self.workers, |threads| {
            threads.each(parts, |worker, part| part.load(worker.isa, weights, &mut worker.floats));
        });
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let rows = pass.features.rows();
        let edges = pass.features.edges();
        output.set_len(if self.is_last { rows } else { self.layers.boundary_len(rows, edges) })?;
        let input = input.map(Buffer::host);
        let state = state.map(Buffer::host_mut);
        let output = output.host_mut();
        self.sweep(pass, |layers, sweep, tape| layers.forward(sweep, tape, Forward { input, state, output }));
        Ok(())
    }

    fn backward(&mut self, pass: Pass, later: Given, mut earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        if let Some(grads) = &mut earlier {
            grads.set_len(self.layers.boundary_len(pass.features.rows(), pass.features.edges()))?;
        }
        let later = later.map(Buffer::host);
        let earlier = earlier.map(Buffer::host_mut);
        let gradient = gradient.host_mut();
        self.sweep(pass, |layers, sweep, tape| layers.backward(sweep, tape, Backward { later, earlier, gradient }));
        Ok(())
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let extent = Extent::new(items, frames, self.hop, lanes);
        let sizes = self.shapes.iter().map(|&(rows, columns)| Matrix::<f32>::bytes(rows, columns));
        let packed = 2 * sizes.clone().sum::<usize>();
        let largest = sizes.max().unwrap_or(0);
        let widest = self.shapes.iter().map(|&(rows, columns)| rows.max(columns)).max().unwrap_or(0);
        // A worker unpacks whole weight matrices, and has four more matrices of a tile's rows.
        let threads = self.workers.len();
        let worker = largest + 4 * Matrix::<f32>::bytes(TALLEST, widest);
        // Each thread may hold four partial weight gradients, and one more at every level of the tree that sums them.
        let leaves = 4 * (extent.rows / TALLEST + items).isqrt() + 1;
        let partial_sums = extent.if_training(leaves.min(threads * (4 + leaves.ilog2() as usize)) * 2 * largest);
        let values = self.layers.boundary_len(extent.rows, extent.edges);
        let boundary = extent.host_boundary_bytes(values, self.is_first, self.is_last);
        self.layers.bytes(extent) + boundary + packed + threads * worker + partial_sums
    }
}
