//! Turns records into the results section of a page, and into a summary for the terminal.

mod baselines;
mod chart;
mod libraries;
mod table;

pub use table::line;

use crate::devices::is_native;
use crate::record::{DeviceRecord, Kind, Measurement, Record};
use crate::workload::Workload;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};

/// The page's text between these lines is replaced.
const MARKS: [&str; 2] =
    ["<!-- results: written by `cargo xtask report` -->\n", "<!-- end of results -->"];

#[derive(clap::Args)]
pub struct Options {
    /// New records. Each replaces the kept one of the same kind and device
    records: Vec<PathBuf>,
    /// The folder that keeps the records, all of which are shown
    #[arg(long, value_name = "DIR")]
    kept: PathBuf,
    /// The Markdown page. Charts go in a folder of its name
    #[arg(long, value_name = "FILE")]
    page: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let Options { records, kept, page } = options;
    let text =
        fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    let parts = text.split_once(MARKS[0]).and_then(|(a, b)| Some((a, b.split_once(MARKS[1])?.1)));
    let (before, after) = parts.with_context(|| format!("{} lacks {MARKS:?}", page.display()))?;
    fs::create_dir_all(kept)?;
    for path in records {
        keep(Record::load(path)?, kept).with_context(|| path.display().to_string())?;
    }
    let mut paths =
        fs::read_dir(kept)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    let mut records = paths.iter().map(|path| Record::load(path)).collect::<Result<Vec<_>>>()?;
    records.sort_by_key(|record| (!has_gpu(record), slug(record)));
    let mut results = String::from("\n");
    if !records.iter().any(has_gpu) {
        results += "None of these figures is from a GPU.\n\n";
    }
    for record in &records {
        results += &section(record, &page.with_extension(""))?;
    }
    fs::write(page, [before, MARKS[0], &results, MARKS[1], after].concat())?;
    println!("wrote {}", page.display());
    Ok(())
}

fn keep(mut record: Record, folder: &Path) -> Result<()> {
    record.devices.retain(|entry| !entry.device.is_simulated && !entry.measurements.is_empty());
    ensure!(!record.devices.is_empty(), "it has no times; a simulated device's are not recorded");
    // They tell of one machine's installation.
    record.notes.clear();
    record.save(&folder.join(slug(&record) + ".json"))
}

fn has_gpu(record: &Record) -> bool {
    record.devices.iter().any(|entry| entry.device.is_gpu)
}

/// The first device's name, less the details in brackets.
fn device_name(record: &Record) -> &str {
    let name = record.devices.first().and_then(|entry| entry.device.name.split(" (").next());
    name.unwrap_or_default()
}

fn slug(record: &Record) -> String {
    let kind = ["", " peer", " sweep"][record.kind as usize];
    let name = (device_name(record).to_owned() + kind).to_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-")
}

fn section(record: &Record, charts: &Path) -> Result<String> {
    let name = device_name(record);
    let kind = ["", ", against the published CubeCL", ", plan by plan"][record.kind as usize];
    let mut text = format!("### {name}{kind}\n\nThe host: {}.\n\n", record.host);
    if let Some(svg) = chart::speedups(record) {
        let file = slug(record) + ".svg";
        fs::create_dir_all(charts).and_then(|()| fs::write(charts.join(&file), svg))?;
        let folder = charts.file_name().unwrap_or_default().to_string_lossy();
        text += &format!("![Speed-ups on {name}]({folder}/{file})\n\n");
    }
    for entry in &record.devices {
        text += &format!("{}\n\n{}\n", caption(entry), table::markdown(entry, record.kind));
    }
    Ok(text)
}

