//! The STFT and its inverse as matrix products, which autograd can follow and runtimes do far faster than ONNX's `DFT`.
//!
//! Cosines see only a frame's even part and sines its odd part, which halves the arithmetic and the matrices.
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

    /// The samples from a frame's first back to its middle.
    fn mirrored(self) -> impl Iterator<Item = usize> {
        (0..=self.size / 2).map(move |at| (self.size - at) % self.size)
    }

    fn halves<B: Backend>(self, like: &Tensor<B>, window: &[f32]) -> [Tensor<B>; 2] {
        [like.column(window[..=self.size / 2].to_vec()), like.column(self.mirrored().map(|at| window[at]))]
    }

    /// `weight` scales each column.
    fn dft<B: Backend>(self, like: &Tensor<B>, shape: [usize; 2], weight: impl Fn(usize) -> f64) -> Complex<B> {
        let [rows, columns] = shape;
        let matrix = |wave: fn(f64) -> f64| {
            let circle: Vec<f64> = (0..self.size).map(|step| wave(-TAU * step as f64 / self.size as f64)).collect();
            let value = |at: usize| (weight(at % columns) * circle[at / columns * (at % columns) % self.size]) as f32;
            like.constant(&shape, &Vec::from_iter((0..rows * columns).map(value)))
        };
        Complex { re: matrix(f64::cos), im: matrix(f64::sin) }
    }
}

#[derive(Clone)]
pub struct Analysis<B> {
    pub framing: Framing,
    /// Over the frame's first half, and backward over its second; both reach the middle.
    windows: [Tensor<B>; 2],
    dft: Complex<B>,
}

impl<B: Backend> Analysis<B> {
    pub fn new(like: &Tensor<B>, window: &[f32], hop: usize) -> Self {
        let framing = Framing { size: window.len(), hop };
        let half = window.len() / 2;
        Self {
            framing,
            windows: framing.halves(like, window),
            // The first and the middle sample are their own mirror images, and so come twice.
            dft: framing.dft(like, [half, half + 1], |sample| if sample % half == 0 { 0.5 } else { 1.0 }),
        }
    }

    /// Shares the matrices.
    pub fn with_window(&self, window: &[f32]) -> Self {
        Self { windows: self.framing.halves(&self.dft.re, window), ..self.clone() }
    }

    pub fn of(&self, signal: &Tensor<B>) -> Complex<B> {
        let overlap = self.framing.overlap();
        let hops: Vec<_> = (0..overlap).map(|hop| signal.trim(3, [hop, overlap - 1 - hop])).collect();
        self.of_frames(&Tensor::concat(&hops, 2))
    }

    /// Of `[batch, 1, at least size, frames]`.
    pub fn of_frames(&self, frames: &Tensor<B>) -> Complex<B> {
        let first = frames.gather(2, 0..=self.framing.size / 2) * &self.windows[0];
        let second = frames.gather(2, self.framing.mirrored()) * &self.windows[1];
        Complex { re: self.dft.re.matmul(&(&first + &second)), im: self.dft.im.matmul(&(first - second)) }
    }
}

pub struct Synthesis<B> {
    framing: Framing,
    window: Tensor<B>,
    dft: Complex<B>,
}

impl<B: Backend> Synthesis<B> {
    pub fn new(like: &Tensor<B>, window: &[f32], hop: usize) -> Self {
        let size = window.len();
        let framing = Framing { size, hop };
        Self {
            framing,
            window: like.column((0..framing.overlap() * hop).map(|at| window.get(at).copied().unwrap_or(0.0))),
            // Every bin but the first stands for its mirror image too.
            dft: framing.dft(like, [size / 2 + 1, size / 2], |bin| if bin == 0 { 1.0 } else { 2.0 } / size as f64),
        }
    }

    pub fn of(&self, spectrum: &Complex<B>) -> Tensor<B> {
        self.framing.overlap_add(&self.frames(spectrum))
    }

    /// Each frame's windowed samples: `[batch, 1, overlap × hop, frames]`.
    pub fn frames(&self, spectrum: &Complex<B>) -> Tensor<B> {
        let Framing { size, hop } = self.framing;
        let overlap = self.framing.overlap();
        let even = self.dft.re.matmul(&spectrum.re);
        let odd = self.dft.im.matmul(&spectrum.im);
        let halves = Tensor::concat(&[&even + &odd, even - odd], 2);
        let row = |at: usize| if at <= size / 2 { at } else { size / 2 + 1 + size.saturating_sub(at) };
        halves.gather(2, (0..overlap * hop).map(row)) * &self.window
    }
}
