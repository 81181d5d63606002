//! The loss on the fused CUDA kernels.

use anyhow::Result;
use melwave_core::spectral::constants::{LOUDNESS_HOP, PULSE_HOP, PULSE_SIZE};

use super::{Loss, Signals, Terms, WantedGradient, unit_window};
use crate::device::Buffer;
use melwave_cuda::device::Gpu;
use melwave_cuda::kernels::spectral::{Compared, Fft, LossKernels, LossTerm};

pub struct CudaLoss {
    terms: Terms,
    kernels: LossKernels,
}

impl CudaLoss {
    /// `None` if the card's shared memory cannot hold the longest FFT.
    pub fn new(terms: Terms, gpu: &Gpu) -> Result<Option<Self>> {
        if terms.texture_size.is_some() || !terms.resolutions.iter().all(|resolution| Fft::fits(gpu, resolution.size)) {
            return Ok(None);
        }
        let spectra = terms.resolutions.each_ref().map(|own| LossTerm {
            window: &own.window,
            hop: own.hop,
            bin_weights: &own.bin_weights,
            weight: own.weight,
            phase: own.phase,
        });
        let window = &unit_window(PULSE_SIZE);
        let pulse_term = |hop| LossTerm { window, hop, bin_weights: &[], weight: terms.pulse_weight, phase: 0.0 };
        let kernels = LossKernels::new(gpu, spectra, [LOUDNESS_HOP, PULSE_HOP].map(pulse_term), terms.pulse_coupling)?;
        Ok(Some(Self { terms, kernels }))
    }
}

impl Loss for CudaLoss {
    fn compare(
        &mut self,
        signals: Signals,
        losses: &mut Buffer<f32>,
        mut gradient: Option<WantedGradient>,
    ) -> Result<()> {
        losses.set_len(signals.items)?;
        if let Some(gradient) = &mut gradient {
            gradient.of_made.set_len(signals.made.len())?;
        }
        let compared = Compared {
            made: signals.made.gpu().into(),
            real: signals.real.gpu().into(),
            items: signals.items,
            samples: signals.samples(),
            scored: self.terms.scored(signals.samples()),
        };
        let gradient = gradient.as_ref().map(|gradient| (gradient.scale, gradient.of_made.gpu().into()));
        self.kernels.run(compared, losses.gpu().into(), gradient)
    }

    fn bytes(&self, items: usize, scored: usize, _trains: bool) -> usize {
        self.kernels.bytes(items, scored)
    }
}
