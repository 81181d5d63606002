//! The STFT and its inverse as matrix products, which autograd can follow and runtimes do far faster than ONNX's `DFT`.
//!
//! A signal is `[batch, 1, hop, frames + overlap - 1]`: one hop in each column. Spectra have no Nyquist bin.

use std::f64::consts::TAU;

use crate::model::tensor::{Backend, Complex, Tensor};

/// The sizes of an STFT without padding. `size` is even.
#[derive(Clone, Copy)]
pub struct Framing {
    pub size: usize,
    pub hop: usize,
}

impl Framing {
    /// The hops that a frame spans.
    pub fn overlap(self) -> usize {
        self.size.div_ceil(self.hop)
    }

    /// The samples of those hops that lie past the frame's end.
    pub fn beyond(self) -> usize {
        self.overlap() * self.hop - self.size
    }

    /// How many whole windows fit.
    pub fn frames(self, samples: usize) -> usize {
        (samples - self.size) / self.hop + 1
    }

    /// From `[batch, 1, 1, samples]` to the signal under its whole windows.
    pub fn to_columns<B: Backend>(self, signal: &Tensor<B>, samples: usize) -> Tensor<B> {
        let length = (self.frames(samples) + self.overlap() - 1) * self.hop;
        let fitted = signal.pad(3, [0, length.saturating_sub(samples)]).trim(3, [0, samples.saturating_sub(length)]);
        fitted.reshape(&[0, 1, -1, self.hop as i64]).permute(&[0, 1, 3, 2])
    }

    /// The other way.
    pub fn to_samples<B: Backend>(self, signal: &Tensor<B>) -> Tensor<B> {
        signal.permute(&[0, 1, 3, 2]).reshape(&[0, 1, 1, -1]).trim(3, [0, self.beyond()])
    }

    /// A frame's hops in turn, of `[batch, 1, overlap × hop, frames]`.
    fn hops<B: Backend>(self, frames: &Tensor<B>) -> impl DoubleEndedIterator<Item = Tensor<B>> {
        (0..self.overlap()).map(move |part| frames.trim(2, [part * self.hop, (self.overlap() - 1 - part) * self.hop]))
    }

    /// The signal that windowed `frames` add up to.
    pub fn overlap_add<B: Backend>(self, frames: &Tensor<B>) -> Tensor<B> {
        let parts = self.hops(frames).enumerate().map(|(part, hop)| hop.pad(3, [part, self.overlap() - 1 - part]));
        parts.reduce(|sum, part| sum + part).expect("a frame has a hop")
    }

    /// For each hop of each of the windowed `frames`, its sum with what the earlier frames have there. The first is the
    /// finished signal.
    pub fn sums_so_far<B: Backend>(self, frames: &Tensor<B>) -> Vec<Tensor<B>> {
        let mut sums: Vec<Tensor<B>> = Vec::new();
        for hop in self.hops(frames).rev() {
            sums.insert(0, sums.first().map_or(hop.clone(), |later_hop| hop + later_hop.previous(3)));
        }
        sums
    }
}

/// A real DFT in the two steps of Cooley and Tukey, which is a tenth of the arithmetic of one matrix.
///
/// A frame is folded into `rows` of `columns` samples. The first step transforms each column, and so sorts the bins into
/// *groups* by their remainder modulo `rows`, where mirror images share a group. The second sums over the columns.
#[derive(Clone)]
struct Dft<B> {
    rows: usize,
    columns: usize,
    /// The most bins in a group.
    slots: usize,
    /// `[groups × (real, imaginary), rows]` and `[groups, (real, imaginary) × slots, (real, imaginary) × columns]`. For
    /// the inverse both are transposed.
    steps: [Tensor<B>; 2],
    /// Where each bin's real part lies in `[groups, (real, imaginary), slots]`.
    places: Vec<usize>,
}

impl<B: Backend> Dft<B> {
    /// `weight` scales each bin.
    fn new(like: &Tensor<B>, size: usize, weight: impl Fn(usize) -> f64) -> Self {
        let divisors = (1..=size).rev().filter(|&rows| size.is_multiple_of(rows));
        let rows = divisors.min_by_key(|rows| rows + 2 * size / rows).expect("1 divides it");
        let columns = size / rows;
        let mut groups = vec![Vec::new(); rows / 2 + 1];
        (0..size / 2).for_each(|bin| groups[(bin % rows).min(rows - bin % rows)].push(bin));
        let slots = groups.iter().map(Vec::len).fold(0, usize::max);
        let wave = |steps: usize| (-TAU * (steps % size) as f64 / size as f64).sin_cos();

        let mut first = Vec::new();
        let mut second = vec![0.0; groups.len() * 4 * slots * columns];
        let mut places = vec![0; size / 2];
        for (group, bins) in groups.iter().enumerate() {
            let waves = (0..rows).map(|row| wave(group * row * columns));
            first.extend(waves.clone().map(|(_, cos)| cos as f32).chain(waves.map(|(sin, _)| sin as f32)));
            for (slot, &bin) in bins.iter().enumerate() {
                places[bin] = 2 * group * slots + slot;
                // A mirror image has the conjugate of its group's values.
                let sign = if bin % rows == group { 1.0 } else { -1.0 };
                for column in 0..columns {
                    let (sin, cos) = wave(bin * column);
                    let re = 2 * places[bin] * columns + column;
                    let im = re + 2 * slots * columns;
                    for (at, value) in [(re, cos), (re + columns, -sign * sin), (im, sin), (im + columns, sign * cos)] {
                        second[at] = (weight(bin) * value) as f32;
                    }
                }
            }
        }
        let first = like.constant(&[2 * groups.len(), rows], &first);
        let second = like.constant(&[groups.len(), 2 * slots, 2 * columns], &second);
        Self { rows, columns, slots, steps: [first, second], places }
    }

