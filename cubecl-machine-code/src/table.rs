//! The table of figures, as text, and how one run differs from it.

use crate::listing::Multiplier;
use anyhow::{Context, Result, ensure};
use std::fmt;
use std::str::FromStr;

const FORMAT: &str = "cubecl-machine-code 2";

/// A figure that is worse than the table's by more than this share fails.
const TOLERANCE: f64 = 0.02;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub chip: String,
    pub case: String,
    pub plan: String,
    pub figures: Figures,
    /// The longest that the compiler took over one kernel. The table does not keep it.
    pub seconds: f64,
}

/// Each is absent where it cannot be read, or means nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub registers: Option<u32>,
    pub spills: Option<u32>,
    /// Bytes of shared memory.
    pub shared: Option<u32>,
    /// In the hot loop: all instructions, the thousandths that multiply, and those on each memory.
    pub instructions: Option<u32>,
    pub math: Option<u32>,
    pub on_shared: Option<u32>,
    pub loads: Option<u32>,
    /// Kilobytes, on the whole chip.
    pub in_flight: Option<u32>,
    /// Thousandths of the chip's peak.
    pub ceiling: Option<u32>,
    /// The hot loop's [`Multiplier`].
    pub multiplier: Option<u32>,
    /// Hundredths of a cycle of shared memory, for each m16n8k16.
    pub shared_cycles: Option<u32>,
    /// Stall cycles between a persistent kernel's tiles that are not hidden.
    pub gap: Option<u32>,
    /// Thousandths of the chip that do useful work.
    pub busy: Option<u32>,
}

struct Column {
    name: &'static str,
    field: fn(&mut Figures) -> &mut Option<u32>,
    more_is_better: bool,
    notation: Notation,
}

#[derive(Clone, Copy)]
enum Notation {
    /// With so many digits after the point.
    Number(usize),
    Name(&'static [&'static str]),
}

const fn column(
    name: &'static str,
    more_is_better: bool,
    field: fn(&mut Figures) -> &mut Option<u32>,
) -> Column {
    Column { name, field, more_is_better, notation: Notation::Number(0) }
}

const COLUMNS: [Column; 13] = [
    column("registers", false, |of| &mut of.registers),
    column("spills", false, |of| &mut of.spills),
    column("shared-B", false, |of| &mut of.shared),
    column("loop", false, |of| &mut of.instructions),
    column("math%", true, |of| &mut of.math).written(Notation::Number(1)),
    column("on-shared", false, |of| &mut of.on_shared),
    column("loads", false, |of| &mut of.loads),
    column("flight-kB", true, |of| &mut of.in_flight),
    column("ceiling%", true, |of| &mut of.ceiling).written(Notation::Number(1)),
    column("multiplier", true, |of| &mut of.multiplier).written(Notation::Name(Multiplier::NAMES)),
    column("shared/mma", false, |of| &mut of.shared_cycles).written(Notation::Number(2)),
    column("gap", false, |of| &mut of.gap),
    column("busy%", true, |of| &mut of.busy).written(Notation::Number(1)),
];

impl Column {
    const fn written(self, notation: Notation) -> Self {
        Self { notation, ..self }
    }

    fn of(&self, mut figures: Figures) -> Option<u32> {
        *(self.field)(&mut figures)
    }

    fn text(&self, figures: Figures) -> String {
        match (self.of(figures), self.notation) {
            (None, _) => "-".into(),
            (Some(value), Notation::Name(names)) => names[value as usize].into(),
            (Some(value), Notation::Number(digits)) => {
                format!("{:.digits$}", f64::from(value) / 10_f64.powi(digits as i32))
            }
        }
    }

    fn parse(&self, text: &str) -> Option<u32> {
        match self.notation {
            Notation::Name(names) => (0..).zip(names).find(|one| *one.1 == text).map(|one| one.0),
            Notation::Number(_) => text.replace('.', "").parse().ok(),
        }
    }

    fn width(&self) -> usize {
        let longest = match self.notation {
            Notation::Name(names) => names.iter().map(|name| name.len()).fold(0, usize::max),
            Notation::Number(_) => 5,
        };
        longest.max(self.name.len())
    }
}

