//! Shares tiles among threads. Who sums what depends only on the count of threads, so results repeat to the bit.

use super::tile::Tile;
use crate::kernels::cpu::{Element, Isa, Matrix, Multiplier, View, ViewMut, elementwise};

/// One thread's kernel and scratch memory.
pub struct Worker<E> {
    pub isa: Isa,
    pub multiplier: Multiplier,
    pub floats: Matrix<f32>,
    pub operands: Matrix<E>,
}

impl<E: Element> Worker<E> {
    /// Rounds rows from another stage, and pads them to the width of `out`.
    pub fn import(&mut self, values: View<f32>, out: ViewMut<E>) {
        self.floats.reshape(values.height(), out.view().width()).copy_from(values);
        elementwise::convert(self.isa, self.floats.view(), out);
    }

    /// The reverse of [`Self::import`].
    pub fn export(&mut self, values: View<E>, mut out: ViewMut<f32>) {
        elementwise::convert(self.isa, values, self.floats.reshape(values.height(), values.width()));
        out.copy_from(self.floats.view());
    }
}

/// Matrices over all rows, of which each tile gets its own part to write.
pub trait Outputs: Send {
    fn take_rows(&mut self, count: usize) -> Self;
}

impl<E: Element> Outputs for ViewMut<'_, E> {
    fn take_rows(&mut self, count: usize) -> Self {
        ViewMut::take_rows(self, count)
    }
}

impl<A: Outputs> Outputs for Option<A> {
    fn take_rows(&mut self, count: usize) -> Self {
        self.as_mut().map(|outputs| outputs.take_rows(count))
    }
}

impl<A: Outputs, B: Outputs> Outputs for (A, B) {
    fn take_rows(&mut self, count: usize) -> Self {
        (self.0.take_rows(count), self.1.take_rows(count))
    }
}

/// The rows and columns of a matrix.
pub type Shape = (usize, usize);

/// Its methods use the threads of the pool that they are called in.
pub struct Team<E> {
    pub isa: Isa,
    pub workers: Vec<Worker<E>>,
    /// Each worker's share of the sums.
    sums: Vec<Vec<Matrix<f32>>>,
}

impl<E: Element> Team<E> {
    pub fn new(isa: Isa, threads: usize) -> Self {
        let worker = |_| Worker {
            isa,
            multiplier: Multiplier::new(isa),
            floats: Matrix::default(),
            operands: Matrix::default(),
        };
        Self { isa, workers: (0..threads).map(worker).collect(), sums: (0..threads).map(|_| Vec::new()).collect() }
    }

    pub fn run<O: Outputs>(&mut self, tiles: &[Tile], outputs: O, work: impl Fn(&mut Worker<E>, &Tile, O) + Sync) {
        self.sum([], tiles, outputs, |worker, tile, outputs, []| work(worker, tile, outputs));
    }

    /// Gives `work` matrices of these `shapes` to add to, and returns their totals over all tiles.
    pub fn sum<O: Outputs, const N: usize>(
        &mut self,
        shapes: [Shape; N],
        tiles: &[Tile],
        outputs: O,
        work: impl Fn(&mut Worker<E>, &Tile, O, [ViewMut<f32>; N]) + Sync,
    ) -> [View<'_, f32>; N] {
        let work = |worker: &mut Worker<E>, tile: &Tile, outputs: O, sums: &mut [Matrix<f32>]| {
            let mut sums = sums.iter_mut();
            work(worker, tile, outputs, shapes.map(|_| sums.next().expect("one for each shape").view_mut()));
        };
        let busy = tiles.len().min(self.workers.len());
        Job { shapes: &shapes, work: &work }.share(&mut self.workers[..busy], &mut self.sums[..busy], tiles, outputs);
        std::array::from_fn(|index| self.sums[0][index].view())
    }
}

type Work<'a, E, O> = &'a (dyn Fn(&mut Worker<E>, &Tile, O, &mut [Matrix<f32>]) + Sync);

struct Job<'a, E, O> {
    shapes: &'a [Shape],
    work: Work<'a, E, O>,
}

impl<E: Element, O: Outputs> Job<'_, E, O> {
    /// Halves the workers and the rows until one worker is left. The totals end up with the first.
    fn share(&self, workers: &mut [Worker<E>], sums: &mut [Vec<Matrix<f32>>], tiles: &[Tile], mut outputs: O) {
        if let ([worker], [sums]) = (&mut *workers, &mut *sums) {
            return self.work_alone(worker, sums, tiles, outputs);
        }
        let (count, half) = (workers.len(), workers.len() / 2);
        let (start, end) = (tiles[0].rows().start, tiles[tiles.len() - 1].rows().end);
        let middle = start + (end - start) * half / count;
        let cut = tiles.partition_point(|tile| tile.rows().start + tile.height() / 2 < middle);
        let tiles = tiles.split_at(cut.clamp(half, tiles.len() - (count - half)));
        let (workers, sums) = (workers.split_at_mut(half), sums.split_at_mut(half));
        let first_outputs = outputs.take_rows(tiles.1[0].rows().start - start);
        rayon::join(
            || self.share(workers.0, sums.0, tiles.0, first_outputs),
            || self.share(workers.1, sums.1, tiles.1, outputs),
        );
        for (total, part) in sums.0[0].iter_mut().zip(&sums.1[0]).take(self.shapes.len()) {
            elementwise::accumulate(workers.0[0].isa, part.view(), total.view_mut());
        }
    }

    fn work_alone(&self, worker: &mut Worker<E>, sums: &mut Vec<Matrix<f32>>, tiles: &[Tile], mut outputs: O) {
        sums.resize_with(sums.len().max(self.shapes.len()), Matrix::default);
        for (sum, &(rows, columns)) in sums.iter_mut().zip(self.shapes) {
            sum.zeroed(rows, columns);
        }
        for tile in tiles {
            (self.work)(worker, tile, outputs.take_rows(tile.height()), sums);
            worker.multiplier.forget_prefetches();
        }
    }
}
