use anyhow::{Context, Result};

use super::stage_on;
use crate::device::Device;
use crate::kernels::Precision::{self, Bf16, F32};
use crate::kernels::cpu::Isa;
use crate::model::Spec;
use crate::model::testing::{Check, wavenet};

fn check(
    isa: Isa,
    threads: usize,
    precision: Precision,
    spec: Spec,
    adjust: impl FnOnce(Check) -> Check,
) -> Result<()> {
    let pool = std::sync::Arc::new(rayon::ThreadPoolBuilder::new().num_threads(threads).build()?);
    println!("{isa:?} on {threads} threads");
    adjust(Check::new(spec, &Device::Cpu(pool.clone()), precision))
        .run(|spec, layout, _| stage_on(isa, spec, layout, pool.clone(), precision).context("unsupported"))
}

fn every_form() -> impl Iterator<Item = (Isa, Precision)> {
    Isa::available().into_iter().flat_map(|isa| [(isa, F32), (isa, Bf16)])
}

#[test]
fn wavenet_matches_the_reference_on_every_instruction_set() -> Result<()> {
    every_form().try_for_each(|(isa, precision)| check(isa, 2, precision, wavenet(4, 3, 32, 96, 32), |check| check))
}

#[test]
fn wavenet_of_odd_widths_matches_in_stages() -> Result<()> {
    let spec = wavenet(4, 4, 40, 70, 9).with_bits(6).with_mels(7).with_hop(37);
    [F32, Bf16]
        .into_iter()
        .try_for_each(|precision| check(Isa::best(), 3, precision, spec.clone(), |check| check.cuts(&[1, 3])))
}

#[test]
fn wavenet_dilations_may_exceed_a_tile_and_an_item() -> Result<()> {
    check(Isa::best(), 5, F32, wavenet(11, 11, 8, 16, 8).with_bits(6).with_hop(275), |check| {
        check.passes(&[&[1, 5, 2]])
    })
}
