//! The trials that a sweep's results call for: to narrow a crossing, and then to see whether it predicts.

use fastrand::Rng;
use toml::Value;

use super::curve::{Crossing, Curve};
use super::experiment::Claim;

/// No prediction is tried further from its crossing than this factor, so that none is too easy.
const FURTHEST: f64 = 3.0;
/// How far one may go beyond the end of its sweep.
const BEYOND_THE_END: f64 = 1.3;

/// A level near `number` of the kind that the sweep has, unless the curve has it already.
fn new_level(claim: &Claim, curve: &Curve, number: f64) -> Option<Value> {
    let number: f64 = format!("{number:.1e}").parse().ok()?;
    let is_count = claim.sweep.values().flatten().all(Value::is_integer);
    let number = if is_count { number.round() } else { number };
    let level = if is_count { Value::Integer(number as i64) } else { Value::Float(number) };
    (number > 0.0 && curve.stops.iter().all(|stop| stop.at != Some(number))).then_some(level)
}

/// The middle of the wider of the gaps at a crossing's two ends, on a log scale.
pub fn narrowing(claim: &Claim, curve: &Curve, crossing: &Crossing) -> Option<Value> {
    let inside: Vec<_> =
        curve.stops.iter().flat_map(|stop| stop.at).filter(|at| (crossing.low..=crossing.high).contains(at)).collect();
    let [low, high] = [inside.first_chunk::<2>()?, inside.last_chunk()?]
        .into_iter()
        .max_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])))?;
    new_level(claim, curve, (low * high).sqrt())
}

/// Random levels on each side of a crossing, with whether the claim should hold there.
pub fn predictions(
    claim: &Claim,
    curve: &Curve,
    crossing: &Crossing,
    per_side: usize,
    random: &mut Rng,
) -> Vec<(Value, bool)> {
    let stretches = curve.stretches();
    let below = stretches.iter().find(|stretch| stretch.last == crossing.low).map_or(crossing.low, |own| own.first);
    let above = stretches.iter().find(|stretch| stretch.first == crossing.high).map_or(crossing.high, |own| own.last);
    let sides = [
        (below.clamp(crossing.low / FURTHEST, crossing.low / BEYOND_THE_END), crossing.low, crossing.holds_below),
        (crossing.high, above.clamp(crossing.high * BEYOND_THE_END, crossing.high * FURTHEST), !crossing.holds_below),
    ];
    let mut levels = Vec::new();
    for (low, high, holds) in sides {
        let wanted = levels.len() + per_side;
        // Between small counts there may be no level left to find.
        for _ in 0..20 * per_side {
            let level = new_level(claim, curve, low * (high / low).powf(random.f64()));
            if let Some(level) =
                level.filter(|level| levels.len() < wanted && !levels.contains(&(level.clone(), holds)))
            {
                levels.push((level, holds));
            }
        }
    }
    levels
}
