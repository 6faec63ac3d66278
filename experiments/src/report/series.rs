//! A job's life, interval by interval: the device's figures beside the engine's own.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::figures::{COLOURS, SMALL_FONT, compact, svg};
use crate::measure::series::Interval;

/// The figures that share each panel.
const PANELS: [&[&str]; 5] = [
    &["lookup_rows/s", "source_rows/s"],
    &["wkB/s", "engine_wkB/s"],
    &["rkB/s", "engine_rkB/s"],
    &["r_await", "w_await"],
    &["%util", "%io_pressure"],
];

fn panel(area: &DrawingArea<SVGBackend, Shift>, intervals: &[Interval], names: &[&str], is_last: bool) -> Result<()> {
    let starts = std::iter::once(0.0).chain(intervals.iter().map(|interval| interval.seconds));
    let spans = starts.zip(intervals);
    let values = intervals.iter().flat_map(|interval| names.iter().filter_map(|&name| interval.figures.get(name)));
    let top = 1.1 * values.copied().fold(0.01, f64::max);
    let end = intervals.last().map_or(1.0, |last| last.seconds);
    let mut chart = ChartBuilder::on(area)
        .margin(5)
        .margin_right(150)
        .x_label_area_size(if is_last { 36 } else { 16 })
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..end, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .y_labels(4)
        .y_label_formatter(&|at| compact(*at))
        .x_desc(if is_last { "seconds: building is shaded, and probing is white" } else { "" })
        .label_style(SMALL_FONT)
        .draw()?;
    let building = spans.clone().filter(|(_, interval)| interval.phase == "build");
    chart.draw_series(
        building.map(|(start, own)| Rectangle::new([(start, 0.0), (own.seconds, top)], BLACK.mix(0.1).filled())),
    )?;
    let (right, upper) = chart.backend_coord(&(end, top));
    for ((&name, colour), place) in names.iter().zip(COLOURS).zip(0..) {
        let own = spans
            .clone()
            .filter_map(|(start, own)| own.figures.get(name).map(|&value| [(start, value), (own.seconds, value)]));
        // The second line is thinner, so that both show where they agree.
        chart.draw_series(LineSeries::new(own.flatten(), colour.stroke_width(3 - 2 * place as u32)))?;
        let (left, above) = area.get_base_pixel();
        area.draw_text(
            &format!("{name}{}", if name.ends_with("await") { ", ms" } else { "" }),
            &TextStyle::from(SMALL_FONT).color(&colour),
            (right - left + 10, upper - above + 8 + 18 * place),
        )?;
    }
    Ok(())
}

pub fn panels(intervals: &[Interval]) -> Result<String> {
    svg(120 * PANELS.len() as u32, |area| {
        let areas = area.split_evenly((PANELS.len(), 1));
        areas
            .iter()
            .zip(PANELS)
            .zip(1..)
            .try_for_each(|((area, names), number)| panel(area, intervals, names, number == PANELS.len()))
    })
}
