//! Speaking through a network on any device. The fused CPU kernels need none, as the core speaks by itself.

use anyhow::Result;
use melwave_core::spectral::constants::MARGIN;
use melwave_core::spectral::{Engine, Pieces};

use crate::device::{Buffer, Device, Pending};
use crate::features::Item;
use crate::model::{Features, Network, Pass};

/// The most frames that one call computes on a GPU.
pub const GPU_CALL_FRAMES: usize = 8192;
/// One clip is a chain of short kernels, which leaves most of a GPU idle.
pub const GPU_SIDE_BY_SIDE: usize = 4;

pub struct NetworkEngine {
    /// The whole model, with its weights loaded.
    network: Box<dyn Network>,
    is_on_gpu: bool,
    features: Features,
    signals: Buffer<f32>,
}

impl NetworkEngine {
    pub fn new(mut network: Box<dyn Network>, weights: &[f32], device: &Device) -> Result<Self> {
        network.load_weights(&device.upload(weights)?)?;
        let is_on_gpu = !matches!(device, Device::Cpu(_));
        Ok(Self { network, is_on_gpu, features: Features::empty(device)?, signals: device.zeros(0)? })
    }
}

impl Engine for NetworkEngine {
    type Pending = Pending<f32>;

    fn launch(&mut self, pieces: Pieces) -> Result<Pending<f32>> {
        let item = |slot: usize| Item { slot, frames: pieces.frames - 2 * MARGIN };
        self.features.items = (0..pieces.keys.len()).map(item).collect();
        self.features.keys = pieces.keys.to_vec();
        self.features.pitch = pieces.pitch.cloned();
        self.features.mel.assign(pieces.mel)?;
        let pass = Pass { features: &self.features, lane: 0, training: None };
        self.network.forward(pass, None, None, &mut self.signals)?;
        self.signals.read_later(0..self.signals.len())
    }

    fn wait(signals: Pending<f32>, take: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
        signals.wait_in_place(take)
    }

    fn call_frames(&self) -> usize {
        if self.is_on_gpu { GPU_CALL_FRAMES } else { Self::CPU_CALL_FRAMES }
    }

    fn side_by_side(&self) -> usize {
        if self.is_on_gpu { GPU_SIDE_BY_SIDE } else { 1 }
    }
}
