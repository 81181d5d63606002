//! From mels to speech. Every command and program speaks through one [`Vocoder`].

mod array;
mod batch;
#[cfg(feature = "cli")]
mod destination;
#[cfg(feature = "cli")]
pub mod eval;
mod export;
#[cfg(feature = "cli")]
pub mod files;
mod griffin_lim;
#[cfg(feature = "cli")]
pub mod pipe;
#[cfg(feature = "cli")]
mod quality;
#[cfg(all(test, feature = "cli"))]
mod real_mels;
mod recipe;
mod room;
mod stream;
mod vocoder;
mod voice;
mod workers;

#[cfg(feature = "cli")]
pub use destination::Destination;
pub use export::export;
pub use recipe::{lacks_recipe, recipe_layer, recipe_needed};
pub use stream::Stream;
pub use vocoder::{Options, Vocoder};
pub use voice::Voice;
pub use workers::{Usage, Workers};
