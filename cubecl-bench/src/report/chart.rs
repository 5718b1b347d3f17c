//! A bar chart of a record's speed-ups, as SVG.

use super::table::tiling;
use super::{baselines, libraries};
use crate::devices::backend;
use crate::record::{Kind, Record};
use crate::workload::Workload;

const WIDTH: f64 = 760.0;
/// Where the bars start, right of their labels.
const LEFT: f64 = 330.0;
const LONGEST_BAR: f64 = 370.0;
const ROW: f64 = 20.0;
const TOP: f64 = 36.0;

/// One bar for each product that both sides got right, and for each comparison with a library on
/// the host's processor. There is no chart without one.
pub fn speedups(record: &Record) -> Option<String> {
    let mut bars = Vec::new();
    for entry in &record.devices {
        for measurement in &entry.measurements {
            if let (Workload::Matmul(_), Some(speedup)) =
                (measurement.workload, measurement.speedup())
            {
                let lead = match record.kind {
                    Kind::Sweep => tiling(measurement),
                    _ => backend(&entry.device.id),
                };
                bars.push((format!("{lead} {}", measurement.workload), speedup));
            }
            bars.extend(libraries::bars(measurement));
            let share =
                baselines::share_of_copy(measurement).filter(|_| !entry.libraries.is_empty());
            bars.extend(
                share.map(|share| (format!("{}, over a copy", measurement.workload), share)),
            );
        }
    }
    let scale = LONGEST_BAR / bars.iter().map(|bar| bar.1).reduce(f64::max)?.max(1.0);
    let rival = record.devices.iter().find_map(|entry| entry.rival.as_deref());
    let rival = escape(rival.unwrap_or("each rival, on as many threads"));
    let (height, level) = (TOP + ROW * bars.len() as f64 + 8.0, LEFT + scale);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="20" font-size="14">Speed-up over {rival} (the line is 1×)</text>
"##
    );
    for (row, (label, speedup)) in bars.iter().enumerate() {
        let (label, top, length) = (escape(label), TOP + ROW * row as f64, speedup * scale);
        let (baseline, label_end, value_start) =
            (top + 11.0, LEFT - 8.0, (LEFT + length).max(level) + 6.0);
        let colour = if *speedup >= 1.0 { "#2f6fb5" } else { "#d9822b" };
        svg += &format!(
            r#"<text x="{label_end}" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{LEFT}" y="{top}" width="{length:.1}" height="14" fill="{colour}"/>
<text x="{value_start:.1}" y="{baseline}">{speedup:.2}×</text>
"#
        );
    }
    let line = format!(r#"<path d="M{level:.1} {}V{}" stroke="black"/>"#, TOP - 6.0, height - 8.0);
    Some(svg + &line + "\n</svg>\n")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
