//! Measurements that are compared with their baselines, as text.

use super::table::{prefixed, score, tiling};
use crate::record::{Baseline, DeviceRecord, Measurement, Outcome};
use crate::workload::Workload;

const STREAM_HEADER: &str =
    "Case | Time | Bandwidth | A copy's | Share of a copy's | Operands | Workspace | Spread";
const MEMCPY_HEADER: &str =
    "Case | Time | Bandwidth | Our copy's | memcpy's | Share of the faster | Spread";
const FIRST_CALL_HEADER: &str = "Case | Empty cache | Warm cache | Spread";
const GELU_HEADER: &str =
    "Case | Fused | Bare | Two launches | Cost over bare | Speed-up over two | Spread";
const QUANTIZED_HEADER: &str = "Case | Ours | Speed-up over expanded | Plan | Spread";
const CUBLAS_HEADER: &str = "Case | Ours | Speed-up over expanded | Over cuBLAS | Plan | Spread";
const CHECKS_HEADER: &str = "Case | Checked | Unchecked | Cost of the checks | Spread";

/// A table for each kind of such measurement that the device has.
pub fn markdown(entry: &DeviceRecord) -> String {
    let mut text = String::new();
    for header in [
        QUANTIZED_HEADER,
        CUBLAS_HEADER,
        STREAM_HEADER,
        MEMCPY_HEADER,
        GELU_HEADER,
        CHECKS_HEADER,
        FIRST_CALL_HEADER,
    ] {
        let rows = entry.measurements.iter().filter_map(|measurement| {
            let (_, cells) = cells(measurement).filter(|(own, _)| *own == header)?;
            Some(format!("| `{}` | {} |\n", measurement.workload, cells.join(" | ")))
        });
        let (rows, rule) = (rows.collect::<String>(), "| --- ".repeat(header.split('|').count()));
        if !rows.is_empty() {
            text += &format!("\n| {header} |\n{rule}|\n{rows}");
        }
    }
    text
}

/// The same cells for the terminal, each after its heading.
pub fn line(measurement: &Measurement) -> Option<String> {
    let (header, cells) = cells(measurement)?;
    let named = header.split(" | ").skip(1).zip(cells).filter(|(_, cell)| !cell.is_empty());
    let named = named.map(|(name, cell)| format!("{} {cell}", name.to_lowercase()));
    Some(named.collect::<Vec<_>>().join(", "))
}

/// The header of a measurement's table, and its cells after the case's name.
fn cells(measurement: &Measurement) -> Option<(&'static str, Vec<String>)> {
    let (workload, ours) = (measurement.workload, Some(&measurement.ours));
    let other = |baseline| measurement.baselines.get(&baseline);
    let seconds = |outcome: Option<&Outcome>| Some(outcome?.timing()?.seconds);
    let ratio = |baseline| Some(seconds(other(baseline))? / seconds(ours)?);
    let cost = |baseline| ratio(baseline).map(|x| format!("{:+.1}%", 100.0 / x - 100.0));
    let timings = measurement.baselines.values().chain(ours).filter_map(Outcome::timing);
    let spread = timings.map(|timing| timing.spread).reduce(f64::max);
    let (header, mut cells) = match workload {
        Workload::Stream(stream) if other(Baseline::Memcpy).is_some() => {
            let copies =
                [Baseline::Copy, Baseline::Memcpy].map(|one| rate(stream.copy(), other(one)));
            let rates = [rate(workload, ours), copies[0], copies[1]];
            let mut cells = vec![Some(score(workload, ours))];
            cells.extend(rates.map(|rate| rate.map(|rate| prefixed(rate, "B/s"))));
            cells.push(share_of_copy(measurement).map(percent));
            (MEMCPY_HEADER, cells)
        }
        Workload::Stream(stream) => {
            let rates = [rate(workload, ours), rate(stream.copy(), other(Baseline::Copy))];
            let [own, copy] = rates.map(|rate| rate.map(|rate| prefixed(rate, "B/s")));
            let share = share_of_copy(measurement).map(percent);
            let operands = measurement.memory.map(|memory| bytes(memory.operands));
            let workspace = measurement.memory.map(|memory| bytes(memory.workspace));
            (
                STREAM_HEADER,
                vec![Some(score(workload, ours)), own, copy, share, operands, workspace],
            )
        }
        Workload::Gelu(_) => {
            let outcomes = [ours, other(Baseline::Bare), other(Baseline::TwoLaunches)];
            let mut cells = outcomes.map(|outcome| Some(score(workload, outcome))).to_vec();
            cells.push(cost(Baseline::Bare));
            cells.push(ratio(Baseline::TwoLaunches).map(|x| format!("{x:.2}×")));
            (GELU_HEADER, cells)
        }
        Workload::Quantized(..) => {
            let times = |ratio: Option<f64>| ratio.map(|x| format!("{x:.2}×"));
            let mut cells = vec![Some(score(workload, ours)), times(ratio(Baseline::Expanded))];
            cells.extend(measurement.rival.as_ref().map(|_| times(measurement.speedup())));
            cells.push(Some(format!("`{}`", tiling(measurement))));
            (if measurement.rival.is_some() { CUBLAS_HEADER } else { QUANTIZED_HEADER }, cells)
        }
        Workload::Checks { .. } => {
            let [checked, unchecked] =
                [ours, other(Baseline::Unchecked)].map(|one| Some(score(workload, one)));
            (CHECKS_HEADER, vec![checked, unchecked, cost(Baseline::Unchecked)])
        }
        Workload::FirstCall(_) => {
            let times = [ours, other(Baseline::WarmCache)].map(|one| Some(score(workload, one)));
            (FIRST_CALL_HEADER, times.to_vec())
        }
        _ => return None,
    };
    cells.push(spread.map(percent));
    Some((header, cells.into_iter().map(Option::unwrap_or_default).collect()))
}

