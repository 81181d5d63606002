//! The terms that compare sums of one resolution's compressed magnitudes, with their gradients: patches, each bin's mean,
//! and the power in bands. They share that resolution's spectra, so all of an item is one job.

use melwave_core::spectral::constants::{
    COMPRESSION, PATCH_BINS, PATCH_FRAMES, PATCH_LEVEL_WEIGHT, POWER_BANDS, ROUGHNESS_REACH,
};
use melwave_core::spectral::cpu::strips::Cut;
use melwave_kernels::Isa;
use melwave_kernels::simd::{MOST_LANES, Simd, Vector, dispatch_f32};

use super::spectrum_error::SpectrumError;
use super::{Item, Scratch, Term};
use crate::model::spectral::loss::{PowerBand, Texture};

/// A compressed magnitude is a power raised to this.
const OF_POWER: f32 = COMPRESSION / 2.0;

/// A resolution's own term, and those of the [`Texture`].
pub struct TexturedError {
    pub isa: Isa,
    pub error: SpectrumError,
    pub texture: Texture,
}

/// An item's compressed magnitudes, and the made ones' gradient. Each is `[bins, columns]`, with frames in the lanes.
struct Levels<'a, S: Simd> {
    simd: S,
    made: &'a [S::Vector],
    real: &'a [S::Vector],
    grads: &'a mut [S::Vector],
    bins: usize,
    columns: usize,
    frames: usize,
}

impl<S: Simd> Levels<'_, S> {
    /// A vector is whole patches, since those have at most its frames.
    #[inline(always)]
    fn patch_error(&mut self, texture: &Texture) -> f32 {
        let Self { simd, made, real, columns, .. } = *self;
        let patches = (self.bins - 2 * ROUGHNESS_REACH) / PATCH_BINS;
        let frames = self.frames / PATCH_FRAMES * PATCH_FRAMES;
        let reach = ROUGHNESS_REACH * columns;
        let mut total = simd.splat(0.0);
        for column in 0..frames.div_ceil(S::LANES) {
            let weights =
                simd.first_lanes(frames - column * S::LANES) / simd.splat((frames * patches * PATCH_BINS) as f32);
            for patch in 0..patches {
                let places = (patch * PATCH_BINS..(patch + 1) * PATCH_BINS).map(|bin| bin * columns + reach + column);
                let mut roughness = simd.splat(0.0);
                let mut level = simd.splat(0.0);
                for at in places.clone() {
                    let [own, theirs] = [bump(simd, made, at, reach), bump(simd, real, at, reach)];
                    roughness = roughness + simd.with_sign(own, own) - simd.with_sign(theirs, theirs);
                    level = level + (made[at] - real[at]);
                }
                let slope =
                    simd.with_sign(simd.splat(1.0), patch_sums(simd, roughness)) - simd.splat(texture.shortfall);
                let roughness_grad = slope * weights * simd.splat(texture.roughness_weight);
                let level_grad = simd.with_sign(weights * simd.splat(PATCH_LEVEL_WEIGHT), patch_sums(simd, level));
                total = roughness_grad.mul_add(roughness, level_grad.mul_add(level, total));
                for at in places {
                    let bump_grad = simd.with_sign(roughness_grad, bump(simd, made, at, reach));
                    self.grads[at] = self.grads[at] + bump_grad + level_grad;
                    for other in [at - reach, at + reach] {
                        self.grads[other] = bump_grad.mul_add(simd.splat(-0.5), self.grads[other]);
                    }
                }
            }
        }
        total.sum_lanes()
    }

    #[inline(always)]
    fn steady_error(&mut self, weight: f32) -> f32 {
        let Self { simd, made, real, bins, columns, frames, .. } = *self;
        let weight = simd.splat(weight / (frames * bins) as f32);
        let mut total = simd.splat(0.0);
        for bin in 0..bins {
            let row = bin * columns..bin * columns + frames.div_ceil(S::LANES);
            let mut sum = simd.splat(0.0);
            for (column, at) in row.clone().enumerate() {
                sum = (made[at] - real[at]).mul_add(simd.first_lanes(frames - column * S::LANES), sum);
            }
            let grad = simd.with_sign(weight, simd.splat(sum.sum_lanes()));
            total = grad.mul_add(sum, total);
            for at in row {
                self.grads[at] = self.grads[at] + grad;
            }
        }
        total.sum_lanes()
    }

    /// A band's shares add up to 1, so its mean of the bins' powers has their epsilon too. `powers` is scratch.
    #[inline(always)]
    fn band_error(&mut self, bands: &[PowerBand], weight: f32, powers: &mut [[S::Vector; 2]]) -> f32 {
        let Self { simd, made, real, columns, frames, .. } = *self;
        let mut total = simd.splat(0.0);
        let mut sums = [[simd.splat(0.0); 2]; POWER_BANDS];
        for column in 0..frames.div_ceil(S::LANES) {
            for (bin, powers) in powers.iter_mut().enumerate() {
                let at = bin * columns + column;
                *powers = [raised(simd, made[at], OF_POWER.recip()), raised(simd, real[at], OF_POWER.recip())];
            }
            let lanes = simd.first_lanes(frames - column * S::LANES);
            let weights = lanes * simd.splat(weight / (frames * bands.len()) as f32);
            for (band, sums) in bands.iter().zip(&mut sums).filter(|(band, _)| !band.shares.is_empty()) {
                let bins = (band.first_bin..).zip(&band.shares);
                let [mut own, mut theirs] = [simd.splat(0.0); 2];
                for (bin, &share) in bins.clone() {
                    own = powers[bin][0].mul_add(simd.splat(share), own);
                    theirs = powers[bin][1].mul_add(simd.splat(share), theirs);
                }
                *sums = [own.mul_add(lanes, sums[0]), theirs.mul_add(lanes, sums[1])];
                let [grad, error] = power_error(simd, [own, theirs], weights);
                total = total + error;
                for (bin, &share) in bins {
                    let at = bin * columns + column;
                    self.grads[at] = (grad * simd.splat(share)).mul_add(powers[bin][0] / made[at], self.grads[at]);
                }
            }
        }
        total.sum_lanes() + self.top_error(bands, &sums)
    }

    /// The lanes of `sums` add up to each band's made and real power over all frames.
    #[inline(always)]
    fn top_error(&mut self, bands: &[PowerBand], sums: &[[S::Vector; 2]]) -> f32 {
        let Self { simd, made, columns, frames, .. } = *self;
        let per_frame = (frames as f32).recip();
        let mut total = simd.splat(0.0);
        for (band, sums) in bands.iter().zip(sums).filter(|(band, _)| band.top_weight > 0.0 && !band.shares.is_empty())
        {
            let means = [simd.splat(sums[0].sum_lanes() * per_frame), simd.splat(sums[1].sum_lanes() * per_frame)];
            let [grad, error] = power_error(simd, means, simd.splat(band.top_weight / bands.len() as f32));
            total = total + error;
            for (bin, &share) in (band.first_bin..).zip(&band.shares) {
                for column in 0..frames.div_ceil(S::LANES) {
                    let at = bin * columns + column;
                    let slope = raised(simd, made[at], OF_POWER.recip() - 1.0);
                    self.grads[at] = slope.mul_add(grad * simd.splat(share * per_frame), self.grads[at]);
                }
            }
        }
        total.sum_lanes() / S::LANES as f32
    }
}

