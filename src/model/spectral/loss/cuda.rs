//! The loss on the fused CUDA kernels.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use melwave_core::spectral::constants::{PULSE_HOP, PULSE_SIZE};

use super::{Loss, Signals, Terms, WantedGradient, unit_window};
use crate::device::Buffer;
use melwave_cuda::device::Gpu;
use melwave_cuda::kernels::spectral::{Compared, Fft, LossKernels, LossScratch, LossTerm, TextureTerm};

pub struct CudaLoss {
    terms: Terms,
    kernels: LossKernels,
    /// The losses of all recipes share it.
    scratch: Arc<Mutex<LossScratch>>,
}

impl CudaLoss {
    /// `None` if the card's shared memory cannot hold the longest FFT.
    pub fn new(terms: Terms, gpu: &Gpu, scratch: Arc<Mutex<LossScratch>>) -> Result<Option<Self>> {
        if !terms.resolutions.iter().all(|resolution| Fft::fits(gpu, resolution.size)) {
            return Ok(None);
        }
        let spectra = terms.resolutions.each_ref().map(|own| LossTerm {
            window: &own.window,
            hop: own.hop,
            bin_weights: &own.bin_weights,
            weight: own.weight,
            phase: own.phase,
            phase_bins: own.phase_bins,
        });
        let pulse_term = |window, hop| LossTerm {
            window,
            hop,
            bin_weights: &[],
            weight: terms.pulse_weight,
            phase: 0.0,
            phase_bins: 0,
        };
        let [of_signal, of_loudness] = &[terms.loudness_size, PULSE_SIZE].map(unit_window);
        let pulses = [pulse_term(of_signal, terms.loudness_size / 4), pulse_term(of_loudness, PULSE_HOP)];
        let texture = terms.texture.as_ref().map(|own| TextureTerm {
            size: own.size,
            roughness_weight: own.roughness_weight,
            shortfall: own.shortfall,
            steady_weight: own.steady_weight,
            band_weight: own.band_weight,
            bands: own.bands.iter().map(|band| (band.first_bin, &band.shares[..], band.top_weight)).collect(),
        });
        let kernels = LossKernels::new(gpu, spectra, pulses, terms.pulse_coupling, texture)?;
        Ok(Some(Self { terms, kernels, scratch }))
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
        self.kernels.run(&mut self.scratch.lock().unwrap(), compared, losses.gpu().into(), gradient)
    }

    fn bytes(&self, items: usize, scored: usize, _trains: bool) -> usize {
        self.kernels.bytes(items, scored)
    }
}
