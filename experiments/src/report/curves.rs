//! Curves in absolute units, a panel for each, on log scales.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::figures::{COLOURS, SMALL_FONT, compact, svg};
use crate::study::curve::Curve;

/// With a margin. Zero has no place on a log scale.
fn log_range(values: impl Iterator<Item = f64> + Clone, margin: f64) -> Range<f64> {
    let positive = values.filter(|&value| value > 0.0);
    let low = positive.clone().reduce(f64::min).unwrap_or(1.0);
    low / margin..positive.fold(low, f64::max) * margin
}

/// Round numbers in a range, as close together as leaves at most six.
fn ticks(range: &Range<f64>) -> Vec<f64> {
    let decades = range.start.log10().floor() as i32..=range.end.log10().ceil() as i32;
    let with = |digits: &[f64]| -> Vec<f64> {
        let all = decades.clone().flat_map(|decade| digits.iter().map(move |digit| digit * 10f64.powi(decade)));
        all.filter(|tick| range.contains(tick)).collect()
    };
    let choices: [&[f64]; 3] = [&[1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0], &[1.0, 2.0, 5.0], &[1.0, 3.0]];
    choices.into_iter().map(with).find(|ticks| ticks.len() <= 6).unwrap_or_else(|| with(&[1.0]))
}

/// Draws the first `lines` of each stop's values, with their intervals. Crossings are shaded.
fn panel(area: &DrawingArea<SVGBackend, Shift>, curve: &Curve, axis: &str, lines: usize) -> Result<()> {
    let values = curve.stops.iter().flat_map(|stop| stop.values.iter().take(lines).flatten());
    let mut height = log_range(values.flat_map(|value| value.interval.unwrap_or([value.median; 2])), 1.3);
    // The legend goes above the lines.
    height.end *= (height.end / height.start).powf(0.1 + 0.1 * lines as f64);
    let width = log_range(curve.stops.iter().flat_map(|stop| stop.at), 1.3);
    let mut chart = ChartBuilder::on(area)
        .caption(&curve.title, SMALL_FONT)
        .margin(8)
        .x_label_area_size(36)
        .y_label_area_size(56)
        .build_cartesian_2d(
            width.clone().log_scale().with_key_points(ticks(&width)),
            height.clone().log_scale().with_key_points(ticks(&height)),
        )?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .x_label_formatter(&|at| compact(*at))
        .y_label_formatter(&|at| compact(*at))
        .x_desc(
            curve.factor.clone().unwrap_or_default()
                + if curve.crossings.is_empty() { "" } else { " (the claim turns in the shade)" },
        )
        .y_desc(axis)
        .label_style(SMALL_FONT)
        .draw()?;
    let shade = |low, high| Rectangle::new([(low, height.start), (high, height.end)], BLACK.mix(0.12).filled());
    chart.draw_series(curve.crossings.iter().map(|crossing| shade(crossing.low, crossing.high)))?;
    for (place, (name, colour)) in curve.names.iter().zip(COLOURS.into_iter().cycle()).take(lines).enumerate() {
        let own = curve
            .stops
            .iter()
            .filter_map(|stop| Some((stop.at?, stop.values[place].filter(|value| value.median > 0.0)?)));
        let medians = own.clone().map(|(at, value)| (at, value.median));
        let key = move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2));
        chart.draw_series(LineSeries::new(medians.clone(), colour.stroke_width(2)))?.label(name).legend(key);
        chart.draw_series(medians.map(|point| Circle::new(point, 3, colour.filled())))?;
        let bar = |at, ends: [f64; 2]| PathElement::new(ends.map(|end| (at, end.max(height.start))), colour);
        chart.draw_series(own.filter_map(|(at, value)| Some(bar(at, value.interval?))))?;
    }
    Ok(chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .margin(4)
        .label_font(SMALL_FONT)
        .draw()?)
}

pub fn panels(curves: &[&Curve], axis: &str, lines: usize) -> Result<String> {
    let measured: Vec<_> = curves.iter().filter(|curve| !curve.stops.is_empty()).collect();
    let columns = measured.len().clamp(1, 2);
    let rows = measured.len().div_ceil(columns);
    svg((rows * if columns == 1 { 380 } else { 270 }).max(1) as u32, |area| {
        let areas = area.split_evenly((rows.max(1), columns));
        areas.iter().zip(measured).try_for_each(|(area, curve)| panel(area, curve, axis, lines))
    })
}