/// The gradient of the made power, and the error. The gradient lacks the exponent, which that of the powers cancels.
#[inline(always)]
fn power_error<S: Simd>(simd: S, [own, theirs]: [S::Vector; 2], weights: S::Vector) -> [S::Vector; 2] {
    let level = raised(simd, own, OF_POWER);
    let error = level - raised(simd, theirs, OF_POWER);
    let grad = simd.with_sign(weights, error);
    [grad * level / own, grad * error]
}

#[inline(always)]
fn raised<S: Simd>(simd: S, base: S::Vector, exponent: f32) -> S::Vector {
    simd.exp2(simd.log2(base) * simd.splat(exponent))
}

/// How far a level lies above the mean of those within `reach` below and above.
#[inline(always)]
fn bump<S: Simd>(simd: S, levels: &[S::Vector], at: usize, reach: usize) -> S::Vector {
    (levels[at - reach] + levels[at + reach]).mul_add(simd.splat(-0.5), levels[at])
}

/// In each lane, the sum over the frames of its patch.
#[inline(always)]
fn patch_sums<S: Simd>(simd: S, frames: S::Vector) -> S::Vector {
    let mut values = [0.0f32; MOST_LANES];
    simd.store(&mut values, frames);
    for patch in values[..S::LANES].chunks_exact_mut(PATCH_FRAMES) {
        patch.fill(patch.iter().sum());
    }
    simd.load(&values)
}

impl Term for TexturedError {
    fn padding(&self) -> usize {
        self.error.padding()
    }

    fn strips(&self, samples: usize) -> Cut {
        Cut::whole(samples + self.padding())
    }

    fn run(&self, scratch: &mut Scratch, item: Item, _tile: usize, mut strip: Option<&mut [f32]>) -> f32 {
        let Scratch { fft, buffers: [tiles, made, real, grads, powers, ..] } = scratch;
        let Self { isa, error, texture } = self;
        let bins = texture.size / 2;
        let frames = error.stft.frames(item.samples);
        let stride = frames.next_multiple_of(MOST_LANES) + MOST_LANES;
        let tiles = tiles.resize(error.strips(item.samples).per_item * error.tile_len());
        let [made, real, grads] = [made, real, grads].map(|rows| rows.resize(bins * stride));
        // Lanes past the last frame have no weight, but must be finite.
        made.fill(1.0);
        real.fill(1.0);
        grads.fill(0.0);
        for (index, values) in tiles.chunks_exact_mut(error.tile_len()).enumerate() {
            let mut tile = error.tile(index, values);
            error.analyse(item, &mut tile, fft);
            dispatch_f32!(isa, |simd| for (bin, &[own, theirs, _]) in
                simd.vectors(tile.sizes).as_chunks().0.iter().enumerate()
            {
                simd.store(&mut made[bin * stride + tile.first..], own);
                simd.store(&mut real[bin * stride + tile.first..], theirs);
            });
        }
        let powers = powers.resize(2 * bins * isa.lanes());
        let mut total = f64::from(dispatch_f32!(isa, |simd| {
            let [made, real] = [simd.vectors(made), simd.vectors(real)];
            let columns = stride / simd.lanes();
            let mut levels = Levels { simd, made, real, grads: simd.vectors_mut(grads), bins, columns, frames };
            let mut total = levels.patch_error(texture) + levels.steady_error(texture.steady_weight);
            if !texture.bands.is_empty() {
                let powers = simd.vectors_mut(powers).as_chunks_mut().0;
                total += levels.band_error(&texture.bands, texture.band_weight, powers);
            }
            total
        }));
        strip.iter_mut().for_each(|strip| strip.fill(0.0));
        for (index, values) in tiles.chunks_exact_mut(error.tile_len()).enumerate() {
            let tile = error.tile(index, values);
            let strip = strip.as_deref_mut().map(|strip| &mut strip[tile.first * error.resolution.hop..]);
            total += f64::from(error.finish(item, tile, Some(grads), fft, strip));
        }
        total as f32
    }
}
