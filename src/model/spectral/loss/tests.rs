//! Each fused form of the loss against the reference, on the same two signals.

use anyhow::Result;
use melwave_core::spectral::SpectralConfig;
use melwave_core::testing::{recipe, voiced};
use melwave_kernels::Isa;
use melwave_kernels::random::Random;

use super::{CpuLoss, Loss, ReferenceLoss, Signals, Terms, WantedGradient};
use crate::config::MelConfig;
use crate::device::Device;
use crate::model::testing::{Table, pool, relative_error, stale};

const LOSS_LIMIT: f64 = 1e-5;
const GRADIENT_LIMIT: f64 = 2e-4;

struct Case {
    terms: Terms,
    items: usize,
    /// The samples of each.
    scored: usize,
}

impl Case {
    fn plain([n_fft, hop, items, scored]: [usize; 4]) -> Self {
        let pulse_coupling = if items == 1 { 3.0 } else { 0.0 };
        let config = SpectralConfig { pulse_weight: 2.0, pulse_coupling, ..SpectralConfig::new(0, 1, 1, 1) };
        Self { terms: Terms::new(&config, &recipe(n_fft, hop)), items, scored }
    }

    /// The shortest items at both scales, one with frames left over from its patches, and one with more than a CUDA
    /// block has threads. At the last rate the lowest power band has no bin.
    fn pitched() -> [Self; 6] {
        let plain = SpectralConfig::pitched(0, 1, 1, 1);
        let further = SpectralConfig {
            band_weight: 1.5,
            top_weight: 10.0,
            steady_weight: 2.0,
            roughness_weight: 3.0,
            shortfall: 0.4,
            ..plain
        };
        [
            (plain, 22_050, 2, 2560),
            (further, 22_050, 2, 2560),
            (further, 16_000, 1, 3999),
            (further, 22_050, 1, 33_500),
            (plain, 44_100, 1, 5120),
            (further, 384_000, 1, 5120),
        ]
        .map(|(config, rate, items, scored)| Self {
            terms: Terms::new(&config, &MelConfig { rate, ..recipe(400, 100) }),
            items,
            scored,
        })
    }
}

/// Radices 3, 5, 7, 11 and 13, windows with an odd count of bins, and hops that do not divide `n_fft`.
const ODD: [[usize; 4]; 5] =
    [[176, 64, 2, 1100], [208, 104, 1, 1777], [336, 99, 3, 1072], [400, 160, 1, 1280], [800, 200, 1, 2000]];

#[derive(PartialEq)]
struct Outcome {
    losses: Vec<f32>,
    gradient: Vec<f32>,
}

fn run(loss: &mut dyn Loss, device: &Device, made: &[f32], real: &[f32], items: usize) -> Result<Outcome> {
    let signals = Signals { made: &device.upload(made)?, real: &device.upload(real)?, items };
    let [mut scored, mut losses, mut gradient] = [stale(device)?, stale(device)?, stale(device)?];
    loss.compare(signals, &mut scored, None)?;
    loss.compare(signals, &mut losses, Some(WantedGradient { scale: 0.3, of_made: &mut gradient }))?;
    assert_eq!(scored.to_vec()?, losses.to_vec()?, "asking for the gradient changes the loss");
    Ok(Outcome { losses: losses.to_vec()?, gradient: gradient.to_vec()? })
}