fn rate(workload: Workload, outcome: Option<&Outcome>) -> Option<f64> {
    Some(workload.bytes_moved()? / outcome?.timing()?.seconds)
}

/// A kernel's bandwidth over that of the fastest copy that took turns with it.
pub fn share_of_copy(measurement: &Measurement) -> Option<f64> {
    let Workload::Stream(stream) = measurement.workload else { return None };
    let copies = measurement.baselines.values().filter_map(|copy| rate(stream.copy(), Some(copy)));
    Some(rate(measurement.workload, Some(&measurement.ours))? / copies.reduce(f64::max)?)
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn bytes(count: u64) -> String {
    if count < 1000 { format!("{count} B") } else { prefixed(count as f64, "B") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Memory, Timing};

    fn line_of(case: &str, ours: f64, baselines: &[(Baseline, f64)]) -> String {
        let timed = |seconds| {
            Outcome::Timed(Timing { seconds, spread: 0.02, samples: 7, first_call_seconds: 0.5 })
        };
        let measurement = Measurement {
            baselines: baselines.iter().map(|&(name, seconds)| (name, timed(seconds))).collect(),
            memory: Some(Memory { operands: 1 << 20, workspace: 64 }),
            ..Measurement::of(case.parse().unwrap(), timed(ours))
        };
        line(&measurement).unwrap()
    }

    #[test]
    fn a_sum_moves_half_of_what_a_copy_does() {
        assert_eq!(
            line_of("sum:f32:256x1024", 1e-3, &[(Baseline::Copy, 1e-3)]),
            "time 1.00 ms, bandwidth 1.05 GB/s, a copy's 2.10 GB/s, share of a copy's 50%, \
             operands 1.05 MB, workspace 64 B, spread 2%"
        );
        let softmax = line_of("softmax:bf16:512x1024", 1.25e-3, &[(Baseline::Copy, 1e-3)]);
        assert!(softmax.contains("share of a copy's 80%"), "{softmax}");
    }

    #[test]
    fn the_faster_copy_sets_the_scale() {
        for [ours, memcpy] in [[1e-3, 4e-3], [4e-3, 1e-3]] {
            let copies = [(Baseline::Copy, ours), (Baseline::Memcpy, memcpy)];
            let line = line_of("softmax:f32:256x1024", 2e-3, &copies);
            assert!(line.contains("share of the faster 50%"), "{line}");
        }
    }

    #[test]
    fn a_fused_product_is_compared_both_ways() {
        let line =
            line_of("gelu:f16:8x8x8", 2.0, &[(Baseline::Bare, 1.6), (Baseline::TwoLaunches, 3.0)]);
        assert!(line.contains("cost over bare +25.0%, speed-up over two 1.50×"), "{line}");
    }
}
