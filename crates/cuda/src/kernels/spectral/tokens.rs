//! Launchers for `tokens.cu` and `conv.cu`.

use anyhow::Result;
use melwave_core::spectral::constants::{BANDS, FILTER_FRAMES, FILTER_TAPS};

use super::{Address, Launcher, MOST_SLICES, PartialSlot, PartialSums, View, grid};
use crate::device::{Argument, Launch, Module};
use melwave_kernels::Precision;

pub(super) static TOKENS: Module = module!("spectral/tokens");
static CONV: Module = module!("spectral/conv");
/// The bands that a thread of `conv.cu` filters.
const STRIP: usize = 10;

/// Eight neighbouring bands, whose bins fill `width` columns each from `first_column` on. Both are multiples of 8.
#[derive(Clone, Copy)]
pub struct Slice {
    pub first_column: usize,
    pub width: usize,
}

pub struct TokenShape {
    pub width: usize,
    /// Tokens in a frame.
    pub bands: usize,
    /// All that have weights. The bands may end before these do.
    pub slices: Vec<Slice>,
    /// Whether a block's filter ends at its token's frame, and is not centred on it.
    pub is_causal: bool,
}

impl TokenShape {
    /// Of a token's row in memory.
    pub fn padded(&self) -> usize {
        self.width.next_multiple_of(32)
    }

    /// The MLP's gated values, padded likewise.
    pub(super) fn gates(&self) -> usize {
        (2 * self.width).next_multiple_of(32)
    }

    /// Whether the kernels that are compiled for 96 channels apply.
    pub(super) fn is_96(&self, precision: Precision) -> bool {
        (precision, self.padded(), self.gates()) == (Precision::Bf16, 96, 192)
    }

    /// The form of the kernel `name` for this width, if that is one of the `widths` that it is compiled for.
    pub(super) fn kernel_for(&self, name: &str, precision: Precision, widths: &[usize]) -> Option<String> {
        (precision == Precision::Bf16 && widths.contains(&self.padded())).then(|| format!("{name}_{}", self.padded()))
    }

    /// The values for each token that the MLP passes through memory.
    pub fn mlp_scratch(&self, precision: Precision, trains: bool) -> usize {
        let matrices = if trains { 3 } else { usize::from(self.padded() > 96) };
        if self.is_96(precision) { 0 } else { matrices * self.gates() }
    }

    /// Of a frame's features or taps.
    pub fn columns(&self) -> usize {
        let end = |(index, slice): (usize, &Slice)| slice.first_column + self.bands_in(index) * slice.width;
        self.used_slices().iter().enumerate().map(end).fold(0, usize::max)
    }

    pub(super) fn bands_in(&self, slice: usize) -> usize {
        self.bands.saturating_sub(8 * slice).min(8)
    }

    fn used_slices(&self) -> &[Slice] {
        &self.slices[..self.bands.div_ceil(8)]
    }
}

/// Tokens after their RMS norm. No `rms` stands for 1.
#[derive(Clone, Copy)]
pub struct Hidden<'a> {
    pub normalized: View<'a>,
    pub rms: Option<View<'a>>,
}

/// `of_hidden` becomes the gradient of `hidden`: what it held, if `adds`, plus `of_normalized` through the norm.
#[derive(Clone, Copy)]
pub struct NormGradient<'a> {
    pub hidden: Hidden<'a>,
    pub of_normalized: View<'a>,
    pub of_hidden: View<'a>,
    pub adds: bool,
}

/// For each slice, a matrix in `Order::gemm` and perhaps a bias.
pub type BandWeights<'a> = Vec<(View<'a>, Option<View<'a>>)>;

#[derive(Default)]
#[repr(C)]
pub(super) struct RawNormGradient([Address; 2], Address, Address, u32);

#[derive(Default)]
#[repr(C)]
struct RawSlice(Address, Address, u32, u32);

#[repr(C)]
struct BandLayer {
    shape: [u32; 5],
    slices: [RawSlice; MOST_SLICES],
    bins: Address,
    before: [Address; 2],
    after: [Address; 2],
    norm: RawNormGradient,
    columns: u32,
    is_shared: u32,
}

#[repr(C)]
struct Conv([Address; 5], [u32; 6]);

impl Argument for BandLayer {}
impl Argument for Conv {}

/// The tokens of `frames` frames, in items of `per_item`. They lie after the `first` so many in each buffer.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    pub on: &'a Launcher,
    pub shape: &'a TokenShape,
    pub first: usize,
    pub frames: usize,
    pub per_item: usize,
}

