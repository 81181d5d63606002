use anyhow::Result;

use crate::device::{Buffer, Device};
use crate::features::Item;
use crate::model::autoregressive::backbone;
use crate::model::autoregressive::cpu::CpuContext;
use crate::model::testing::{Check, PASSES, features, lstm, pool, relative_error, wavenet};
use crate::model::{Features, Model, Pass, Spec, Training};
use melwave_kernels::Isa;
use melwave_kernels::Precision::{self, Bf16, F32};
use melwave_kernels::random::Random;

fn check(
    isa: Isa,
    threads: usize,
    precision: Precision,
    spec: Spec,
    cuts: &[usize],
    passes: &[&[usize]],
) -> Result<()> {
    let pool = pool(threads)?;
    println!("{isa:?} on {threads} threads");
    let check = Check { spec, device: Device::Cpu(pool.clone()), precision, cuts, passes };
    check.run(|spec, layout, _| {
        Ok(backbone(spec).cpu_network(spec, layout, CpuContext { pool: pool.clone(), isa, precision }))
    })
}

fn check_every_form(spec: Spec) -> Result<()> {
    let mut forms = Isa::available().into_iter().flat_map(|isa| [(isa, F32), (isa, Bf16)]);
    forms.try_for_each(|(isa, precision)| check(isa, 2, precision, spec.clone(), &[], PASSES))
}

#[test]
fn wavenet_matches_the_reference_on_every_instruction_set() -> Result<()> {
    check_every_form(wavenet(4, 3, 32, 96, 32))
}

#[test]
fn lstm_matches_the_reference_on_every_instruction_set() -> Result<()> {
    check_every_form(lstm(32, 64, 2, 0.25, 96, 32).with_hop(20))
}

/// The built-in shapes have several panels of columns and several blocks along a sum.
#[test]
fn built_in_widths_match_the_reference() -> Result<()> {
    for spec in [wavenet(3, 8, 64, 256, 128), lstm(128, 256, 1, 0.0, 256, 128)] {
        for precision in [F32, Bf16] {
            check(Isa::best(), 2, precision, spec.clone().with_mels(80), &[], &[&[6, 1, 3]])?;
        }
    }
    Ok(())
}

#[test]
fn odd_widths_match_in_groups() -> Result<()> {
    for (spec, cuts) in [(wavenet(4, 4, 40, 70, 9), [1, 3]), (lstm(21, 45, 4, 0.5, 50, 9), [1, 3])] {
        for precision in [F32, Bf16] {
            let spec = spec.clone().with_bits(6).with_mels(7).with_hop(37);
            check(Isa::best(), 3, precision, spec, &cuts, PASSES)?;
        }
    }
    Ok(())
}

#[test]
fn wavenet_dilations_may_exceed_a_tile_and_an_item() -> Result<()> {
    check(Isa::best(), 5, F32, wavenet(11, 11, 8, 16, 8).with_bits(6).with_hop(275), &[], &[&[1, 5, 2]])
}

#[test]
fn lstm_items_may_outnumber_a_group_and_outlast_a_tile() -> Result<()> {
    let frames: Vec<usize> = (0..60).map(|item| if item == 7 { 101 } else { 1 + item % 5 }).collect();
    check(Isa::best(), 1, F32, lstm(8, 16, 1, 0.0, 16, 8).with_bits(6).with_hop(3), &[], &[&[1], &frames])
}

#[test]
fn random_shapes_match_the_reference() -> Result<()> {
    for case in 0..12 {
        let mut random = Random::new("shape", &[case]);
        let mut up_to = |most: usize| 1 + random.below(most);
        let spec = match case % 2 {
            0 => wavenet(up_to(5), up_to(6), up_to(70), 8 + up_to(70), up_to(40)),
            _ => lstm(up_to(70), up_to(70), up_to(3), 0.1 * (up_to(4) - 1) as f64, 8 + up_to(70), up_to(40)),
        };
        let spec = spec.with_bits(5 + up_to(5) as u32).with_mels(up_to(20)).with_hop(up_to(30));
        let passes = [(); 2].map(|()| (0..up_to(4)).map(|_| up_to(4)).collect::<Vec<_>>());
        check(Isa::best(), up_to(4), F32, spec, &[], &[&passes[0], &passes[1]])?;
    }
    Ok(())
}

