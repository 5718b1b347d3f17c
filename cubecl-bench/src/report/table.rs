//! Measurements as text.

use super::{baselines, libraries};
use crate::record::{DeviceRecord, Kind, Measurement, Outcome};
use crate::workload::{Product, Workload};

/// A measurement, for the terminal.
pub fn line(measurement: &Measurement) -> String {
    let [ours, rival] = scores(measurement);
    let (workload, speedup) = (measurement.workload.to_string(), speedup(measurement));
    let mut line = match compared(measurement) {
        Some(cells) => format!("{workload:<33} {cells}"),
        None => format!("{workload:<32}{ours:>14}{rival:>14}{speedup:>8}  {}", tiling(measurement)),
    };
    line.extend(failures(measurement).map(|failure| format!("  {failure}")));
    line.trim_end().into()
}

/// The cells of a measurement that has a table of its own kind.
fn compared(measurement: &Measurement) -> Option<String> {
    baselines::line(measurement).or_else(|| libraries::line(measurement))
}

pub fn markdown(entry: &DeviceRecord, kind: Kind) -> String {
    let rival = if kind == Kind::Peer { "Peer" } else { "cuBLAS" };
    let header =
        ["Case", "Ours", rival, "Speed-up", "Spread", "First call", "Peer's first call", "Plan"];
    let has_rival = entry.rival.is_some();
    let shown = [true, true, has_rival, has_rival, true, true, kind == Kind::Peer, true];
    let row = |cells: [String; 8]| {
        let cells = cells.into_iter().zip(shown).filter(|(_, shown)| *shown);
        cells.map(|(cell, _)| format!("| {cell} ")).collect::<String>() + "|\n"
    };
    let mut text = row(header.map(Into::into)) + &row(header.map(|_| "---".into()));
    let plain = |measurement: &&Measurement| compared(measurement).is_none();
    for measurement in entry.measurements.iter().filter(plain) {
        let [ours, rival] = scores(measurement);
        let timings =
            [Some(&measurement.ours), measurement.rival.as_ref()].map(|one| one?.timing());
        let spread = timings.iter().flatten().map(|timing| timing.spread).reduce(f64::max);
        let spread = spread.map(|spread| format!("{:.0}%", 100.0 * spread)).unwrap_or_default();
        let [first, rival_first] = timings.map(|timing| {
            timing.map(|timing| prefixed(timing.first_call_seconds, "s")).unwrap_or_default()
        });
        let [case, plan] = [&measurement.workload.to_string(), tiling(measurement)]
            .map(|code| if code.is_empty() { String::new() } else { format!("`{code}`") });
        text += &row([case, ours, rival, speedup(measurement), spread, first, rival_first, plan]);
    }
    if !entry.measurements.iter().any(|measurement| plain(&measurement)) {
        text.clear();
    }
    let tables = [libraries::markdown(entry), text, baselines::markdown(entry)];
    let tables = tables.iter().map(|table| table.trim_start()).filter(|table| !table.is_empty());
    text = tables.collect::<Vec<_>>().join("\n");
    for measurement in &entry.measurements {
        text.extend(
            failures(measurement).map(|why| format!("\n`{}`: {why}\n", measurement.workload)),
        );
    }
    text
}

/// The tiling that ran, which is how a plan's text starts.
pub fn tiling(measurement: &Measurement) -> &str {
    let plan = measurement.plan.as_ref().or(measurement.forced.as_ref());
    plan.and_then(|plan| plan.split(", ").next()).unwrap_or_default()
}

/// The first line of each reason; the record has the rest.
fn failures(measurement: &Measurement) -> impl Iterator<Item = String> {
    let sides = [("ours", Some(&measurement.ours)), ("the rival", measurement.rival.as_ref())];
    let baselines = measurement.baselines.values().map(|outcome| ("a baseline", Some(outcome)));
    let libraries = measurement.libraries.iter().map(|(one, outcome)| (one.name(), Some(outcome)));
    sides.into_iter().chain(libraries).chain(baselines).filter_map(|(side, outcome)| {
        Some(format!("{side} failed: {}", outcome?.failure()?.lines().next()?))
    })
}

fn speedup(measurement: &Measurement) -> String {
    measurement.speedup().map(|speedup| format!("{speedup:.2}×")).unwrap_or_default()
}

/// Ours and the rival's.
fn scores(measurement: &Measurement) -> [String; 2] {
    [Some(&measurement.ours), measurement.rival.as_ref()]
        .map(|one| score(measurement.workload, one))
}

/// An outcome, in the workload's usual unit.
pub fn score(workload: Workload, outcome: Option<&Outcome>) -> String {
    let seconds = match outcome {
        Some(Outcome::Timed(timing)) => timing.seconds,
        Some(Outcome::Right) => return "right".into(),
        Some(Outcome::Failed(_)) => return "failed".into(),
        None => return String::new(),
    };
    match (workload, workload.bytes_moved()) {
        (
            Workload::Matmul(_)
            | Workload::Quantized(..)
            | Workload::Attention(_)
            | Workload::Copy { .. }
            | Workload::Plain(_),
            Some(bytes),
        ) => prefixed(bytes / seconds, "B/s"),
        (
            Workload::Matmul(product)
            | Workload::Grouped(product)
            | Workload::Quantized(product, _),
            None,
        ) => {
            let Product { batch, size: [m, n, k], .. } = product;
            prefixed(2.0 * (batch * m * n) as f64 * k as f64 / seconds, "FLOP/s")
        }
        (Workload::Attention(heads), None) => prefixed(heads.operations() / seconds, "FLOP/s"),
        (Workload::Convolution(sizes), _) => prefixed(sizes.operations() / seconds, "FLOP/s"),
        (Workload::Launches { count } | Workload::Queue { count, .. }, _) => {
            prefixed(seconds / count as f64, "s")
        }
        _ => prefixed(seconds, "s"),
    }
}

/// Three digits and a metric prefix.
pub fn prefixed(value: f64, unit: &str) -> String {
    let power = (value.log10() / 3.0).floor().clamp(-3.0, 4.0);
    let prefix = ["n", "µ", "m", "", "k", "M", "G", "T"][(power + 3.0) as usize];
    let value = value / 1e3f64.powf(power);
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {prefix}{unit}")
}