/// An absolute value has no one gradient near 0, where rounding picks the sign. So signals are drawn until the
/// reference's own gradient is the same for a slightly and unevenly louder one, and a quieter one.
fn check(case: &Case, device: &Device, open: &[&dyn Fn(Terms) -> Result<Box<dyn Loss>>]) -> Result<()> {
    let Case { ref terms, items, scored } = *case;
    let case = format!("{items} items of {scored} samples, windows up to {}", terms.resolutions[3].size);
    let cpu = Device::cpu(1)?;
    let mut reference = ReferenceLoss::new(terms.clone(), &cpu)?;
    for seed in 0..20 {
        let mut random = Random::new("signals", &[seed]);
        let mut draw = || (0..items).flat_map(|_| voiced(scored + 2 * terms.cut, &mut random)).collect::<Vec<f32>>();
        let [made, real] = [draw(), draw()];
        let nudges: Vec<f32> = made.iter().map(|_| 2e-5 + random.within(2e-6)).collect();
        let mut at = |side: f32| {
            let nudged = made.iter().zip(&nudges).map(|(sample, nudge)| sample * (1.0 + side * nudge));
            run(&mut reference, &cpu, &Vec::from_iter(nudged), &real, items)
        };
        if relative_error(&at(1.0)?.gradient, &at(-1.0)?.gradient) > GRADIENT_LIMIT {
            continue;
        }
        let expected = at(0.0)?;
        let mut table = Table::default();
        println!("{case}, seed {seed}");
        for open in open {
            let mut loss = open(terms.clone())?;
            let got = run(&mut *loss, device, &made, &real, items)?;
            table.compare("losses", &got.losses, &expected.losses, LOSS_LIMIT);
            table.compare("gradient", &got.gradient, &expected.gradient, GRADIENT_LIMIT);
            assert!(run(&mut *loss, device, &made, &real, items)? == got, "a second call gave other bits");
        }
        table.finish();
        return Ok(());
    }
    panic!("the reference's gradient is steady for no signal of {case}");
}

#[test]
fn the_cpu_kernels_match_the_reference_on_every_instruction_set() -> Result<()> {
    let open = |isa| move |terms| Ok(Box::new(CpuLoss::new(terms, pool(2)?.into(), isa)) as Box<dyn Loss>);
    let forms: Vec<_> = Isa::available().into_iter().map(open).collect();
    let forms: Vec<_> = forms.iter().map(|form| form as _).collect();
    let plain = ODD.into_iter().chain([[256, 64, 1, 5000], [1024, 256, 1, 2560]]).map(Case::plain);
    plain.chain(Case::pitched()).try_for_each(|case| check(&case, &Device::cpu(1)?, &forms))
}

#[test]
fn the_count_of_threads_changes_no_bit() -> Result<()> {
    let terms = Terms::new(&SpectralConfig::new(0, 1, 1, 1), &recipe(256, 64));
    let mut random = Random::new("signals", &[]);
    let [made, real] = [(); 2].map(|()| voiced(3 * 9000, &mut random));
    let on = |threads| {
        run(&mut CpuLoss::new(terms.clone(), pool(threads)?.into(), Isa::best()), &Device::cpu(1)?, &made, &real, 3)
    };
    assert!(on(1)? == on(2)? && on(1)? == on(16)?);
    Ok(())
}

#[cfg(feature = "cuda")]
mod cuda {
    use super::*;
    use crate::model::spectral::loss::CudaLoss;
    use melwave_cuda::device::Gpu;
    use melwave_cuda::kernels::spectral::LossScratch;
    use std::sync::{Arc, Mutex};

    fn check_on_gpu(case: Case) -> Result<()> {
        let gpu = Gpu::open(0)?;
        let scratch = Arc::new(Mutex::new(LossScratch::new(&gpu)?));
        let open =
            |terms| Ok(Box::new(CudaLoss::new(terms, &gpu, scratch.clone())?.expect("the FFTs fit")) as Box<dyn Loss>);
        check(&case, &Device::Gpu(gpu.clone()), &[&open])
    }

    #[test]
    fn odd_sizes_match_the_reference() -> Result<()> {
        ODD.into_iter().map(Case::plain).try_for_each(check_on_gpu)
    }

    #[test]
    fn the_terms_of_the_pitch_source_match_the_reference() -> Result<()> {
        Case::pitched().into_iter().try_for_each(check_on_gpu)
    }

    #[test]
    fn each_compiled_size_matches_the_reference() -> Result<()> {
        [[256, 128, 2, 1152], [1024, 256, 1, 2560], [2048, 512, 1, 5120]]
            .into_iter()
            .map(Case::plain)
            .try_for_each(check_on_gpu)
    }
}
