//! Launchers of the spectral model's kernels, which `model::spectral::cuda::tests` holds against the reference.
//! Each `repr(C)` struct mirrors its namesake in the `.cu` file. Each address in one comes from a [`View`] that was
//! checked to hold all that the kernel touches there.

mod fft;
mod first_tokens;
mod lent;
mod loss;
mod mlp;
mod source;
mod stft;
mod texture;
mod tokens;
mod weight_grad;
mod weights;

use std::marker::PhantomData;

use anyhow::Result;
use bytemuck::Pod;

pub use self::fft::{Fft, Signal};
pub use self::first_tokens::FirstWeights;
pub use self::lent::{FrameGains, LentMels};
pub use self::loss::{Compared, LossKernels, LossScratch, LossTerm};
pub use self::mlp::{MlpGradients, MlpIndices, MlpSlots, MlpWeights};
pub use self::source::{PitchBuffers, SourceInputs};
pub use self::stft::{BinRow, FrameBuffers, Progress, RecipeTables, StageSpectra, Stft};
pub use self::texture::TextureTerm;
pub use self::tokens::{BandWeights, Hidden, NormGradient, Slice, TokenShape, Tokens};
pub use self::weights::{Order, Packed, PartialSlot, PartialSums, PartialsLayout, Slot};
use super::context::grid;
use crate::device::{Argument, Gpu, GpuBuffer, Launch, LentMemory, Module};
use melwave_kernels::Precision;

/// A frame has up to so many slices of eight bands.
const MOST_SLICES: usize = 6;

/// An address on the device; 0 is null.
type Address = u64;

/// Device memory that a kernel may read or write.
#[derive(Clone, Copy)]
pub struct View<'a> {
    start: Address,
    bytes: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a, T: Pod> From<&'a GpuBuffer<T>> for View<'a> {
    fn from(buffer: &'a GpuBuffer<T>) -> Self {
        Self { start: buffer.ptr().0, bytes: buffer.len() * size_of::<T>(), memory: PhantomData }
    }
}

impl From<LentMemory> for View<'_> {
    fn from(memory: LentMemory) -> Self {
        Self { start: memory.ptr().0, bytes: 4 * memory.len(), memory: PhantomData }
    }
}

impl View<'_> {
    pub fn after_floats(self, count: usize) -> Self {
        self.part(4 * count, self.bytes.saturating_sub(4 * count))
    }

    fn part(self, first_byte: usize, bytes: usize) -> Self {
        Self { start: self.holding(first_byte + bytes) + first_byte as u64, bytes, ..self }
    }

    fn holding(self, bytes: usize) -> Address {
        assert!(bytes <= self.bytes, "a kernel needs {bytes} bytes of a buffer of {}", self.bytes);
        self.start
    }

    fn floats(self, count: usize) -> Address {
        self.holding(4 * count)
    }
}

/// The GPU, and the type of the network's activations and weights there.
#[derive(Clone)]
pub struct Launcher {
    pub gpu: Gpu,
    pub precision: Precision,
}

impl Launcher {
    /// The address of `count` values of the network's type.
    fn values(&self, view: View, count: usize) -> Address {
        view.holding(count * self.precision.bytes())
    }

    /// Launches the form of kernel `name` for this precision.
    ///
    /// # Safety
    /// As for `Kernel::launch`.
    unsafe fn launch(&self, module: &Module, name: &str, launch: Launch, argument: &dyn Argument) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.gpu.kernel(module, &format!("{name}_{}", self.precision.name()))?.launch(launch, &[argument]) }
    }
}
