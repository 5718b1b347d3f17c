//! Runs a row's programs, keeps their output, and judges it.

use crate::process;
use anyhow::{Result, ensure};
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

    /// Runs a program that must succeed, with no complaint from Vulkan's validation layer.
    pub fn run(&mut self, command: Command) -> Result<()> {
        self.run_reading(command, |_| {})
    }

    /// Like [`run`](Self::run), and hands over each line of the output.
    pub fn run_reading(&mut self, command: Command, mut read: impl FnMut(&str)) -> Result<()> {
        writeln!(self.file, "$ {command:?}")?;
        let (mut written, earlier) = (Ok(()), self.tally.complaints);
        let outcome = process::watch(command, self.limit, |line| {
            if written.is_ok() {
                written = writeln!(self.file, "{line}");
            }
            read(line);
            self.tally.read(line).inspect(|result| println!("{result}"));
        });
        outcome.and(written.map_err(Into::into))?;
        let complaints = self.tally.complaints - earlier;
        ensure!(complaints == 0, "the validation layer complained {complaints} times");
        Ok(())
    }

    /// Like [`run`](Self::run), for a program that must also pass at least one test.
    pub fn test(&mut self, command: Command) -> Result<()> {
        let earlier = self.tally.passed;
        self.run(command)?;
        ensure!(self.tally.passed > earlier, "no test ran");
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
        head.iter().chain(gap).chain(tail).for_each(|line| println!("{line}"));
        println!("The whole output is in {}", self.path.display());
    }
}

#[derive(Default)]
struct Tally {
    passed: u32,
    complaints: u32,
}

impl Tally {
    const RESULT: &str = "test result: ";

    /// Counts what a line reports. If that is libtest's result, it is returned.
    fn read<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        self.complaints += u32::from(is_complaint(line));
        let result = &line[line.find(Self::RESULT)?..];
        let (before, _) = result.split_once(" passed;")?;
        self.passed += before.rsplit(' ').next()?.parse::<u32>().ok()?;
        Some(result)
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
        assert_eq!(tally.read(&format!("noise{result}")), Some(result));
        assert_eq!(tally.read("test copies ... Validation Error: [ SYNC-HAZARD ]"), None);
        assert_eq!(tally.read("Validation Warning: [ Undefined-Value ]"), None);
        assert_eq!((tally.passed, tally.complaints), (12, 2));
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
