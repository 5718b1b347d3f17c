//! Makes a sweep's winners the library's defaults on its device.

use crate::devices::backend;
use crate::record::{DeviceRecord, Measurement, Record};
use crate::workload::Workload;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;

const FORMAT: &str = "cubecl-winners 1";

/// A winner beats the default by more than this share, and by more than either's spread.
const MARGIN: f64 = 0.02;

#[derive(clap::Args)]
pub struct Options {
    /// Records of runs with --sweep or --tiling
    #[arg(required = true)]
    records: Vec<PathBuf>,
    /// The library's table
    #[arg(long, value_name = "FILE")]
    table: PathBuf,
}

pub fn run(Options { records, table }: &Options) -> Result<()> {
    let text =
        fs::read_to_string(table).with_context(|| format!("cannot read {}", table.display()))?;
    let mut lines: Vec<String> = text.lines().map(Into::into).collect();
    let is_table = text.lines().next() == Some(FORMAT);
    ensure!(is_table, "{} does not start with `{FORMAT}`", table.display());
    let mut adopted = 0;
    for path in records {
        let record = Record::load(path)?;
        let is_swept = |one: &Measurement| one.forced.is_some() && one.ours.timing().is_some();
        let timed = record.devices.iter().any(|entry| entry.measurements.iter().any(is_swept));
        ensure!(timed, "{} has no times of forced tilings: run with --sweep", path.display());
        adopted += record.devices.iter().map(|entry| adopt(entry, &mut lines)).sum::<usize>();
    }
    fs::write(table, lines.join("\n") + "\n")?;
    println!("{adopted} defaults were beaten, and {} has the winners", table.display());
    Ok(())
}

/// Puts a line last for each case whose default was beaten, in place of any that it had.
fn adopt(entry: &DeviceRecord, lines: &mut Vec<String>) -> usize {
    let mut adopted = 0;
    // The library's table is of plain products.
    let is_default =
        |one: &&Measurement| one.forced.is_none() && matches!(one.workload, Workload::Matmul(_));
    for default in entry.measurements.iter().filter(is_default) {
        let rivals = entry.measurements.iter().filter(|one| one.workload == default.workload);
        let gains = rivals.filter_map(|one| Some((one.forced.as_ref()?, gain(one, default)?)));
        let Some((tiling, gain)) = gains.max_by(|a, b| a.1.total_cmp(&b.1)) else { continue };
        let start = format!("{} {} ", backend(&entry.device.id), default.workload);
        let name = &entry.device.name;
        let device = |line: &str| Some(line.strip_prefix(&start)?.split_once(' ')?.1.to_owned());
        lines.retain(|line| device(line).as_ref() != Some(name));
        lines.push(format!("{start}{tiling} {name}"));
        println!("{start}{tiling} is {gain:.2}× the default on {name}");
        adopted += 1;
    }
    adopted
}

/// How many times faster than `default` it is, if that is beyond doubt. A rival that took turns
/// with each tells how the clocks drifted between them.
fn gain(forced: &Measurement, default: &Measurement) -> Option<f64> {
    let (ours, theirs) = (forced.ours.timing()?, default.ours.timing()?);
    let plain = theirs.seconds / ours.seconds;
    let gain =
        forced.speedup().zip(default.speedup()).map_or(plain, |(new, old)| plain.min(new / old));
    (gain > 1.0 + MARGIN.max(ours.spread).max(theirs.spread)).then_some(gain)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::Device;
    use crate::record::{Outcome, Timing};

    #[test]
    fn only_a_clear_and_right_winner_replaces_a_default() {
        let timed = |seconds| {
            Outcome::Timed(Timing { seconds, spread: 0.05, samples: 7, first_call_seconds: 1.0 })
        };
        let measurement = |(case, forced, ours): (&str, &str, _)| Measurement {
            forced: Some(forced.into()).filter(|_| !forced.is_empty()),
            ..Measurement::of(case.parse().unwrap(), ours)
        };
        let measurements = [
            ("f16:8x8x8", "", timed(1.0)),
            ("f16:8x8x8", "good", timed(0.9)),
            ("f16:8x8x8", "best", timed(0.8)),
            ("f16:8x8x8", "wrong", Outcome::Failed("wrong result".into())),
            ("f32:8x8x8", "", timed(1.0)),
            ("f32:8x8x8", "noise", timed(0.97)),
        ];
        let (device, measurements) =
            (Device::example("cuda:0"), measurements.map(measurement).into());
        let entry = DeviceRecord { measurements, ..DeviceRecord::of(device) };
        let kept = ["cuda f16:8x8x8 other Card 99", "cuda f32:8x8x8 old Card 9"];
        let mut lines = ["cuda f16:8x8x8 old Card 9", kept[0], kept[1]].map(String::from).into();
        assert_eq!(adopt(&entry, &mut lines), 1);
        assert_eq!(lines, [kept[0], kept[1], "cuda f16:8x8x8 best Card 9"]);
    }
}