fn line([chip, case, plan]: [&str; 3], cell: impl Fn(&Column) -> String) -> String {
    let cells = COLUMNS.map(|column| format!(" {:>1$}", cell(&column), column.width()));
    format!("{chip:<10} {case:<33} {plan:<42}{}", cells.concat())
}

pub fn heading() -> String {
    line(["chip", "case", "plan"], |column| column.name.into())
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&line([&self.chip, &self.case, &self.plan], |column| column.text(self.figures)))
    }
}

/// It may end with the seconds.
impl FromStr for Row {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut words = text.split_whitespace();
            let [chip, case, plan] = [words.next()?, words.next()?, words.next()?].map(Into::into);
            let mut figures = Figures::default();
            for column in &COLUMNS {
                *(column.field)(&mut figures) = match words.next()? {
                    "-" => None,
                    text => Some(column.parse(text)?),
                };
            }
            let seconds = words.next().map_or(Some(0.0), |seconds| seconds.parse().ok())?;
            Some(Self { chip, case, plan, figures, seconds })
        };
        parse().with_context(|| format!("`{text}` is not a row of the table"))
    }
}

pub fn read(text: &str) -> Result<Vec<Row>> {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    ensure!(lines.next() == Some(FORMAT), "it does not start with `{FORMAT}`");
    lines.filter(|line| !line.starts_with("chip ")).map(str::parse).collect()
}

pub fn write(rows: &[Row]) -> String {
    let section = |rows: &[Row]| {
        let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
        format!("\n{}\n{lines}", heading())
    };
    format!("{FORMAT}\n{}", String::from_iter(rows.chunk_by(|a, b| a.chip == b.chip).map(section)))
}

impl Row {
    pub fn is_about(&self, other: &Self) -> bool {
        (&self.chip, &self.case) == (&other.chip, &other.case)
    }

    /// Each figure that is worse than in `kept`, in words.
    pub fn regressions(&self, kept: &Self) -> Vec<String> {
        let is_worse = |column: &&Column| match [kept, self]
            .map(|row| column.of(row.figures).map(f64::from))
        {
            [Some(old), Some(new)] if column.more_is_better => new < old * (1.0 - TOLERANCE),
            [Some(old), Some(new)] => new > old * (1.0 + TOLERANCE),
            [old, _] => old.is_some(),
        };
        let describe = |column: &Column| {
            let [old, new] = [kept, self].map(|row| column.text(row.figures));
            format!("{} was {old} and is {new}", column.name)
        };
        COLUMNS.iter().filter(is_worse).map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(figures: &str) -> Row {
        format!("sm_90 f32:1x1x1 unit {figures}").parse().unwrap()
    }

    #[test]
    fn a_table_reads_back_as_it_was_written() {
        let rows = [row("128 0 4096 600 90.5 40 4 - 88.0 mma.sync 1.05 - 97.0")];
        assert_eq!(rows[0].figures.shared_cycles, Some(105));
        assert_eq!(rows[0].figures.math, Some(905));
        assert_eq!(read(&write(&rows)).unwrap(), rows);
        assert!(read("cubecl-machine-code 1").is_err());
    }

    #[test]
    fn only_a_figure_that_is_worse_by_over_two_per_cent_counts() {
        let kept = row("100 0 4096 600 90.0 40 4 - 88.0 wgmma 0.63 500 97.0");
        assert_eq!(
            row("102 0 2048 500 88.3 40 4 9 99.0 wgmma 0.50 510 99.0").regressions(&kept),
            [""; 0]
        );
        let expected = [
            "registers was 100 and is 103",
            "spills was 0 and is 1",
            "math% was 90.0 and is 88.1",
            "ceiling% was 88.0 and is -",
            "multiplier was wgmma and is mma.sync",
            "gap was 500 and is 511",
        ];
        assert_eq!(
            row("103 1 4096 600 88.1 40 4 - - mma.sync 0.63 511 97.0").regressions(&kept),
            expected
        );
    }
}
