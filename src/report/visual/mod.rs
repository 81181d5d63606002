//! Pictures with labelled axes, and TensorBoard events.

mod chart;
mod events;
mod picture;
mod plots;
mod spectrogram;

pub use events::Events;
pub use picture::Picture;
pub use plots::{bars, histogram, loss_plot, waveform};
pub use spectrogram::{mel_picture, spectrograms};
