//! Launchers for `first_tokens.cu`.

use anyhow::Result;
use melwave_core::spectral::constants::TRAITS;

use super::{Address, Tokens, View, grid};
use crate::device::{Argument, Launch, Module};

static MODULE: Module = module!("spectral/first_tokens");

/// The weights of the tokens with which every frame starts, or their gradients, in f32.
#[derive(Clone, Copy)]
pub struct FirstWeights<'a> {
    /// `[bands, width]`.
    pub own: View<'a>,
    /// With the pitch source: the recipe's `[bands, TRAITS]`, and the `[width, TRAITS]` that map them.
    pub traits: Option<[View<'a>; 2]>,
}

#[repr(C)]
struct FirstTokens {
    tokens: Address,
    traits: Address,
    own: Address,
    map: Address,
    sums: Address,
    sizes: [u32; 4],
}

impl Argument for FirstTokens {}

impl Tokens<'_> {
    /// Writes one frame of `tokens`.
    pub fn first(&self, weights: FirstWeights, tokens: View) -> Result<()> {
        let argument = self.one_frame().first_tokens(weights, tokens);
        let launch = Launch::elementwise(self.shape.bands * self.shape.padded());
        // SAFETY: each view was checked.
        unsafe { self.on.launch(&MODULE, "first_tokens", launch, &argument) }
    }

    /// Adds to `gradients`. `sums` is scratch memory of one frame in f32.
    pub fn first_backward(&self, of_tokens: View, gradients: FirstWeights, sums: View) -> Result<()> {
        let shape = self.shape;
        let sums = sums.floats(shape.bands * shape.width);
        let argument = FirstTokens { sums, ..self.first_tokens(gradients, of_tokens) };
        // SAFETY: each view was checked.
        let launch = |name: &str, launch: Launch| unsafe { self.on.launch(&MODULE, name, launch, &argument) };
        launch("add_frames", grid(shape.padded() / 32, shape.bands, 1024))?;
        gradients.traits.map_or(Ok(()), |_| launch("add_traits", Launch::elementwise(shape.width * TRAITS)))
    }

    fn first_tokens(&self, weights: FirstWeights, tokens: View) -> FirstTokens {
        let shape = self.shape;
        FirstTokens {
            tokens: self.rows(tokens),
            traits: weights.traits.map_or(0, |[traits, _]| traits.floats(shape.bands * TRAITS)),
            own: weights.own.floats(shape.bands * shape.width),
            map: weights.traits.map_or(0, |[_, map]| map.floats(shape.width * TRAITS)),
            sums: 0,
            sizes: [self.frames, shape.bands, shape.width, shape.padded()].map(|value| value as u32),
        }
    }
}
