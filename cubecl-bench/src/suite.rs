//! Runs the test suite with a process for each test, so that a crash or a hang costs only one.

use crate::child::Child;
use crate::record::SuiteResult;
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Each process holds a context on the device, which takes hundreds of megabytes.
const MAX_PROCESSES: usize = 12;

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

/// Gives each test `limit`, and starts none after `deadline`.
pub fn run(
    suite: &Path,
    tests: &[String],
    device: &str,
    limit: Duration,
    deadline: Instant,
) -> SuiteResult {
    let state = Mutex::new((tests.iter(), SuiteResult::default()));
    let lock = || state.lock().unwrap_or_else(PoisonError::into_inner);
    let take = || if Instant::now() < deadline { lock().0.next() } else { None };
    let work = || {
        while let Some(test) = take() {
            let mut command = Command::new(suite);
            command
                .args(["--exact", test])
                .env("CUBECL_DEVICE", device)
                .env("CUBECL_CACHE_DIR", "");
            match Child::spawn(command).and_then(|child| child.finish(limit)) {
                Ok(_) => lock().1.passed += 1,
                Err(error) => {
                    println!("{device} {test} FAILED: {error:#}");
                    lock().1.failed.insert(test.clone(), format!("{error:#}"));
                }
            }
        }
    };
    let processes = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PROCESSES);
    std::thread::scope(|scope| (0..processes).for_each(|_| drop(scope.spawn(work))));
    let (left, result) = state.into_inner().unwrap_or_else(PoisonError::into_inner);
    SuiteResult { not_run: left.len(), ..result }
}
