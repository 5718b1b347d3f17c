//! Measurements that are compared with OpenBLAS, faer, rayon or PyTorch, as text.

use super::table::{score, tiling};
use crate::record::{DeviceRecord, Library, Measurement, Outcome};
use crate::workload::{self, Workload};

/// A table for the products, one for the loops, and one for PyTorch's layers.
pub fn markdown(entry: &DeviceRecord) -> String {
    let products = table(entry, &[Library::OpenBlas, Library::Faer], true);
    products + &table(entry, &[Library::Rayon], false) + &table(entry, &[Library::PyTorch], false)
}

fn table(entry: &DeviceRecord, libraries: &[Library], has_plans: bool) -> String {
    let libraries = || libraries.iter().filter(|one| entry.libraries.contains_key(one));
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut header = vec!["Case", "Ours"];
    header.extend(libraries().flat_map(|library| [library.name(), "Speed-up"]));
    header.extend(["Spread"].into_iter().chain(has_plans.then_some("Plan")));
    let mut rows = String::new();
    for measurement in &entry.measurements {
        let Measurement { workload, ours, libraries: theirs, .. } = measurement;
        if !libraries().any(|library| theirs.contains_key(library)) {
            continue;
        }
        let mut cells = vec![format!("`{workload}`"), score(*workload, Some(ours))];
        for library in libraries() {
            cells.extend([score(*workload, theirs.get(library)), speedup(measurement, *library)]);
        }
        cells.push(spread(measurement));
        cells.extend(has_plans.then(|| format!("`{}`", tiling(measurement))));
        rows += &row(cells);
    }
    if rows.is_empty() {
        return rows;
    }
    format!("\n| {} |\n{}|\n{rows}", header.join(" | "), "| --- ".repeat(header.len()))
}

/// The same cells for the terminal.
pub fn line(measurement: &Measurement) -> Option<String> {
    let Measurement { workload, ours, libraries, .. } = measurement;
    let mut text = format!("ours {}", score(*workload, Some(ours)));
    for (library, outcome) in libraries {
        let (score, speedup) = (score(*workload, Some(outcome)), speedup(measurement, *library));
        text += format!(", {} {score} {speedup}", library.name()).trim_end();
    }
    if ours.timing().is_some() {
        text += &format!(", spread {}", spread(measurement));
    }
    (!libraries.is_empty()).then(|| format!("{text}  {}", tiling(measurement)))
}

/// A line for each library, with its version and how ours did overall.
pub fn caption(entry: &DeviceRecord) -> String {
    let mut text = String::new();
    for (&library, name) in &entry.libraries {
        let chosen = entry.measurements.iter().filter(|one| one.forced.is_none());
        let products = chosen.filter(|one| workload::is_in_mean(one.workload));
        let speedups: Vec<_> = products.filter_map(|one| one.speedup_over(library)).collect();
        text += &format!("\nAgainst {name}");
        if let Some(least) = speedups.iter().copied().reduce(f64::min) {
            let (count, mean) = (speedups.len(), super::geometric_mean(&speedups));
            let all = workload::IN_MEAN.len();
            text += &format!(
                ", over {count} of the {all} row-major products: {mean:.2}× (geometric mean), {least:.2}× at worst"
            );
        }
        text += ".";
    }
    text
}

/// Each speed-up, with its label for a chart.
pub fn bars(measurement: &Measurement) -> impl Iterator<Item = (String, f64)> {
    let plan = match (measurement.workload, &measurement.forced) {
        (Workload::Matmul(_), Some(forced)) => format!("{forced} "),
        _ => String::new(),
    };
    measurement.libraries.keys().filter_map(move |&library| {
        let label = format!("{plan}{}, over {}", measurement.workload, library.name());
        Some((label, measurement.speedup_over(library)?))
    })
}

fn speedup(measurement: &Measurement, library: Library) -> String {
    measurement.speedup_over(library).map(|speedup| format!("{speedup:.2}×")).unwrap_or_default()
}

fn spread(measurement: &Measurement) -> String {
    let outcomes = measurement.libraries.values().chain([&measurement.ours]);
    let spread = outcomes.filter_map(Outcome::timing).map(|timing| timing.spread).reduce(f64::max);
    spread.map(|spread| format!("{:.0}%", 100.0 * spread)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::Device;
    use crate::record::Timing;

    #[test]
    fn each_library_has_its_columns_and_the_mean_is_of_the_row_major_products() {
        let timed = |seconds| {
            Outcome::Timed(Timing { seconds, spread: 0.02, samples: 7, first_call_seconds: 0.5 })
        };
        let measurement = |(case, library, seconds): (&str, Library, f64)| Measurement {
            plan: Some("tiling, details".into()),
            libraries: [(library, timed(seconds))].into(),
            ..Measurement::of(case.parse().unwrap(), timed(1e-3))
        };
        let measurements = [
            ("f32:512x512x512", Library::Faer, 8e-3),
            ("f32:1x4096x4096", Library::Faer, 5e-4),
            ("f32:1x4096x4096:col", Library::Faer, 1e-4),
            ("mandelbrot:8x8", Library::Rayon, 3e-3),
        ];
        let entry = DeviceRecord {
            libraries: [(Library::Faer, "faer 1".into()), (Library::Rayon, "rayon 2".into())]
                .into(),
            measurements: measurements.map(measurement).into(),
            ..DeviceRecord::of(Device::example("native:0"))
        };
        assert_eq!(
            caption(&entry),
            "\nAgainst faer 1, over 2 of the 5 row-major products: 2.00× (geometric mean), \
             0.50× at worst.\nAgainst rayon 2."
        );
        let text = markdown(&entry);
        for row in [
            "| Case | Ours | faer | Speed-up | Spread | Plan |",
            "| `f32:512x512x512` | 268 GFLOP/s | 33.6 GFLOP/s | 8.00× | 2% | `tiling` |",
            "| Case | Ours | rayon | Speed-up | Spread |",
            "| `mandelbrot:8x8` | 1.00 ms | 3.00 ms | 3.00× | 2% |",
        ] {
            assert!(text.lines().any(|line| line == row), "{text}");
        }
    }
}
