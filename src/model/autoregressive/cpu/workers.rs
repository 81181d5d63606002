//! Shares work among threads. The order of every sum depends on the batch alone, so results have the same bits on
//! any number of threads.

use super::tile::Tile;
use melwave_kernels::{Element, Isa, Matrix, Multiplier, Threads, View, ViewMut, elementwise, padded};

/// One thread's kernel and scratch memory.
pub struct Worker<E> {
    pub isa: Isa,
    pub multiplier: Multiplier,
    pub floats: Matrix<f32>,
    pub operands: Matrix<E>,
    spare_sums: Vec<Sums>,
}

impl<E: Element> Worker<E> {
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            multiplier: Multiplier::new(isa),
            floats: Matrix::default(),
            operands: Matrix::default(),
            spare_sums: Vec::new(),
        }
    }

    /// Rounds rows from another group of layers, and pads them to the width of `out`.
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

/// Matrices over a whole pass, of which each tile gets its own part to write.
pub trait Outputs: Send {
    /// Splits off the part of the next `tiles`.
    fn split_off(&mut self, tiles: &[Tile]) -> Self;
}

impl<E: Element> Outputs for ViewMut<'_, E> {
    fn split_off(&mut self, tiles: &[Tile]) -> Self {
        self.take_rows(tiles.iter().map(Tile::height).sum())
    }
}

impl<A: Outputs> Outputs for Option<A> {
    fn split_off(&mut self, tiles: &[Tile]) -> Self {
        self.as_mut().map(|outputs| outputs.split_off(tiles))
    }
}

impl<A: Outputs, B: Outputs> Outputs for (A, B) {
    fn split_off(&mut self, tiles: &[Tile]) -> Self {
        (self.0.split_off(tiles), self.1.split_off(tiles))
    }
}

/// The rows and columns of a matrix.
pub type Shape = (usize, usize);

/// Partial sums, one matrix for each shape.
pub type Sums = Vec<Matrix<f32>>;

/// The rows of the partial sums that one job adds up.
const MERGED_ROWS: usize = 16;

/// The threads of one pass.
pub struct Workers<'a, E> {
    pub isa: Isa,
    pub threads: Threads<'a, Worker<E>>,
    /// The sums of the last call's subtrees. The first has the totals.
    pub subtrees: &'a mut Vec<Sums>,
}

impl<E: Element> Workers<'_, E> {
    /// How many of so many `columns` one job should take: few enough to stay in cache and to keep all threads busy.
    pub fn strip_width(&self, columns: usize) -> usize {
        padded(columns.div_ceil(self.threads.count())).min(128)
    }

    pub fn run<O: Outputs>(&mut self, tiles: &[Tile], mut outputs: O, work: impl Fn(&mut Worker<E>, &Tile, O) + Sync) {
        let jobs = tiles.iter().map(|tile| (tile, outputs.split_off(std::slice::from_ref(tile))));
        self.threads.each(jobs, |worker, (tile, outputs)| {
            worker.multiplier.forget_prefetches();
            work(worker, tile, outputs);
        });
    }

    /// Gives `work` matrices of these `shapes` to add to, and returns their totals over all tiles.
    pub fn sum<O: Outputs, const N: usize>(
        &mut self,
        shapes: [Shape; N],
        tiles: &[Tile],
        mut outputs: O,
        work: impl Fn(&mut Worker<E>, &Tile, O, [ViewMut<f32>; N]) + Sync,
    ) -> [View<'_, f32>; N] {
        let work = |worker: &mut Worker<E>, tile: &Tile, outputs: O, sums: &mut Sums| {
            let mut sums = sums.iter_mut();
            work(worker, tile, outputs, shapes.map(|_| sums.next().expect("one for each shape").view_mut()));
        };
        // Every leaf costs a sum of its own, so a larger batch gets both more leaves and longer ones.
        let tree = Tree { shapes: &shapes, leaf: tiles.len().isqrt().div_ceil(2), work: &work };
        let mut jobs = Vec::new();
        let mut merges = Vec::new();
        tree.cut(tiles, 4 * self.threads.count() - 3, &mut jobs, &mut merges);
        self.subtrees.resize_with(self.subtrees.len().max(jobs.len()), Sums::new);
        let subtrees = &mut self.subtrees[..jobs.len()];
        let jobs = jobs.into_iter().map(|tiles| (tiles, outputs.split_off(tiles))).zip(&mut *subtrees);
        self.threads.each(jobs, |worker, ((tiles, outputs), sums)| tree.sum(worker, tiles, outputs, sums));

        // The top of the tree is shared out by rows, or its last additions would leave all threads but one idle.
        let mut jobs: Vec<Vec<ViewMut<f32>>> = Vec::new();
        let mut matrices: Vec<_> = subtrees.iter_mut().map(|sums| sums.iter_mut()).collect();
        for (rows, _) in shapes {
            let mut views: Vec<_> = matrices.iter_mut().filter_map(Iterator::next).map(Matrix::view_mut).collect();
            let heights = (0..rows).step_by(MERGED_ROWS).map(|first| MERGED_ROWS.min(rows - first));
            jobs.extend(heights.map(|height| views.iter_mut().map(|view| view.take_rows(height)).collect()));
        }
        self.threads.each(jobs, |worker, mut views| {
            for &pair in &merges {
                let [total, part] = views.get_disjoint_mut(pair).expect("two subtrees");
                elementwise::accumulate(worker.isa, part.view(), total.reborrow());
            }
        });
        std::array::from_fn(|index| self.subtrees[0][index].view())
    }
}