const TRAINING: Training = Training { loss_scale: 1e-3, seed: 3, step: 9 };

/// The rows' NLL and the gradient of a new model.
fn train(spec: &Spec, threads: usize, features: &Features, state: Option<&mut Buffer<f32>>) -> Result<[Vec<f32>; 2]> {
    let layout = spec.layout();
    let ctx = CpuContext { pool: pool(threads)?, isa: Isa::best(), precision: Bf16 };
    let mut network = backbone(spec).cpu_network(spec, &layout, ctx);
    network.load_weights(&Buffer::Host(Model::initial(spec.clone(), 1).weights))?;
    let pass = Pass { features, lane: 0, training: Some(TRAINING) };
    let mut nll = Buffer::Host(Vec::new());
    let mut gradient = Buffer::Host(vec![0.0; layout.len()]);
    network.forward(pass, None, state, &mut nll)?;
    network.backward(pass, None, None, &mut gradient)?;
    Ok([nll.to_vec()?, gradient.to_vec()?])
}

#[test]
fn the_count_of_threads_changes_no_bit() -> Result<()> {
    for spec in [wavenet(3, 3, 32, 64, 16), lstm(16, 70, 2, 0.3, 32, 16)] {
        let features = features(&spec, &[30, 2, 17, 9, 30, 1, 12], 0, &Device::cpu(1)?)?;
        let alone = train(&spec, 1, &features, None)?;
        for threads in [2, 3, 16] {
            assert!(train(&spec, threads, &features, None)? == alone, "{:?} on {threads} threads", spec.model);
        }
    }
    Ok(())
}

/// Some `frames` of one item, as a pass of their own.
fn excerpt(spec: &Spec, all: &Features, item: usize, frames: std::ops::Range<usize>) -> Result<Features> {
    let before = &all.items[..item];
    let first_row = (before.iter().map(|item| item.frames).sum::<usize>() + frames.start) * spec.mel.hop;
    let first_column = before.iter().map(Item::columns).sum::<usize>() + frames.start;
    let item = Item { frames: frames.len(), ..all.items[item] };
    let rows = |values: &Buffer<u32>| Buffer::Host(values.host()[first_row..][..item.frames * spec.mel.hop].to_vec());
    let mel = all.mel.host()[first_column * spec.mel.mels..][..item.columns() * spec.mel.mels].to_vec();
    let previous = rows(&all.previous);
    let targets = rows(&all.targets);
    let mel = Buffer::Host(mel);
    Ok(Features { items: vec![item], previous, targets, mel, ..Features::empty(&Device::cpu(1)?)? })
}

#[test]
fn an_lstm_item_is_the_same_alone_as_in_a_batch() -> Result<()> {
    let spec = lstm(16, 40, 2, 0.5, 32, 16);
    let state_len = 2 * 2 * 40;
    let batch = features(&spec, &[2, 7, 1, 4], 0, &Device::cpu(1)?)?;
    let mut states = Buffer::Host(vec![0.25; 4 * state_len]);
    let [nll, _] = train(&spec, 2, &batch, Some(&mut states))?;
    let mut nll_alone = Vec::<f32>::new();
    let mut states_alone = Vec::new();
    for (place, item) in batch.items.iter().enumerate() {
        let mut state = Buffer::Host(vec![0.25; state_len]);
        nll_alone.extend(&train(&spec, 1, &excerpt(&spec, &batch, place, 0..item.frames)?, Some(&mut state))?[0]);
        states_alone.extend(state.to_vec()?);
    }
    assert!(nll == nll_alone && states.host() == states_alone);
    Ok(())
}

#[test]
fn an_lstm_clip_in_pieces_gives_the_loss_of_the_whole() -> Result<()> {
    let spec = lstm(16, 40, 2, 0.0, 32, 16);
    let clip = features(&spec, &[9], 0, &Device::cpu(1)?)?;
    let mut state = Buffer::Host(vec![0.0; 2 * 2 * 40]);
    let mut pieces = Vec::new();
    for frames in [0..4, 4..5, 5..9] {
        pieces.extend(&train(&spec, 2, &excerpt(&spec, &clip, 0, frames)?, Some(&mut state))?[0]);
    }
    assert!(relative_error(&pieces, &train(&spec, 2, &clip, None)?[0]) < 1e-7);
    Ok(())
}
