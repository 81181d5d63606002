//! Arithmetic over whole flat buffers, on whichever device holds them: sums and the optimizer.

use std::ops::Range;

use anyhow::Result;

use crate::device::{Buffer, Pending};

/// `target[i] += source[i]` over the length of `source`.
pub fn add(target: &mut Buffer<f32>, source: &Buffer<f32>) -> Result<()> {
    assert!(source.len() <= target.len());
    match target {
        Buffer::Host(target) => target.iter_mut().zip(source.host()).for_each(|(sum, value)| *sum += value),
        #[cfg(feature = "cuda")]
        Buffer::Gpu(target) => melwave_cuda::kernels::flat::add(target, source.gpu())?,
    }
    Ok(())
}

/// Starts to read `totals`, and then leaves zeros in them and in `others`.
pub fn drain(totals: &mut Buffer<f32>, others: &mut Buffer<f32>) -> Result<Pending<f32>> {
    match totals {
        Buffer::Host(totals) => {
            others.host_mut().fill(0.0);
            Ok(Pending::Ready(totals.iter_mut().map(std::mem::take).collect()))
        }
        #[cfg(feature = "cuda")]
        Buffer::Gpu(totals) => melwave_cuda::kernels::flat::drain(totals, others.gpu()).map(Pending::Gpu),
    }
}

/// What a [`Reducer`] adds up.
#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    Values,
    Squares,
}

/// Sums in a fixed order, so that equal inputs give equal bits.
#[derive(Default)]
pub struct Reducer {
    #[cfg(feature = "cuda")]
    scratch: Option<melwave_cuda::device::GpuBuffer<f64>>,
}

impl Reducer {
    /// `target[index] += Σ terms of source[range]`.
    pub fn accumulate(
        &mut self,
        terms: Terms,
        (source, range): (&Buffer<f32>, Range<usize>),
        (target, index): (&mut Buffer<f32>, usize),
    ) -> Result<()> {
        assert!(range.end <= source.len() && index < target.len());
        match target {
            Buffer::Host(target) => target[index] += host_sum(&source.host()[range], terms),
            #[cfg(feature = "cuda")]
            Buffer::Gpu(target) => melwave_cuda::kernels::flat::accumulate(
                &mut self.scratch,
                terms == Terms::Squares,
                (source.gpu(), range),
                (target, index),
            )?,
        }
        Ok(())
    }
}

fn host_sum(values: &[f32], terms: Terms) -> f32 {
    let term = |value: f32| if terms == Terms::Squares { f64::from(value).powi(2) } else { f64::from(value) };
    let mut lanes = [0.0; 16];
    for chunk in values.chunks(lanes.len()) {
        lanes.iter_mut().zip(chunk).for_each(|(sum, &value)| *sum += term(value));
    }
    lanes.iter().sum::<f64>() as f32
}

/// The four buffers that a checkpoint holds, all of one length.
pub struct OptimizerState {
    pub weights: Buffer<f32>,
    pub first_moment: Buffer<f32>,
    pub second_moment: Buffer<f32>,
    pub ema: Buffer<f32>,
}

/// The scalars of one AdamW step.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct AdamW {
    pub learning_rate: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f32,
    pub weight_decay: f32,
    /// `1 - beta1^step`.
    pub first_correction: f32,
    /// `1 - beta2^step`.
    pub second_correction: f32,
    /// Infinite for no clipping.
    pub clip_norm: f32,
    pub ema_decay: f32,
}

