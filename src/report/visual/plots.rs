//! Curves and bars.

use super::chart::{Axis, Chart, LEFT, RIGHT, round_step};
use super::picture::{Colour, Picture};
use crate::report::metrics::Metric;

const BLUE: Colour = [0x1f, 0x66, 0xb4];
const PALE_BLUE: Colour = [0xb4, 0xd0, 0xec];
const ORANGE: Colour = [0xe0, 0x6c, 0x00];

/// More training losses than this are also drawn as means over this many groups.
const SMOOTH_POINTS: usize = 60;
/// The steep fall within this first share of a run may leave the plot, so that the rest can be read.
const OPENING_SHARE: f64 = 0.02;

/// The least and the greatest.
pub(super) fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)))
}

fn centre(points: &[(f64, f64)]) -> (f64, f64) {
    let count = points.len() as f64;
    points.iter().fold((0.0, 0.0), |(x, y), point| (x + point.0 / count, y + point.1 / count))
}

/// The training and validation loss over the steps of a run.
pub fn loss_plot(metrics: &[Metric]) -> Picture {
    let (mut training, mut validation) = (Vec::new(), Vec::new());
    for metric in metrics {
        match *metric {
            Metric::Training { step, loss, .. } if loss.is_finite() => training.push((step as f64, f64::from(loss))),
            Metric::Validation { step, valid_nll } if valid_nll.is_finite() => {
                validation.push((step as f64, valid_nll))
            }
            _ => {}
        }
    }
    let last_step = metrics.iter().map(Metric::step).max().unwrap_or(0) as f64;
    let settled = training.iter().chain(&validation).filter(|point| point.0 >= OPENING_SHARE * last_step);
    let (low, high) = extent(settled.map(|point| point.1));
    let margin = 0.05 * (high - low);
    let y = Axis::new("negative log-likelihood (nats per sample)", low - margin, high + margin);
    let mut chart = Chart::new("Loss", 520, Axis::counting("step", last_step), y);

    let mut legend = vec![("training".to_string(), BLUE)];
    if training.len() > 2 * SMOOTH_POINTS {
        chart.line(&training, 1.0, PALE_BLUE);
        training = training.chunks(training.len() / SMOOTH_POINTS).map(centre).collect();
        legend = vec![("training".into(), PALE_BLUE), ("training, smoothed".into(), BLUE)];
    }
    chart.line(&training, if training.len() == 1 { 7.0 } else { 1.8 }, BLUE);
    chart.line(&validation, 1.8, ORANGE);
    if validation.len() <= SMOOTH_POINTS {
        validation.chunks(1).for_each(|point| chart.line(point, 7.0, ORANGE));
    }
    let best = validation.iter().min_by(|a, b| a.1.total_cmp(&b.1));
    legend.extend(best.map(|(step, loss)| (format!("validation (best {loss:.3} at step {step})"), ORANGE)));
    chart.legend(&legend);
    chart.picture
}

pub fn waveform(title: &str, samples: &[f32], rate: u32) -> Picture {
    let peak = f64::from(samples.iter().fold(1.0f32, |peak, sample| peak.max(sample.abs())));
    let seconds = |index: usize| index as f64 / f64::from(rate);
    let x = Axis::new("time (s)", 0.0, seconds(samples.len()));
    let mut chart = Chart::new(title, 250, x, Axis::new("amplitude", -peak, peak));
    let stride = (samples.len() / (RIGHT - LEFT) as usize).max(1);
    for start in (0..samples.len()).step_by(stride) {
        // One sample more joins each stroke to the next.
        let (low, high) = extent(samples[start..].iter().take(stride + 1).map(|&sample| sample.into()));
        chart.rectangle((seconds(start), low), (seconds(start + stride - 1), high), BLUE);
    }
    chart.picture
}

