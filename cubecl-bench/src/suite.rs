//! Runs the test suite in many processes, so that a crash or a hang costs only one test.

use crate::child::Child;
use crate::devices::cores;
use crate::record::SuiteResult;
use anyhow::{Context, Result, ensure};
use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Each process holds a context on the device, which takes hundreds of megabytes.
const MAX_PROCESSES: usize = 12;

/// A GPU takes longer to open than most tests take to run, so tests share a process in batches of this size.
const BATCH: usize = 12;

/// The tests that are not ignored.
pub fn list(suite: &Path, limit: Duration) -> Result<Vec<String>> {
    let names = |extra: &[&str]| -> Result<Vec<String>> {
        let mut command = Command::new(suite);
        command.arg("--list").args(extra);
        let lines = Child::spawn(command)?.finish(limit).context("cannot list the suite")?;
        Ok(lines.iter().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect())
    };
    let (mut tests, ignored) = (names(&[])?, names(&["--ignored"])?);
    tests.retain(|test| !ignored.contains(test));
    ensure!(!tests.is_empty(), "{} has no tests", suite.display());
    Ok(tests)
}

/// Gives each process `limit`, and starts none after `deadline`. A batch that fails runs again test by test.
pub fn run(
    suite: &Path,
    tests: &[String],
    device: &str,
    limit: Duration,
    deadline: Instant,
) -> SuiteResult {
    // Slow tests are neighbours, so each batch takes from all over.
    let count = tests.len().div_ceil(BATCH);
    let batches = (0..count).map(|first| Vec::from_iter(tests[first..].iter().step_by(count)));
    let state = Mutex::new((VecDeque::from_iter(batches), SuiteResult::default()));
    let lock = || state.lock().unwrap_or_else(PoisonError::into_inner);
    let take = || if Instant::now() < deadline { lock().0.pop_front() } else { None };
    let work = || {
        while let Some(batch) = take() {
            let mut command = Command::new(suite);
            command.args(["--test-threads=3", "--exact"]).args(&batch);
            command.env("CUBECL_DEVICE", device).env("CUBECL_CACHE_DIR", "");
            match (Child::spawn(command).and_then(|child| child.finish(limit)), &batch[..]) {
                (Ok(_), _) => lock().1.passed += batch.len(),
                (Err(error), &[test]) => {
                    println!("{device} {test} FAILED: {error:#}");
                    lock().1.failed.insert(test.clone(), format!("{error:#}"));
                }
                (Err(_), _) => lock().0.extend(batch.into_iter().map(|test| vec![test])),
            }
        }
    };
    let processes = cores().min(MAX_PROCESSES);
    std::thread::scope(|scope| (0..processes).for_each(|_| drop(scope.spawn(work))));
    let (left, result) = state.into_inner().unwrap_or_else(PoisonError::into_inner);
    SuiteResult { not_run: left.iter().map(Vec::len).sum(), ..result }
}
