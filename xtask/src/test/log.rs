//! Runs a row's programs, keeps their output, and judges it.

use crate::process;
use anyhow::{Result, ensure};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// The most lines that a failed row prints from each end of its output.
const SHOWN_LINES: usize = 150;

pub struct Log {
    path: PathBuf,
    file: File,
    limit: Duration,
    tally: Tally,
}

impl Log {
    /// `limit` is the time that each program gets.
    pub fn new(path: PathBuf, limit: Duration) -> Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(Self { file: File::create(&path)?, path, limit, tally: Tally::default() })
    }

    pub fn passed(&self) -> u32 {
        self.tally.passed
    }

    pub fn skipped(&self) -> u32 {
        self.tally.skipped
    }

    /// Runs a program that must succeed, with no complaint from Vulkan's validation layer.
    pub fn run(&mut self, command: Command) -> Result<()> {
        self.run_reading(command, |_| {})
    }

    /// Like [`run`](Self::run), and hands over each line of the output.
    pub fn run_reading(&mut self, command: Command, mut read: impl FnMut(&str)) -> Result<()> {
        writeln!(self.file, "$ {command:?}")?;
        let (mut written, earlier) = (Ok(()), self.tally.complaints);
        let row = self.path.file_stem().unwrap_or_default().display();
        let outcome = process::watch(command, self.limit, |line| {
            if written.is_ok() {
                written = writeln!(self.file, "{line}");
            }
            read(line);
            self.tally.read(line).inspect(|result| println!("{row}: {result}"));
        });
        outcome.and(written.map_err(Into::into))?;
        let complaints = self.tally.complaints - earlier;
        ensure!(complaints == 0, "the validation layer complained {complaints} times");
        Ok(())
    }

    /// Like [`run`](Self::run), for a program that must also pass or skip at least one test.
    pub fn test(&mut self, command: Command) -> Result<()> {
        let earlier = self.passed() + self.skipped();
        self.run(command).and_then(|()| self.expect_tests_since(earlier))
    }

    /// Fails unless more than `earlier` tests have passed or been skipped.
    pub fn expect_tests_since(&self, earlier: u32) -> Result<()> {
        ensure!(self.passed() + self.skipped() > earlier, "no test ran");
        Ok(())
    }

    /// Prints the output, less the tests that passed and the results already printed.
    pub fn show(&self) {
        let text = fs::read_to_string(&self.path).unwrap_or_default();
        let routine = |line: &str| line.ends_with("... ok") || line.starts_with(Tally::RESULT);
        let lines: Vec<_> = text.lines().filter(|l| is_complaint(l) || !routine(l)).collect();
        let (head, rest) = lines.split_at(lines.len().min(SHOWN_LINES));
        let (omitted, tail) = rest.split_at(rest.len().saturating_sub(SHOWN_LINES));
        let gap = (!omitted.is_empty()).then_some(&"[...]");
        let shown = Vec::from_iter(head.iter().chain(gap).chain(tail).copied()).join("\n");
        // One call, so that another row's output cannot come in between.
        println!("{shown}\nThe whole output is in {}", self.path.display());
    }
}

#[derive(Default)]
struct Tally {
    passed: u32,
    skipped: u32,
    /// The tests that have said so since the last result, which counts them as passed.
    skipping: BTreeSet<String>,
    complaints: u32,
}

impl Tally {
    const RESULT: &str = "test result: ";

    /// Counts what a line reports. If that is libtest's result, it is returned with the skipped
    /// tests set apart.
    fn read(&mut self, line: &str) -> Option<String> {
        self.complaints += u32::from(is_complaint(line));
        let skipping =
            line.split_once("SKIPPED ").and_then(|(_, rest)| rest.split_once(": needs "));
        self.skipping.extend(skipping.map(|(test, _)| test.into()));
        let (before, rest) = line[line.find(Self::RESULT)?..].split_once(" passed;")?;
        let (verdict, count) = before.rsplit_once(' ')?;
        let skipped = std::mem::take(&mut self.skipping).len() as u32;
        let passed = count.parse::<u32>().ok()?.saturating_sub(skipped);
        (self.passed, self.skipped) = (self.passed + passed, self.skipped + skipped);
        Some(format!("{verdict} {passed} passed; {skipped} skipped;{rest}"))
    }
}

/// The layer writes to the standard output whenever it likes, so also in the middle of a line.
fn is_complaint(line: &str) -> bool {
    line.contains("Validation Error") || line.contains("Validation Warning")
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn results_and_complaints_are_found_anywhere_in_a_line() {
        let mut tally = Tally::default();
        let result = "test result: FAILED. 12 passed; 1 failed; 0 ignored";
        let shown = result.replace("passed;", "passed; 0 skipped;");
        assert_eq!(tally.read(&format!("noise{result}")), Some(shown));
        assert_eq!(tally.read("test copies ... Validation Error: [ SYNC-HAZARD ]"), None);
        assert_eq!(tally.read("Validation Warning: [ Undefined-Value ]"), None);
        assert_eq!((tally.passed, tally.complaints), (12, 2));
    }

    #[test]
    fn a_skipped_test_counts_once_and_not_as_passed() {
        let mut tally = Tally::default();
        tally.read("SKIPPED planes::sums: needs planes");
        tally.read("test planes::sums ... SKIPPED planes::sums: needs planes");
        tally.read("SKIPPED cmma::tiles: needs matrices");
        let shown = tally.read("test result: ok. 5 passed; 0 failed");
        assert_eq!(shown.unwrap(), "test result: ok. 3 passed; 2 skipped; 0 failed");
        tally.read("test result: ok. 1 passed; 0 failed");
        assert_eq!((tally.passed, tally.skipped), (4, 2));
    }

    #[test]
    fn a_program_that_exits_well_can_still_fail_its_row() {
        let path = std::env::temp_dir().join(format!("xtask-{}.log", std::process::id()));
        let mut log = Log::new(path.clone(), Duration::from_secs(60)).unwrap();
        let mut refusal = |output: &str| {
            let mut echo = Command::new("echo");
            echo.arg(output);
            log.test(echo).unwrap_err().to_string()
        };
        assert_eq!(refusal("running 0 tests"), "no test ran");
        assert_eq!(refusal("Validation Error"), "the validation layer complained 1 times");
        fs::remove_file(path).unwrap();
    }
}