impl Tokens<'_> {
    pub fn count(&self) -> usize {
        self.frames * self.shape.bands
    }

    /// `after = norm(before + features × weights)`. If `is_shared`, `before` is one frame that stands for all.
    pub fn read(
        &self,
        weights: BandWeights,
        features: View,
        [before, after]: [Hidden; 2],
        is_shared: bool,
    ) -> Result<()> {
        assert!(
            after.rms.is_some() && !(is_shared && before.rms.is_some()) && weights.iter().all(|own| own.1.is_some())
        );
        let before = if is_shared { self.one_frame() } else { *self }.hidden(before);
        let layer = self.band_layer(weights, features, false);
        self.launch_bands(
            "bins_to_tokens",
            BandLayer { before, after: self.hidden(after), is_shared: is_shared.into(), ..layer },
        )
    }

    pub fn read_backward(&self, transposed: BandWeights, norm: NormGradient, of_features: View) -> Result<()> {
        let layer = self.band_layer(transposed, of_features, true);
        self.launch_bands("read_backward", BandLayer { norm: self.norm_gradient(norm), ..layer })
    }

    pub fn write(&self, weights: BandWeights, normalized: View, taps: View) -> Result<()> {
        let layer = self.band_layer(weights, taps, true);
        self.launch_bands("write_taps", BandLayer { before: [self.rows(normalized), 0], ..layer })
    }

    pub fn write_backward(&self, transposed: BandWeights, of_taps: View, of_normalized: View) -> Result<()> {
        let layer = self.band_layer(transposed, of_taps, false);
        self.launch_bands("bins_to_tokens", BandLayer { after: [self.rows(of_normalized), 0], ..layer })
    }

    /// The weights are `[FILTER_TAPS, padded]`.
    pub fn conv(&self, weights: View, normalized: View, filtered: View) -> Result<()> {
        let blocks = self.shape.bands.div_ceil(STRIP) * self.frames.div_ceil(16);
        self.launch_conv("conv", blocks, [weights, normalized, filtered], [0; 2])
    }

    /// Writes `of_normalized`, and the parts of the weights' gradient.
    pub fn conv_backward(
        &self,
        weights: View,
        normalized: View,
        [of_filtered, of_normalized]: [View; 2],
        (sums, slot): (&PartialSums, PartialSlot),
    ) -> Result<()> {
        let more = [self.rows(normalized), sums.address(slot, FILTER_TAPS * self.shape.padded())];
        self.launch_conv("conv_backward", slot.parts, [weights, of_filtered, of_normalized], more)
    }

    pub(super) fn rows(&self, view: View) -> Address {
        self.of_frames(view, self.shape.bands * self.shape.padded() * self.on.precision.bytes())
    }

    /// In a buffer with so many `bytes` for each frame.
    fn of_frames(&self, view: View, bytes: usize) -> Address {
        view.part(self.first * bytes, self.frames * bytes).start
    }

    pub(super) fn one_frame(&self) -> Self {
        Self { first: 0, frames: 1, ..*self }
    }

    pub(super) fn hidden(&self, hidden: Hidden) -> [Address; 2] {
        [self.rows(hidden.normalized), hidden.rms.map_or(0, |rms| self.of_frames(rms, 4 * self.shape.bands))]
    }

    pub(super) fn norm_gradient(&self, norm: NormGradient) -> RawNormGradient {
        let [of_normalized, of_hidden] = [norm.of_normalized, norm.of_hidden].map(|view| self.rows(view));
        RawNormGradient(self.hidden(norm.hidden), of_normalized, of_hidden, norm.adds.into())
    }

    pub(super) fn raw_shape(&self) -> [u32; 5] {
        let shape = self.shape;
        [self.frames, shape.bands, shape.width, shape.padded() / 32, shape.gates() / 32].map(|value| value as u32)
    }

    fn band_layer(&self, weights: BandWeights, bins: View, makes_bins: bool) -> BandLayer {
        assert!(self.shape.slices.len() <= MOST_SLICES);
        let slice = |index: usize| {
            let &Slice { first_column, width } = self.shape.used_slices().get(index)?;
            let (matrix, bias) = weights[index];
            let side = width.next_multiple_of(32);
            let padded = self.shape.padded();
            let bias = bias.map_or(0, |bias| self.on.values(bias, if makes_bins { side } else { padded }));
            Some(RawSlice(self.on.values(matrix, side * padded), bias, first_column as u32, width as u32))
        };
        BandLayer {
            shape: self.raw_shape(),
            slices: std::array::from_fn(|index| slice(index).unwrap_or_default()),
            bins: self.of_frames(bins, self.shape.columns() * self.on.precision.bytes()),
            before: [0; 2],
            after: [0; 2],
            norm: RawNormGradient::default(),
            columns: self.shape.columns() as u32,
            is_shared: 0,
        }
    }

    fn launch_bands(&self, name: &str, layer: BandLayer) -> Result<()> {
        let slices = self.shape.used_slices();
        let launch = grid(self.frames.div_ceil(16), slices.len(), 256);
        let widest = slices.iter().map(|slice| slice.width).fold(0, usize::max);
        let shared_bytes = 2 * self.shape.padded() * widest.next_multiple_of(32);
        let fixed = self.shape.kernel_for(name, self.on.precision, &[64, 96]);
        let fixed = fixed.filter(|_| shared_bytes <= self.on.gpu.shared_memory_limit());
        let launch = if fixed.is_some() { Launch { shared_bytes, ..launch } } else { launch };
        // SAFETY: each view was checked, and the callers give each kernel those that it uses.
        unsafe { self.on.launch(&TOKENS, fixed.as_deref().unwrap_or(name), launch, &layer) }
    }

    fn launch_conv(&self, name: &str, blocks: usize, views: [View; 3], more: [Address; 2]) -> Result<()> {
        let ([weights, source, target], padded) = (views, self.shape.padded());
        let buffers =
            [self.on.values(weights, FILTER_TAPS * padded), self.rows(source), self.rows(target), more[0], more[1]];
        // The filter reads no frame after these, unless they end with their items.
        assert!(self.frames.is_multiple_of(self.per_item) && self.first == 0 || self.shape.is_causal);
        let back = if self.shape.is_causal { FILTER_FRAMES - 1 } else { FILTER_FRAMES / 2 };
        let conv = Conv(
            buffers,
            [self.per_item, self.frames, self.shape.bands, padded, self.first, back].map(|value| value as u32),
        );
        let bands = if self.shape.bands == BANDS { "_usual" } else { "" };
        let width = if (self.on.precision, padded) == (Precision::Bf16, 96) { "_96" } else { "" };
        // SAFETY: each view was checked, and the backward has a part for each column of blocks.
        unsafe { self.on.launch(&CONV, &format!("{name}{bands}{width}"), grid(blocks, padded / 32, 256), &conv) }
    }
}
