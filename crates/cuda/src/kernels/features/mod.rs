//! Launchers for `features.cu`; `features::tests` holds them against the CPU.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use crate::device::{Argument, Gpu, GpuBuffer, Kernel, Launch, Module};
use melwave_core::MelConfig;
use melwave_core::error::usage;

static MODULE: Module = module!("features/features");
/// A frame of 1024 samples has 17 × 32 partial sums, which nine warps take in two rounds.
const THREADS: usize = 288;

/// As in `features.cu`.
#[repr(C)]
struct Recipe {
    rows: u32,
    width: u32,
    win: u32,
    window_period: u32,
    mels: u32,
    used_bins: u32,
    power: u32,
    epsilon: f32,
    floor: f32,
    ceiling: f32,
    offset: f32,
    per_nat: f32,
    shift: f32,
    factor: f32,
}

impl Argument for Recipe {}

pub struct GpuMels {
    log_mel: Kernel,
    recipe: Recipe,
    shared_bytes: usize,
    bands: GpuBuffer<u32>,
    weights: Arc<GpuBuffer<f32>>,
    /// What the host sent for the latest launch.
    samples: GpuBuffer<f32>,
    table: GpuBuffer<u32>,
}

impl GpuMels {
    /// `bands` holds each band's bins, whose `weights` lie band after band from the `first` on.
    pub fn new(
        gpu: &Gpu,
        mel: &MelConfig,
        bands: &[Range<usize>],
        weights: Arc<GpuBuffer<f32>>,
        first: usize,
    ) -> Result<Self> {
        let width = (1..=mel.n_fft.isqrt()).rfind(|&width| mel.n_fft.is_multiple_of(width)).unwrap_or(1);
        let rows = mel.n_fft / width;
        let shared_bytes = size_of::<f64>() * (2 * (rows / 2 + 1) * width + mel.n_fft);
        if shared_bytes > gpu.shared_memory_limit() {
            return Err(usage(
                format!("mel.n_fft is {}, and this GPU's shared memory cannot hold a frame that long", mel.n_fft),
                "lower it to 4096, or use --device-ids cpu",
            ));
        }
        // Each row is a `Band` of `features.cu`.
        let mut table = Vec::new();
        let mut used_weights = first;
        for (band, bins) in bands.iter().enumerate() {
            let (mean, scale) = mel.mean_and_scale(band);
            table.extend([bins.start as u32, bins.len() as u32, used_weights as u32, mean.to_bits(), scale.to_bits()]);
            used_weights += bins.len();
        }
        let used_bins = bands.iter().map(|bins| bins.end).max().unwrap_or(0);
        assert!(bands.len() == mel.mels && used_bins <= mel.bins() && used_weights <= weights.len());
        let recipe = Recipe {
            rows: rows as u32,
            width: width as u32,
            win: mel.win as u32,
            window_period: mel.window_period() as u32,
            mels: mel.mels as u32,
            used_bins: used_bins as u32,
            power: mel.power,
            epsilon: mel.epsilon as f32,
            floor: mel.floor as f32,
            ceiling: mel.largest_energy(),
            offset: mel.offset as f32,
            per_nat: mel.log.per_nat(),
            shift: mel.shift as f32,
            factor: mel.factor as f32,
        };
        Ok(Self {
            log_mel: gpu.kernel(&MODULE, "log_mel")?,
            recipe,
            shared_bytes,
            bands: gpu.upload(&table)?,
            weights,
            samples: gpu.zeros(0)?,
            table: gpu.zeros(0)?,
        })
    }

    pub fn columns(&mut self, samples: &[f32], starts: &[u32], floors: &[f32], mel: &GpuBuffer<f32>) -> Result<()> {
        let n_fft = (self.recipe.rows * self.recipe.width) as usize;
        assert!(starts.iter().all(|&start| start as usize + n_fft <= samples.len()));
        assert!(floors.len() == starts.len() && mel.len() == starts.len() * self.recipe.mels as usize);
        self.samples.assign(samples)?;
        self.table.assign(&[starts, bytemuck::cast_slice(floors)].concat())?;
        let launch = Launch { shared_bytes: self.shared_bytes, early: true, ..Launch::new(starts.len(), THREADS) };
        let bands = self.bands.ptr();
        let weights = self.weights.ptr();
        let arguments: [&dyn Argument; 6] =
            [&self.samples.ptr(), &self.table.ptr(), &bands, &weights, &self.recipe, &mel.ptr()];
        // SAFETY: the frames and the output were checked above, and the bands in `new`.
        unsafe { self.log_mel.launch(launch, &arguments) }
    }
}

pub struct GpuClasses {
    classes: Kernel,
    class_count: u32,
    preemphasis: GpuBuffer<f64>,
    /// What the host sent for the latest launch.
    samples: GpuBuffer<f32>,
    table: GpuBuffer<u32>,
}

impl GpuClasses {
    pub fn new(gpu: &Gpu, class_count: usize, preemphasis: f64) -> Result<Self> {
        let classes = gpu.kernel(&MODULE, "classes")?;
        let preemphasis = gpu.upload(&[preemphasis])?;
        Ok(Self { classes, class_count: class_count as u32, preemphasis, samples: gpu.zeros(0)?, table: gpu.zeros(0)? })
    }

    /// `wave` holds items of these `lengths`, each after the two samples before it. `noise` holds each one's key and
    /// scale, or nothing.
    pub fn classes(
        &mut self,
        wave: &[f32],
        lengths: &[usize],
        noise: &[u32],
        previous: &GpuBuffer<u32>,
        targets: &GpuBuffer<u32>,
    ) -> Result<()> {
        let rows: usize = lengths.iter().sum();
        assert!(wave.len() == rows + 2 * lengths.len() && previous.len() == rows && targets.len() == rows);
        let mut bounds = vec![0];
        for length in lengths {
            bounds.push(bounds[bounds.len() - 1] + *length as u32 + 2);
        }
        bounds.extend(noise);
        bounds.resize(3 * lengths.len() + 1, 0);
        self.samples.assign(wave)?;
        self.table.assign(&bounds)?;
        let arguments: [&dyn Argument; 7] = [
            &self.samples.ptr(),
            &self.table.ptr(),
            &(lengths.len() as u32),
            &self.class_count,
            &self.preemphasis.ptr(),
            &previous.ptr(),
            &targets.ptr(),
        ];
        // SAFETY: the lengths were checked above.
        unsafe { self.classes.launch(Launch::elementwise(wave.len()), &arguments) }
    }
}
