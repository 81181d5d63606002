//! A title and two labelled axes around an area to plot in.

use super::picture::{Colour, INK, LETTER_HEIGHT, LETTER_WIDTH, PAPER, Picture, text_width};

const WIDTH: i32 = 1000;
pub const LEFT: i32 = 84;
/// The margin beyond it holds a colour scale.
pub const RIGHT: i32 = WIDTH - 96;
pub const TOP: i32 = 34;
const BOTTOM_MARGIN: i32 = 52;
const TICK: i32 = 4;
const GRID: Colour = [0xe6; 3];

pub struct Axis {
    pub label: String,
    pub low: f64,
    pub high: f64,
    pub ticks: Vec<(f64, String)>,
}

/// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
pub fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

impl Axis {
    /// From `low` to `high`, with ticks at round numbers. An empty or endless range is replaced by a usable one.
    pub fn new(label: &str, low: f64, high: f64) -> Self {
        Self::with_least_step(label, low, high, 0.0)
    }

    /// From zero, with ticks at whole numbers.
    pub fn counting(label: &str, high: f64) -> Self {
        Self::with_least_step(label, 0.0, high.max(1.0), 1.0)
    }

    fn with_least_step(label: &str, low: f64, high: f64, least_step: f64) -> Self {
        let (low, high) = if (high - low).is_finite() && low <= high { (low, high) } else { (0.0, 1.0) };
        let padding = if high - low > 1e-6 * high.abs() { 0.0 } else { (0.05 * high.abs()).max(0.5) };
        let (low, high) = (low - padding, high + padding);
        let step = round_step(((high - low) / 8.0).max(least_step));
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let write = |value: f64| match format!("{value:.decimals$}") {
            text if text.len() > 7 => format!("{value:.1e}"),
            text => text,
        };
        let multiples = (low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64;
        let ticks = multiples.map(|multiple| multiple as f64 * step).map(|value| (value, write(value))).collect();
        Self { label: label.into(), low, high, ticks }
    }

    /// 0 at `low` and 1 at `high`.
    pub fn share(&self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }
}

pub struct Chart {
    pub picture: Picture,
    pub bottom: i32,
    x: Axis,
    y: Axis,
}

/// The end of a path says more than its start.
fn shortened(title: &str) -> String {
    let excess = title.chars().count().saturating_sub(((RIGHT - LEFT) / LETTER_WIDTH) as usize);
    if excess == 0 { title.into() } else { "...".chars().chain(title.chars().skip(excess + 3)).collect() }
}

impl Chart {
    pub fn new(title: &str, height: i32, x: Axis, y: Axis) -> Self {
        let bottom = height - BOTTOM_MARGIN;
        let mut chart = Self { picture: Picture::new(WIDTH, height), bottom, x, y };
        for (value, text) in &chart.x.ticks {
            let column = chart.column(*value);
            chart.picture.fill((column, TOP), (column, bottom), GRID);
            chart.picture.fill((column, bottom + 1), (column, bottom + TICK), INK);
            chart.picture.text(column - text_width(text) / 2, bottom + TICK + 3, text);
        }
        for (value, text) in &chart.y.ticks {
            let row = chart.row(*value);
            chart.picture.fill((LEFT, row), (RIGHT, row), GRID);
            chart.picture.fill((LEFT - TICK, row), (LEFT - 1, row), INK);
            chart.picture.text(LEFT - 2 * TICK - text_width(text), row - LETTER_HEIGHT / 2, text);
        }
        chart.picture.text(LEFT, 10, &shortened(title));
        chart.picture.text((LEFT + RIGHT - text_width(&chart.x.label)) / 2, bottom + 27, &chart.x.label);
        chart.picture.upright_text(6, (TOP + bottom) / 2, &chart.y.label);
        chart.picture.fill((LEFT - 1, TOP), (LEFT - 1, bottom + 1), INK);
        chart.picture.fill((LEFT - 1, bottom + 1), (RIGHT, bottom + 1), INK);
        chart
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let along = |share: f64, from: i32, to: i32| f64::from(from) + share.clamp(-9.0, 9.0) * f64::from(to - from);
        (along(self.x.share(x), LEFT, RIGHT), along(self.y.share(y), self.bottom, TOP))
    }

