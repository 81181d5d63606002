//! Launchers for `lent.cu`.

use anyhow::Result;
use melwave_core::MelConfig;
use melwave_core::mel::silence::{SilentFrame, fade};
use melwave_core::spectral::constants::MARGIN;

use super::{View, grid};
use crate::device::{Argument, Gpu, GpuBuffer, Module};

static MODULE: Module = module!("spectral/lent");

/// Brings a batch of mels into the network's form.
pub struct LentMels {
    floor: GpuBuffer<f32>,
}

impl LentMels {
    pub fn new(gpu: &Gpu, recipe: &MelConfig) -> Result<Self> {
        Ok(Self { floor: gpu.upload(&Vec::from_iter((0..recipe.mels).map(|band| recipe.floor_value(band))))? })
    }

    /// From `[items, mels, frames]` to `[items, per_item, mels]`. Uploads the `lengths`, which count the margins too.
    pub fn gather(
        &self,
        lent: View,
        [frames, per_item]: [usize; 2],
        lengths: &[u32],
        on_device: &mut GpuBuffer<u32>,
        output: &mut GpuBuffer<f32>,
    ) -> Result<()> {
        let items = lengths.len();
        let mels = self.floor.len();
        assert!(frames > 0 && lengths.iter().all(|&length| length as usize <= frames + 2 * MARGIN));
        on_device.assign(lengths)?;
        output.set_len(items * per_item * mels)?;
        let lent = lent.floats(items * mels * frames);
        let [mels, frames, each] = [mels, frames, per_item].map(|count| count as u32);
        let arguments: [&dyn Argument; 7] =
            [&lent, &on_device.ptr(), &self.floor.ptr(), &mels, &frames, &each, &output.ptr()];
        // SAFETY: the sizes and lengths were checked above.
        unsafe { self.floor.device().kernel(&MODULE, "gather_mels")?.launch(grid(items * per_item, 1, 32), &arguments) }
    }
}

/// Mutes silent frames as `Silence` does.
pub struct FrameGains {
    fades: GpuBuffer<[f32; 2]>,
    silent: GpuBuffer<[u32; 3]>,
}

impl FrameGains {
    pub fn new(gpu: &Gpu, hop: usize) -> Result<Self> {
        Ok(Self { fades: gpu.upload(&Vec::from_iter((0..hop).map(|time| fade(time, hop))))?, silent: gpu.zeros(0)? })
    }

    /// No frame is listed twice.
    pub fn mute(&mut self, silent: &[SilentFrame], samples: View) -> Result<()> {
        let hop = self.fades.len();
        let samples = samples.floats(silent.iter().map(|own| (own.frame + 1) * hop).fold(0, usize::max));
        let raw = |own: &SilentFrame| [own.frame as u32, own.before.to_bits(), own.after.to_bits()];
        self.silent.assign(&Vec::from_iter(silent.iter().map(raw)))?;
        let arguments: [&dyn Argument; 4] = [&self.silent.ptr(), &self.fades.ptr(), &(hop as u32), &samples];
        // SAFETY: the samples hold the last of the frames.
        unsafe { self.fades.device().kernel(&MODULE, "fade_frames")?.launch(grid(silent.len(), 1, 128), &arguments) }
    }
}
