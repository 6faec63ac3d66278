//! What all figures share, and those of single comparisons and of whole experiments.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::study::experiment::{Claim, Expect};
use crate::study::results::Trial;
use crate::study::statistics::rounded;
use crate::study::verdict::Verdict;

const WIDTH: u32 = 780;
const FONT: (&str, u32) = ("sans-serif", 15);
const GREY: RGBColor = RGBColor(140, 140, 140);

pub const SMALL_FONT: (&str, u32) = ("sans-serif", 13);
/// They differ in lightness too, so that they print.
pub const COLOURS: [RGBColor; 5] = [BLACK, RGBColor(230, 130, 0), RGBColor(0, 100, 175), RGBColor(110, 190, 235), GREY];

/// A number for an axis, as `0.02` or `1.5M`.
pub fn compact(value: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|&(unit, _)| value >= unit).unwrap_or((1.0, ""));
    format!("{}{suffix}", rounded(value / unit).parse().unwrap_or(0.0))
}

pub fn svg(height: u32, draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE)?;
    draw(&area)?;
    area.present()?;
    drop(area);
    Ok(text)
}

/// Each comparison's median and interval, with the rule's threshold dashed.
pub fn claim(claim: &Claim, verdicts: &[&Verdict]) -> Result<String> {
    let rows: Vec<_> =
        verdicts.iter().flat_map(|verdict| verdict.points.iter().map(move |point| (verdict, point))).collect();
    let is_ratio = claim.b.is_some();
    let place = |value: f64| if is_ratio { value.max(1e-4).log2() } else { value };
    let marks = [Some(claim.threshold), (claim.expect == Expect::Within).then_some(1.0 / claim.threshold)];
    let ends = rows.iter().filter_map(|row| row.1.ratio).flat_map(|ratio| ratio.interval.unwrap_or([ratio.median; 2]));
    let (low, high) = ends
        .chain(marks.into_iter().flatten())
        .chain([f64::from(is_ratio)])
        .map(place)
        .fold((f64::MAX, f64::MIN), |(low, high), at| (low.min(at), high.max(at)));
    let (margin, top) = ((high - low).max(0.2) * 0.08, rows.len() as f64);
    svg(70 + 24 * rows.len() as u32, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .margin_left(360)
            .margin_right(20)
            .x_label_area_size(46)
            .build_cartesian_2d(low - margin..high + margin, 0.0..top)?;
        let axis = format!("{}: {}", claim.response, if is_ratio { "ratio, log scale" } else { "value" });
        let tick = |at: &f64| rounded(if is_ratio { at.exp2() } else { *at });
        chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .x_labels(6)
            .x_label_formatter(&tick)
            .x_desc(axis)
            .label_style(FONT)
            .draw()?;
        for mark in marks.into_iter().flatten().map(place) {
            chart.draw_series(DashedLineSeries::new([(mark, 0.0), (mark, top)], 4, 3, GREY.stroke_width(2)))?;
        }
        for ((verdict, point), y) in rows.iter().zip((0..).map(|row| top - 0.5 - f64::from(row))) {
            let name = [&verdict.engine[..], &point.levels]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(", ");
            let style = TextStyle::from(FONT).pos(Pos::new(HPos::Right, VPos::Center));
            area.draw_text(&name, &style, (350, chart.backend_coord(&(low, y)).1))?;
            if let Some(ratio) = point.ratio {
                chart.draw_series(
                    ratio.interval.map(|ends| PathElement::new(ends.map(|end| (place(end), y)), BLACK.stroke_width(2))),
                )?;
                chart.draw_series([Circle::new((place(ratio.median), y), 4, BLACK.filled())])?;
            }
        }
        Ok(())
    })
}

/// The engine's reads beside the device's, and iostat's columns, trial after trial.
pub fn timeline(trials: &[&Trial]) -> Result<String> {
    let panels = [
        ("read, MB", "device_read_bytes", 1e-6),
        ("r_await, ms", "r_await", 1.0),
        ("aqu-sz", "aqu-sz", 1.0),
        ("%util", "%util", 1.0),
    ];
    let series = |name: &'static str, scale: f64| {
        trials
            .iter()
            .zip(1..)
            .filter_map(move |(trial, at)| Some((f64::from(at), trial.measured.figures.get(name)? * scale)))
    };
    svg(480, |area| {
        for (area, (title, name, scale)) in area.split_evenly((4, 1)).iter().zip(panels) {
            let most = series(name, scale).map(|point| point.1).fold(0.01, f64::max);
            let mut chart = ChartBuilder::on(area)
                .margin(6)
                .x_label_area_size(if name == "%util" { 40 } else { 18 })
                .y_label_area_size(70)
                .build_cartesian_2d(0.0..trials.len() as f64 + 1.0, 0.0..most * 1.1)?;
            let axis = if name == "%util" { "trial, in the order run" } else { "" };
            chart
                .configure_mesh()
                .disable_mesh()
                .y_labels(3)
                .x_label_formatter(&|at| format!("{at:.0}"))
                .y_desc(title)
                .x_desc(axis)
                .label_style(FONT)
                .draw()?;
            chart.draw_series(LineSeries::new(series(name, scale), GREY))?;
            chart.draw_series(
                series("engine_read_bytes", scale)
                    .filter(|_| name == "device_read_bytes")
                    .map(|point| Circle::new(point, 2, BLACK.filled())),
            )?;
        }
        Ok(())
    })
}