/// One bar for each value, from `x = 0` on, each `width` wide.
pub fn bars(title: &str, [x_label, y_label]: [&str; 2], width: f64, values: &[f64]) -> Picture {
    let end = width * values.len() as f64;
    let x = if width == 1.0 { Axis::counting(x_label, end) } else { Axis::new(x_label, 0.0, end) };
    let (low, high) = extent(values.iter().copied().chain([0.0]));
    let whole = low == 0.0 && values.iter().all(|value| value.fract() == 0.0);
    let y = if whole { Axis::counting(y_label, 1.05 * high) } else { Axis::new(y_label, 1.05 * low, 1.05 * high) };
    let mut chart = Chart::new(title, 320, x, y);
    for (index, &value) in values.iter().enumerate().filter(|(_, value)| **value != 0.0) {
        let left = index as f64 * width;
        chart.rectangle((left + 0.08 * width, value.min(0.0)), (left + 0.92 * width, value.max(0.0)), BLUE);
    }
    chart.picture
}

/// How many of `values`, none of them negative, fall in each of some equal ranges.
pub fn histogram(title: &str, labels: [&str; 2], values: &[f64]) -> Picture {
    let largest = values.iter().copied().fold(1e-3, f64::max);
    let width = round_step(largest / 50.0);
    let mut counts = vec![0.0; (largest / width) as usize + 1];
    values.iter().for_each(|value| counts[(value / width) as usize] += 1.0);
    bars(title, labels, width, &counts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::visual::chart::TOP;

    /// The rows of a column that have the colour.
    fn rows(picture: &Picture, column: i32, colour: Colour) -> Vec<i32> {
        (TOP..picture.height).filter(|&row| picture.pixel(column, row) == colour).collect()
    }

    fn training(step: u64, loss: f32) -> Metric {
        Metric::Training { step, loss, lr: 1e-3, grad_norm: 1.0, samples_per_second: 1.0 }
    }

    #[test]
    fn a_falling_loss_is_drawn_falling_with_validation_above_it() {
        let mut metrics: Vec<_> = (1..=500).map(|step| training(step, 5.0 - step as f32 / 250.0)).collect();
        metrics.extend([training(7, f32::NAN), Metric::Validation { step: 250, valid_nll: 4.5 }]);
        let (picture, middle) = (loss_plot(&metrics), (LEFT + RIGHT) / 2);
        let line = |column: i32| (column..column + 9).flat_map(|x| rows(&picture, x, BLUE)).max().unwrap();
        assert!(line(LEFT + 100) < line(middle) && line(middle) < line(RIGHT - 100));
        assert!(rows(&picture, middle, ORANGE)[0] < line(middle) - 50);
    }

    #[test]
    fn runs_with_no_or_one_point_still_give_a_plot() {
        assert!(rows(&loss_plot(&[]), RIGHT, BLUE).is_empty());
        assert!(!rows(&loss_plot(&[training(1, 5.5)]), RIGHT, BLUE).is_empty());
    }

    #[test]
    fn a_histogram_is_as_tall_as_its_counts() {
        let picture = histogram("", ["", ""], &[0.5, 0.5, 49.5]);
        let [first, middle, last] = [LEFT + 8, LEFT + 400, RIGHT - 8].map(|x| rows(&picture, x, BLUE).len());
        assert!(first.abs_diff(2 * last) <= 2 && last > 50 && middle == 0, "{first} {middle} {last}");
    }

    #[test]
    fn a_waveform_is_as_tall_as_its_samples() {
        let samples: Vec<f32> = (0..20_000).map(|n| (n as f32).sin() * if n < 10_000 { 0.25 } else { 1.0 }).collect();
        let picture = waveform("", &samples, 8_000);
        let [quiet, loud] = [LEFT + 100, RIGHT - 100].map(|x| rows(&picture, x, BLUE).len());
        assert!(loud.abs_diff(4 * quiet) <= 8 && quiet > 20, "{quiet} {loud}");
    }
}
