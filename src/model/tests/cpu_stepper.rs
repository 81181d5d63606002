use anyhow::Result;

use crate::kernels::generate::Format;
use crate::model::autoregressive::backbone;
use crate::model::testing::{check_stepper, lstm, pool, wavenet};
use crate::model::{Model, Spec};
use melwave_kernels::Isa;
use melwave_kernels::Precision;

const FORMATS: [(Format, Precision); 3] =
    [(Format::F32, Precision::F32), (Format::Pairs, Precision::Bf16), (Format::Overlaid, Precision::Bf16)];

fn check(spec: Spec, isas: &[Isa], streams: &[usize]) -> Result<()> {
    let model = Model::initial(spec, 3);
    let pool = pool(2)?;
    for (&isa, (format, precision)) in isas.iter().flat_map(|isa| FORMATS.map(|format| (isa, format))) {
        let mut stepper = backbone(&model.spec).cpu_stepper(&model, pool.clone(), isa, format)?;
        check_stepper(&model, &mut *stepper, precision, streams)?;
    }
    Ok(())
}

#[test]
fn odd_wavenets_match_the_full_pass() -> Result<()> {
    check(wavenet(7, 6, 20, 40, 7).with_hop(13).with_bits(6), &Isa::available(), &[1, 5])?;
    check(wavenet(1, 1, 32, 32, 130).with_hop(1).with_bits(10), &[Isa::best()], &[2])?;
    check(wavenet(3, 2, 96, 70, 8).with_hop(2).with_bits(6), &[Isa::best()], &[1, 99])
}

#[test]
fn odd_lstms_match_the_full_pass() -> Result<()> {
    check(lstm(12, 20, 1, 0.0, 24, 7).with_hop(7).with_bits(6), &Isa::available(), &[1, 15])?;
    check(lstm(33, 75, 3, 0.5, 40, 16).with_hop(3), &[Isa::best()], &[5])
}