type Work<'a, E, O> = &'a (dyn Fn(&mut Worker<E>, &Tile, O, &mut Sums) + Sync);

/// Halves the tiles until a `leaf` of them is left, which is summed in order.
struct Tree<'a, E, O> {
    shapes: &'a [Shape],
    leaf: usize,
    work: Work<'a, E, O>,
}

impl<E: Element, O: Outputs> Tree<'_, E, O> {
    /// Lists about so many `wanted` subtrees, and the additions `[to, from]` that then complete the tree.
    fn cut<'t>(&self, tiles: &'t [Tile], wanted: usize, subtrees: &mut Vec<&'t [Tile]>, merges: &mut Vec<[usize; 2]>) {
        if wanted == 1 || tiles.len() <= self.leaf {
            return subtrees.push(tiles);
        }
        let merge = <[_; 2]>::from(tiles.split_at(tiles.len() / 2)).map(|half| {
            let first = subtrees.len();
            self.cut(half, wanted.div_ceil(2), subtrees, merges);
            first
        });
        merges.push(merge);
    }

    fn sum(&self, worker: &mut Worker<E>, tiles: &[Tile], mut outputs: O, sums: &mut Sums) {
        if tiles.len() <= self.leaf {
            return self.sum_leaf(worker, tiles, outputs, sums);
        }
        let (first, second) = tiles.split_at(tiles.len() / 2);
        self.sum(worker, first, outputs.split_off(first), sums);
        let mut rest = worker.spare_sums.pop().unwrap_or_default();
        self.sum(worker, second, outputs, &mut rest);
        for (total, part) in sums.iter_mut().zip(&rest).take(self.shapes.len()) {
            elementwise::accumulate(worker.isa, part.view(), total.view_mut());
        }
        worker.spare_sums.push(rest);
    }

    fn sum_leaf(&self, worker: &mut Worker<E>, tiles: &[Tile], mut outputs: O, sums: &mut Sums) {
        sums.resize_with(sums.len().max(self.shapes.len()), Matrix::default);
        for (sum, &(rows, columns)) in sums.iter_mut().zip(self.shapes) {
            sum.zeroed(rows, columns);
        }
        for tile in tiles {
            worker.multiplier.forget_prefetches();
            (self.work)(worker, tile, outputs.split_off(std::slice::from_ref(tile)), sums);
        }
    }
}