/// What a device is, and how it did overall.
fn caption(entry: &DeviceRecord) -> String {
    let device = &entry.device;
    let nature = match (device.is_gpu, device.is_simulated) {
        (true, _) => "",
        (_, false) if is_native(&device.id) => "",
        (_, false) => ": software on the host's processor, not a GPU",
        (_, true) => ": simulated, so it is checked and not timed",
    };
    let mut text = format!("`{}` is {}, with {}{nature}.", device.id, device.name, device.driver);
    if let Some(threads) = device.threads {
        text += &format!("\nThreads on each side: {threads}.");
    }
    if let Some(suite) = &entry.suite {
        let (passed, failed, not_run) = (suite.passed, suite.failed.len(), suite.not_run);
        text += &format!("\nThe suite: {passed} passed, {failed} failed, {not_run} not run.");
    }
    let chosen = entry.measurements.iter().filter(|measurement| measurement.forced.is_none());
    let products: Vec<_> = chosen.filter(|m| matches!(m.workload, Workload::Matmul(_))).collect();
    let speedups: Vec<_> = products.iter().filter_map(|product| product.speedup()).collect();
    if let (Some(rival), Some(least)) = (&entry.rival, speedups.iter().copied().reduce(f64::min)) {
        let mean = geometric_mean(&speedups);
        text += &format!(
            "\nAgainst {rival}, over {} of {} products: {mean:.2}× (geometric mean), {least:.2}× at worst.",
            speedups.len(),
            products.len()
        );
    }
    text + &libraries::caption(entry)
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|x| x.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

/// Fits the end of a log, where a long run keeps its first rows, those that have baselines or a library, and failures.
pub fn summary(record: &Record) -> String {
    const ROWS: usize = 12;
    let mut text = String::new();
    for entry in &record.devices {
        text += &(caption(entry) + "\n");
        let failed_tests = entry.suite.iter().flat_map(|suite| suite.failed.keys());
        text.extend(failed_tests.take(ROWS).map(|test| format!("  {test} FAILED\n")));
        let is_whole = record.kind == Kind::Sweep || is_native(&entry.device.id);
        let shown = if is_whole { usize::MAX } else { ROWS };
        let later = || entry.measurements.iter().skip(shown);
        let is_compared =
            |one: &Measurement| !one.baselines.is_empty() || !one.libraries.is_empty();
        let compared = later().filter(|one| one.is_clean() && is_compared(one));
        let failed = later().filter(|one| !one.is_clean());
        let rows = entry.measurements.iter().take(shown).chain(compared).chain(failed.take(ROWS));
        text.extend(rows.map(|measurement| format!("  {}\n", line(measurement))));
    }
    text.extend(record.notes.iter().map(|note| format!("{note}\n")));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::Device;
    use crate::record::{FORMAT, Outcome, Timing};

    #[test]
    fn a_record_becomes_a_table_and_a_chart_between_the_marks() {
        let timed = |seconds| {
            Outcome::Timed(Timing { seconds, spread: 0.02, samples: 7, first_call_seconds: 0.5 })
        };
        let measurement = |workload: &str, ours| Measurement {
            plan: Some("tiling, details".into()),
            rival: Some(timed(8e-6)),
            ..Measurement::of(workload.parse().unwrap(), ours)
        };
        let measurements = vec![
            measurement("bf16:1000x1000x1000", timed(4e-6)),
            measurement("f16:1000x1000x1000", Outcome::Failed("wrong result".into())),
            measurement("sum:f32:1000x1000", timed(2e-6)),
        ];
        let (device, rival) = (Device::example("cuda:0"), Some("cuBLAS 13.1.0".into()));
        let devices = vec![DeviceRecord { rival, measurements, ..DeviceRecord::of(device) }];
        let record = Record {
            format: FORMAT,
            kind: Kind::Standard,
            host: "x".into(),
            notes: vec![],
            devices,
        };

        let folder = std::env::temp_dir().join(format!("cubecl-report-{}", std::process::id()));
        let [new, kept, page] = ["new.json", "kept", "page.md"].map(|name| folder.join(name));
        fs::create_dir_all(&folder).unwrap();
        record.save(&new).unwrap();
        fs::write(&page, ["Before\n", MARKS[0], "Stale\n", MARKS[1], "\nAfter\n"].concat())
            .unwrap();
        run(&Options { records: vec![new], kept, page: page.clone() }).unwrap();

        let text = fs::read_to_string(page).unwrap();
        assert!(
            text.starts_with("Before\n") && text.ends_with("\nAfter\n") && !text.contains("Stale")
        );
        assert!(
            text.contains("| `bf16:1000x1000x1000` | 500 TFLOP/s | 250 TFLOP/s | 2.00× |"),
            "{text}"
        );
        assert!(text.contains("| `f16:1000x1000x1000` | failed | 250 TFLOP/s |  |"), "{text}");
        assert!(text.contains("|\n| `sum:f32:1000x1000` | 2.00 µs | 2.00 TB/s |"), "{text}");
        assert!(text.contains("over 1 of 2 products: 2.00×"), "{text}");
        assert!(fs::read_to_string(folder.join("page/card-9.svg")).unwrap().contains("2.00×"));
        fs::remove_dir_all(folder).unwrap();
    }
}