    pub fn column(&self, x: f64) -> i32 {
        (self.place((x, 0.0)).0.round() as i32).clamp(LEFT, RIGHT)
    }

    pub fn row(&self, y: f64) -> i32 {
        (self.place((0.0, y)).1.round() as i32).clamp(TOP, self.bottom)
    }

    /// The rectangle between two points, at least one pixel wide and high.
    pub fn rectangle(&mut self, (left, low): (f64, f64), (right, high): (f64, f64), colour: Colour) {
        self.picture.fill((self.column(left), self.row(high)), (self.column(right), self.row(low)), colour);
    }

    /// A smooth line through `points`, `width` pixels wide, cut off at the area's edges.
    pub fn line(&mut self, points: &[(f64, f64)], width: f64, colour: Colour) {
        let reach = width / 2.0 + 0.5;
        for (index, &point) in points.iter().enumerate() {
            let (from, to) = (self.place(points[index.saturating_sub(1)]), self.place(point));
            let (dx, dy) = (to.0 - from.0, to.1 - from.1);
            let span = |a: f64, b: f64, least: i32, most: i32| {
                ((a.min(b) - reach) as i32).max(least)..=((a.max(b) + reach) as i32).min(most)
            };
            for y in span(from.1, to.1, TOP, self.bottom) {
                for x in span(from.0, to.0, LEFT, RIGHT + TICK) {
                    let (u, v) = (f64::from(x) - from.0, f64::from(y) - from.1);
                    let nearest = ((u * dx + v * dy) / (dx * dx + dy * dy + 1e-12)).clamp(0.0, 1.0);
                    let distance = (u - nearest * dx).hypot(v - nearest * dy);
                    self.picture.blend(x, y, colour, (reach - distance).clamp(0.0, 1.0) as f32);
                }
            }
        }
    }

    /// Names the colours, in the upper right corner.
    pub fn legend(&mut self, entries: &[(String, Colour)]) {
        let left = RIGHT - 44 - entries.iter().map(|(name, _)| text_width(name)).max().unwrap_or(0);
        for (index, (name, colour)) in (0..).zip(entries) {
            let top = TOP + 8 + 20 * index;
            self.picture.fill((left - 6, top - 2), (RIGHT - 6, top + 18), PAPER);
            self.picture.fill((left, top + 7), (left + 22, top + 9), *colour);
            self.picture.text(left + 30, top, name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(axis: Axis) -> String {
        axis.ticks.into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_fall_on_round_numbers() {
        assert_eq!(ticks(Axis::new("", 2.58, 3.3)), "2.6 2.7 2.8 2.9 3.0 3.1 3.2 3.3");
        assert_eq!(ticks(Axis::new("", -11.5, 1.2)), "-10 -8 -6 -4 -2 0");
        assert_eq!(ticks(Axis::counting("", 3.0)), "0 1 2 3");
        assert_eq!(ticks(Axis::counting("", 2e7)), "0 5000000 1.0e7 1.5e7 2.0e7");
    }

    #[test]
    fn any_range_gives_an_axis_with_a_few_ticks() {
        let values = [0.0, -1.0, 3.0, 1e-30, 1e30, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        for (low, high) in values.iter().flat_map(|&low| values.map(|high| (low, high))) {
            let axis = Axis::new("", low, high);
            assert!(axis.low < axis.high && (2..=9).contains(&axis.ticks.len()), "{low} to {high}");
        }
    }

    #[test]
    fn a_line_passes_through_its_points_and_stays_inside() {
        let mut chart = Chart::new("", 300, Axis::new("", 0.0, 2.0), Axis::new("", 0.0, 1.0));
        chart.line(&[(0.5, 1e9), (0.5, 0.25), (1.5, 0.75)], 3.0, [9, 9, 9]);
        let at = |x, y| chart.picture.pixel(chart.column(x), chart.row(y));
        assert_eq!([at(0.5, 1.0), at(1.0, 0.5), at(1.1, 0.9)], [[9, 9, 9], [9, 9, 9], PAPER]);
        assert_eq!(chart.picture.pixel(chart.column(0.5), TOP - 1), PAPER);
    }
}
