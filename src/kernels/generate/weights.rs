//! A model's matrices in one run of memory, in the order in which a step reads them.

use std::io;

use half::bf16;
use memmap2::MmapMut;

use melwave_kernels::Precision;
use melwave_kernels::{Isa, padded};
use melwave_kernels::{WIDEST_PANEL, panel_width};

const HUGE_PAGE: usize = 2 << 20;

/// What a 32-bit word of a matrix holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    /// Two bf16, for the processor's own dot product with inputs that are rounded too.
    Pairs,
    /// One bf16 in the low half, and high bits that bring the whole word, read as f32, nearest to the next weight.
    /// That is as exact as two bf16, and takes one shift to unpack.
    Overlaid,
}

/// A linear layer among the [`GemvWeights`]: panel after panel of outputs, each with its biases and then its words.
#[derive(Clone, Copy)]
pub struct Dense {
    pub(super) offset: usize,
    /// Padded with zeros, as the outputs are.
    pub inputs: usize,
    pub outputs: usize,
}

pub struct Packer {
    isa: Isa,
    format: Format,
    words: Vec<f32>,
}

pub(super) struct GemvWeights {
    pub isa: Isa,
    pub format: Format,
    pub panel_width: usize,
    memory: MmapMut,
    start: usize,
}

impl Format {
    pub fn fastest(isa: Isa, precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::Bf16 if isa.has_bf16() => Self::Pairs,
            Precision::Bf16 => Self::Overlaid,
        }
    }

    pub(super) const fn per_word(self) -> usize {
        if matches!(self, Self::F32) { 1 } else { 2 }
    }

    fn word(self, weight: impl Fn(usize) -> f32) -> f32 {
        let half = |index| u32::from(bf16::from_f32(weight(index)).to_bits());
        f32::from_bits(match self {
            Self::F32 => weight(0).to_bits(),
            Self::Pairs => half(1) << 16 | half(0),
            Self::Overlaid => {
                let low = half(0);
                let second = weight(1);
                // A zero would come out subnormal, which is slow to multiply.
                let magnitude = second.abs().max(1e-20).to_bits();
                second.to_bits() & 1 << 31 | (magnitude - low + 0x8000) & 0x7fff_0000 | low
            }
        })
    }
}

impl Packer {
    pub fn new(isa: Isa, format: Format) -> Self {
        Self { isa, format, words: Vec::new() }
    }

    /// Appends the layer that has `weight(output, input)` and `bias(output)`.
    pub fn push(
        &mut self,
        [outputs, inputs]: [usize; 2],
        weight: impl Fn(usize, usize) -> f32,
        bias: impl Fn(usize) -> f32,
    ) -> Dense {
        let dense =
            Dense { offset: self.words.len(), inputs: padded(inputs), outputs: outputs.next_multiple_of(WIDEST_PANEL) };
        let weight = |output, input| if output < outputs && input < inputs { weight(output, input) } else { 0.0 };
        let width = panel_width(self.isa);
        let format = self.format;
        for panel in (0..dense.outputs).step_by(width).map(|first| first..first + width) {
            self.words.extend(panel.clone().map(|output| if output < outputs { bias(output) } else { 0.0 }));
            for input in (0..dense.inputs).step_by(format.per_word()) {
                self.words.extend(panel.clone().map(|output| format.word(|index| weight(output, input + index))));
            }
        }
        dense
    }

    /// Huge pages spread the weights evenly over the sets of the second-level cache, which they nearly fill.
    pub(super) fn into_weights(self) -> io::Result<GemvWeights> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.words);
        let mut memory = MmapMut::map_anon(bytes.len().next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        let start = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        memory[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(GemvWeights { isa: self.isa, format: self.format, panel_width: panel_width(self.isa), memory, start })
    }
}

impl GemvWeights {
    pub fn words(&self, dense: Dense) -> &[f32] {
        let count = (1 + dense.inputs / self.format.per_word()) * dense.outputs;
        &bytemuck::cast_slice(&self.memory[self.start..])[dense.offset..][..count]
    }
}
