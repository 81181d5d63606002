//! Curves and bars.

use plotters::prelude::*;

use super::Picture;
use super::chart::{Axis, FONT, chart, columns, extent};
use crate::report::metrics::Metric;

const BLUE: RGBColor = RGBColor(0x1f, 0x66, 0xb4);
const PALE_BLUE: RGBColor = RGBColor(0xb4, 0xd0, 0xec);
const ORANGE: RGBColor = RGBColor(0xe0, 0x6c, 0x00);

/// Many training losses are also drawn as means over this many groups.
const SMOOTH_POINTS: usize = 60;
/// The steep fall within this first share of a run may leave the plot, so that the rest can be read.
const OPENING_SHARE: f64 = 0.02;

fn centre(points: &[(f64, f64)]) -> (f64, f64) {
    let count = points.len() as f64;
    points.iter().fold((0.0, 0.0), |(x, y), point| (x + point.0 / count, y + point.1 / count))
}

/// The training and validation loss over the steps of a run.
pub fn loss_plot(metrics: &[Metric]) -> Picture {
    let mut training = Vec::new();
    let mut validation = Vec::new();
    let mut label = "loss";
    for metric in metrics {
        if let Metric::Training { step, loss, .. } = *metric {
            training.push((step as f64, f64::from(loss)));
        } else if let Some(own) = metric.validation() {
            validation.push((own.step as f64, own.loss));
            label = if own.name == "nll" { "negative log-likelihood (nats per sample)" } else { label };
        }
    }
    for points in [&mut training, &mut validation] {
        points.retain(|point| point.1.is_finite());
    }
    let last_step = metrics.iter().map(Metric::step).max().unwrap_or(0) as f64;
    let settled = training.iter().chain(&validation).filter(|point| point.0 >= OPENING_SHARE * last_step);
    let (low, high) = extent(settled.map(|point| point.1));
    let margin = 0.05 * (high - low);
    let x = Axis::new("step", 0.0, last_step);
    let y = Axis::new(label, low - margin, high + margin);

    let mut curves = vec![("training".to_string(), BLUE.stroke_width(2), training.clone())];
    if training.len() > 2 * SMOOTH_POINTS {
        let smooth = training.chunks(training.len() / SMOOTH_POINTS).map(centre).collect();
        curves[0].1 = PALE_BLUE.into();
        curves.push(("training, smoothed".into(), BLUE.stroke_width(2), smooth));
    }
    if let Some(&(step, loss)) = validation.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
        curves.push((format!("validation (best {loss:.3} at step {step})"), ORANGE.stroke_width(2), validation));
    }
    chart("Loss", 520, [&x, &y], None, |chart| {
        for (name, style, mut points) in curves {
            points.retain(|point| y.range.contains(&point.1));
            let radius = if points.len() < SMOOTH_POINTS { 3 } else { 0 };
            let line =
                chart.draw_series(LineSeries::new(points, ShapeStyle { filled: true, ..style }).point_size(radius))?;
            line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperRight).label_font(FONT).background_style(WHITE).draw()
    })
}

pub fn waveform(title: &str, samples: &[f32], rate: u32) -> Picture {
    let peak = f64::from(samples.iter().fold(1.0f32, |peak, sample| peak.max(sample.abs())));
    let seconds = |index: usize| index as f64 / f64::from(rate);
    let x = Axis::new("time (s)", 0.0, seconds(samples.len()));
    let y = Axis::new("amplitude", -peak, peak);
    chart(title, 250, [&x, &y], None, |chart| {
        let stride = (samples.len() / columns(chart)).max(1);
        let stroke = |start: usize| {
            // One sample more joins each stroke to the next.
            let (low, high) = extent(samples[start..].iter().take(stride + 1).map(|&sample| sample.into()));
            Rectangle::new([(seconds(start), low), (seconds(start + stride - 1), high)], BLUE)
        };
        chart.draw_series((0..samples.len()).step_by(stride).map(stroke)).map(drop)
    })
}

/// One bar for each value, from `x = 0` on, each `width` wide.
pub fn bars(title: &str, [x_label, y_label]: [&str; 2], width: f64, values: &[f64]) -> Picture {
    let (low, high) = extent(values.iter().copied().chain([0.0]));
    let x = Axis::new(x_label, 0.0, width * values.len() as f64);
    let y = Axis::new(y_label, 1.05 * low, 1.05 * high);
    let bar = |(index, &value): (usize, &f64)| {
        Rectangle::new([((index as f64 + 0.1) * width, 0.0), ((index as f64 + 0.9) * width, value)], BLUE.filled())
    };
    let bars = values.iter().enumerate().filter(|(_, value)| **value != 0.0).map(bar);
    chart(title, 320, [&x, &y], None, |chart| chart.draw_series(bars).map(drop))
}

/// How many of `values`, none of them negative, fall in each of 50 equal ranges.
pub fn histogram(title: &str, labels: [&str; 2], values: &[f64]) -> Picture {
    let width = values.iter().copied().fold(1e-3, f64::max) / 49.5;
    let mut counts = [0.0; 50];
    values.iter().for_each(|value| counts[(value / width) as usize] += 1.0);
    bars(title, labels, width, &counts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::metrics::Validation;

    /// The plot's first and last column.
    const LEFT: u32 = 84;
    const RIGHT: u32 = 899;

    fn training(step: u64, loss: f32) -> Metric {
        Metric::Training { step, loss, lr: 1e-3, grad_norm: 1.0, samples_per_second: 1.0 }
    }

    #[test]
    fn a_falling_loss_is_drawn_falling_with_validation_above_it() {
        let mut metrics: Vec<_> = (1..=500).map(|step| training(step, 5.0 - step as f32 / 250.0)).collect();
        metrics.extend([training(7, f32::NAN), Metric::Validation(Validation::new(250, "nll", 4.5))]);
        let picture = loss_plot(&metrics);
        let middle = (LEFT + RIGHT) / 2;
        let line = |column: u32| (column..column + 9).flat_map(|x| picture.rows_of(x, BLUE)).max().unwrap();
        assert!(line(LEFT + 100) < line(middle) && line(middle) < line(RIGHT - 100));
        assert!(picture.rows_of(middle, ORANGE)[0] < line(middle) - 50);
    }

    #[test]
    fn runs_with_no_or_one_point_still_give_a_plot() {
        assert!(loss_plot(&[]).rows_of(RIGHT, BLUE).is_empty());
        assert!(!loss_plot(&[training(1, 5.5)]).rows_of(RIGHT, BLUE).is_empty());
    }

    #[test]
    fn a_histogram_is_as_tall_as_its_counts() {
        let picture = histogram("", ["", ""], &[0.5, 0.5, 49.5]);
        let [first, middle, last] = [LEFT + 8, LEFT + 400, RIGHT - 8].map(|x| picture.rows_of(x, BLUE).len());
        assert!(first.abs_diff(2 * last) <= 2 && last > 50 && middle == 0, "{first} {middle} {last}");
    }

    #[test]
    fn a_waveform_is_as_tall_as_its_samples() {
        let samples: Vec<f32> = (0..20_000).map(|n| (n as f32).sin() * if n < 10_000 { 0.25 } else { 1.0 }).collect();
        let picture = waveform("", &samples, 8_000);
        let [quiet, loud] = [LEFT + 100, RIGHT - 100].map(|x| picture.rows_of(x, BLUE).len());
        assert!(loud.abs_diff(4 * quiet) <= 8 && quiet > 20, "{quiet} {loud}");
    }
}