impl AdamW {
    /// Clips the gradient, steps as PyTorch does, and updates the EMA. `squared_norm[0]` is that of the whole model's gradient;
    /// if it is not finite, nothing changes. `gradient` may be longer than the weights.
    pub fn apply(&self, state: &mut OptimizerState, gradient: &Buffer<f32>, squared_norm: &Buffer<f32>) -> Result<()> {
        let len = state.weights.len();
        assert!([&state.first_moment, &state.second_moment, &state.ema].iter().all(|other| other.len() == len));
        assert!(gradient.len() >= len && squared_norm.len() > 0);
        match gradient {
            Buffer::Host(gradient) => self.apply_on_host(state, gradient, squared_norm.host()[0]),
            #[cfg(feature = "cuda")]
            Buffer::Gpu(gradient) => {
                let state = [&state.weights, &state.first_moment, &state.second_moment, &state.ema].map(Buffer::gpu);
                melwave_cuda::kernels::flat::adamw(bytemuck::cast_ref(self), state, gradient, squared_norm.gpu())?
            }
        }
        Ok(())
    }

    fn apply_on_host(self, state: &mut OptimizerState, gradient: &[f32], squared_norm: f32) {
        if !squared_norm.is_finite() {
            return;
        }
        let clip = (self.clip_norm / (squared_norm.sqrt() + 1e-6)).min(1.0);
        let step_size = self.learning_rate / self.first_correction;
        let root_scale = self.second_correction.sqrt().recip();
        let shrink = 1.0 - self.learning_rate * self.weight_decay;
        let moments = state.first_moment.host_mut().iter_mut().zip(state.second_moment.host_mut());
        let weights = state.weights.host_mut().iter_mut().zip(state.ema.host_mut());
        for (((weight, ema), (first, second)), grad) in weights.zip(moments).zip(gradient) {
            let grad = grad * clip;
            *first = self.beta1 * *first + (1.0 - self.beta1) * grad;
            *second = self.beta2 * *second + (1.0 - self.beta2) * grad * grad;
            *weight = *weight * shrink - step_size * *first / (second.sqrt() * root_scale + self.epsilon);
            *ema = self.ema_decay * *ema + (1.0 - self.ema_decay) * *weight;
        }
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Tensor, Var};
    use candle_nn::{Optimizer, ParamsAdamW};

    use super::*;
    use crate::device::{Device, test_devices};
    use melwave_kernels::random::Random;

    fn noise(len: usize, key: u64) -> Vec<f32> {
        let mut random = Random::new("flat", &[key]);
        (0..len).map(|_| random.normal()).collect()
    }

    fn fresh_state(device: &Device, weights: &[f32]) -> Result<OptimizerState> {
        Ok(OptimizerState {
            weights: device.upload(weights)?,
            first_moment: device.zeros(weights.len())?,
            second_moment: device.zeros(weights.len())?,
            ema: device.upload(weights)?,
        })
    }

    fn update(device: &Device, state: &mut OptimizerState, gradient: &[f32], step: i32) -> Result<()> {
        let gradient = device.upload(gradient)?;
        let mut squared_norm = device.zeros(1)?;
        Reducer::default().accumulate(Terms::Squares, (&gradient, 0..gradient.len()), (&mut squared_norm, 0))?;
        let adamw = AdamW {
            learning_rate: 0.01,
            beta1: 0.9,
            beta2: 0.99,
            epsilon: 1e-8,
            weight_decay: 0.1,
            first_correction: 1.0 - 0.9f32.powi(step),
            second_correction: 1.0 - 0.99f32.powi(step),
            clip_norm: 50.0,
            ema_decay: 0.75,
        };
        adamw.apply(state, &gradient, &squared_norm)
    }

    #[test]
    fn sums_match_f64_at_odd_lengths() -> Result<()> {
        for device in test_devices() {
            let mut reducer = Reducer::default();
            for len in [1, 33, 70_001] {
                let values = noise(len + 2, 0);
                let mut source = device.upload(&values)?;
                let mut totals = device.upload(&[1.0, 2.0])?;
                add(&mut source, &device.upload(&values)?)?;
                reducer.accumulate(Terms::Values, (&source, 1..len + 1), (&mut totals, 0))?;
                reducer.accumulate(Terms::Squares, (&source, 1..len + 1), (&mut totals, 1))?;
                for (power, total) in (1..).zip(totals.to_vec()?) {
                    let terms = values[1..=len].iter().map(|&value| f64::from(2.0 * value).powi(power));
                    let expected = f64::from(power) + terms.sum::<f64>();
                    assert!((f64::from(total) - expected).abs() < 1e-6 * (1.0 + expected.abs()));
                }
            }
        }
        Ok(())
    }

