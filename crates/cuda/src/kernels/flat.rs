//! Launchers for `flat.cu`; `kernels::flat` checks the lengths and holds the tests.

use std::ops::Range;

use anyhow::Result;

use crate::device::{Argument, Download, GpuBuffer, Launch, Module};

static MODULE: Module = module!("flat");
/// As in `flat.cu`.
const SUM_BLOCKS: usize = 128;

/// `AdamW` in `flat.cu`.
type Scalars = [f32; 9];

impl Argument for Scalars {}

pub fn add(target: &mut GpuBuffer<f32>, source: &GpuBuffer<f32>) -> Result<()> {
    let kernel = target.device().kernel(&MODULE, "add_into")?;
    // SAFETY: the target is at least as long as the source.
    unsafe { kernel.launch(Launch::elementwise(source.len()), &[&target.ptr(), &source.ptr(), &(source.len() as u32)]) }
}

/// One kernel, since each copy or fill by the driver leaves the card idle for several microseconds.
pub fn drain(totals: &mut GpuBuffer<f32>, others: &GpuBuffer<f32>) -> Result<Download<f32>> {
    let (gpu, [total_count, count]) = (totals.device(), [totals.len(), others.len()].map(|len| len as u32));
    let kernel = gpu.kernel(&MODULE, "drain")?;
    let launch = Launch::elementwise(4 * 256 * gpu.multiprocessors());
    // SAFETY: each count is that of its buffer, and the kernel writes every element of the copy.
    unsafe {
        gpu.receive(totals.len(), |copy| {
            kernel.launch(launch, &[&copy, &totals.ptr(), &total_count, &others.ptr(), &count])
        })
    }
}

pub fn accumulate(
    scratch: &mut Option<GpuBuffer<f64>>,
    squares: bool,
    (source, range): (&GpuBuffer<f32>, Range<usize>),
    (target, index): (&mut GpuBuffer<f32>, usize),
) -> Result<()> {
    let gpu = source.device();
    let scratch = match scratch {
        Some(scratch) => scratch,
        None => scratch.insert(gpu.zeros(SUM_BLOCKS + 1)?),
    };
    let first = source.ptr().add(range.start);
    let count = range.len() as u32;
    let squares = u32::from(squares);
    let launch = Launch { early: true, ..Launch::new(SUM_BLOCKS, 512) };
    // SAFETY: the range and the index are inside their buffers; the scratch holds a sum per block and a counter.
    unsafe {
        gpu.kernel(&MODULE, "sum_into")?
            .launch(launch, &[&target.ptr().add(index), &first, &count, &squares, &scratch.ptr()])
    }
}

/// `state` is the weights, both moments and the EMA.
pub fn adamw(
    step: &Scalars,
    state: [&GpuBuffer<f32>; 4],
    gradient: &GpuBuffer<f32>,
    squared_norm: &GpuBuffer<f32>,
) -> Result<()> {
    let (count, [weights, first, second, ema]) = (state[0].len(), state.map(GpuBuffer::ptr));
    let arguments: [&dyn Argument; 8] =
        [&weights, &first, &second, &ema, &gradient.ptr(), &squared_norm.ptr(), &(count as u32), step];
    // SAFETY: all five buffers hold `count` elements, and the norm one.
    unsafe { gradient.device().kernel(&MODULE, "adamw")?.launch(Launch::elementwise(count), &arguments) }
}