    /// Every bin but the first stands for its mirror image too.
    fn inverse(like: &Tensor<B>, size: usize) -> Self {
        let dft = Self::new(like, size, |bin| if bin == 0 { 1.0 } else { 2.0 } / size as f64);
        Self { steps: [dft.steps[0].permute(&[1, 0]), dft.steps[1].permute(&[0, 2, 1])], ..dft }
    }

    fn groups(&self) -> usize {
        self.rows / 2 + 1
    }

    fn to_bins(&self, frames: &Tensor<B>) -> Complex<B> {
        let grouped = self.steps[0].matmul(&frames.with_rows(1, self.rows));
        let slots = self.steps[1].matmul(&grouped.with_rows(self.groups(), 2 * self.columns)).reshape(&[0, 1, -1, 0]);
        let part = |offset: usize| slots.gather(2, self.places.iter().map(|place| place + offset));
        Complex { re: part(0), im: part(self.slots) }
    }

    fn to_samples(&self, Complex { re, im }: &Complex<B>) -> Tensor<B> {
        // A slot without a bin has no weights, so it may take any.
        let mut sources = vec![0; self.groups() * 2 * self.slots];
        for (bin, &place) in self.places.iter().enumerate() {
            sources[place] = bin;
            sources[place + self.slots] = self.places.len() + bin;
        }
        let slots = Tensor::concat(&[re.clone(), im.clone()], 2).gather(2, sources);
        let grouped = self.steps[1].matmul(&slots.with_rows(self.groups(), 2 * self.slots));
        self.steps[0].matmul(&grouped.with_rows(1, 2 * self.groups())).with_rows(1, self.rows * self.columns)
    }
}

#[derive(Clone)]
pub struct Analysis<B> {
    pub framing: Framing,
    window: Tensor<B>,
    dft: Dft<B>,
}

impl<B: Backend> Analysis<B> {
    pub fn new(like: &Tensor<B>, window: &[f32], hop: usize) -> Self {
        let size = window.len();
        Self {
            framing: Framing { size, hop },
            window: like.column(window.to_vec()),
            dft: Dft::new(like, size, |_| 1.0),
        }
    }

    /// Shares the matrices.
    pub fn with_window(&self, window: &[f32]) -> Self {
        Self { window: self.window.column(window.to_vec()), ..self.clone() }
    }

    pub fn of(&self, signal: &Tensor<B>) -> Complex<B> {
        let overlap = self.framing.overlap();
        let hops: Vec<_> = (0..overlap).map(|hop| signal.trim(3, [hop, overlap - 1 - hop])).collect();
        self.of_hops(&Tensor::concat(&hops, 2))
    }

    /// Of `[batch, 1, overlap × hop, frames]`.
    pub fn of_hops(&self, frames: &Tensor<B>) -> Complex<B> {
        self.of_frames(&frames.trim(2, [0, self.framing.beyond()]))
    }

    /// Of `[batch, 1, size, frames]`.
    pub fn of_frames(&self, frames: &Tensor<B>) -> Complex<B> {
        self.dft.to_bins(&(frames * &self.window))
    }
}

pub struct Synthesis<B> {
    framing: Framing,
    window: Tensor<B>,
    dft: Dft<B>,
}

impl<B: Backend> Synthesis<B> {
    pub fn new(like: &Tensor<B>, window: &[f32], hop: usize) -> Self {
        let size = window.len();
        Self { framing: Framing { size, hop }, window: like.column(window.to_vec()), dft: Dft::inverse(like, size) }
    }

    pub fn of(&self, spectrum: &Complex<B>) -> Tensor<B> {
        self.framing.overlap_add(&self.frames(spectrum))
    }

    /// Each frame's windowed samples: `[batch, 1, overlap × hop, frames]`.
    pub fn frames(&self, spectrum: &Complex<B>) -> Tensor<B> {
        (self.dft.to_samples(spectrum) * &self.window).pad(2, [0, self.framing.beyond()])
    }
}