    #[test]
    fn draining_gives_the_totals_and_leaves_zeros() -> Result<()> {
        for (device, len) in test_devices().into_iter().flat_map(|device| [(device.clone(), 1), (device, 300_007)]) {
            let mut totals = device.upload(&noise(7, 0))?;
            let mut others = device.upload(&noise(len, 1))?;
            let first = drain(&mut totals, &mut others)?;
            let second = drain(&mut totals, &mut others)?;
            assert_eq!((first.wait()?, second.wait()?), (noise(7, 0), vec![0.0; 7]));
            assert!(others.to_vec()? == vec![0.0; len]);
        }
        Ok(())
    }

    #[test]
    fn adamw_matches_candle_with_and_without_clipping() -> Result<()> {
        for device in test_devices() {
            let mut ema = noise(1001, 0);
            let mut state = fresh_state(&device, &ema)?;
            let weights = Var::new(ema.as_slice(), &candle_core::Device::Cpu)?;
            let settings = ParamsAdamW { lr: 0.01, beta1: 0.9, beta2: 0.99, eps: 1e-8, weight_decay: 0.1 };
            let mut optimizer = candle_nn::AdamW::new(vec![weights.clone()], settings)?;
            for step in 1..=4 {
                let gradient: Vec<f32> = noise(1001, step as u64).iter().map(|grad| grad * step as f32).collect();
                update(&device, &mut state, &gradient, step)?;
                let clip = (50.0 / gradient.iter().map(|grad| grad * grad).sum::<f32>().sqrt()).min(1.0);
                let clipped = (Tensor::new(gradient, weights.device())? * f64::from(clip))?;
                optimizer.backward_step(&weights.mul(&clipped)?.sum_all()?)?;
                ema.iter_mut().zip(weights.to_vec1::<f32>()?).for_each(|(old, new)| *old = 0.75 * *old + 0.25 * new);
            }
            for (got, expected) in [(state.weights.to_vec()?, weights.to_vec1()?), (state.ema.to_vec()?, ema)] {
                assert!(got.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-5));
            }
        }
        Ok(())
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn every_device_makes_the_same_update_to_the_bit() -> Result<()> {
        let mut states = Vec::new();
        for device in test_devices() {
            let mut state = fresh_state(&device, &noise(1001, 0))?;
            // With subnormal squares, unclipped, clipped, and of zeros.
            for (step, scale) in (1..).zip([1e-20, 1.0, 3.0, 0.0]) {
                let gradient = Vec::from_iter(noise(1001, step as u64).iter().map(|grad| grad * scale));
                update(&device, &mut state, &gradient, step)?;
            }
            let OptimizerState { weights, first_moment, second_moment, ema } = state;
            states.push([weights.to_vec()?, first_moment.to_vec()?, second_moment.to_vec()?, ema.to_vec()?]);
        }
        assert!(states.iter().all(|state| *state == states[0]));
        Ok(())
    }

    #[test]
    fn a_gradient_that_is_not_finite_changes_nothing() -> Result<()> {
        for device in test_devices() {
            let mut state = fresh_state(&device, &[1.0, 2.0])?;
            update(&device, &mut state, &[0.5, f32::NAN], 1)?;
            update(&device, &mut state, &[0.5, f32::INFINITY], 2)?;
            assert_eq!(state.weights.to_vec()?, [1.0, 2.0]);
            assert_eq!(state.first_moment.to_vec()?, [0.0, 0.0]);
        }
        Ok(())
    }
}
