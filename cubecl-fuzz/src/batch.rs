//! Runs a compiled batch of random functions on the host and on devices, and compares them.

use crate::{Random, announce};
use cubecl::prelude::*;
use cubecl::{Elem, Error};
use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

/// The words that a function reads and changes. One more holds its record.
pub const WORDS: usize = 6;
/// The inputs of each function. Each gets a unit of one cube, so that they diverge.
const INPUTS: usize = 16;
/// A launch reports one fault, so each input that panics needs its own. This many get one.
const PANICS_TRIED: usize = 3;
/// Functions in one kernel, which share a driver's fixed cost of compiling.
const GROUP: usize = 8;

type Words = [u32; WORDS + 1];

/// A batch's `kernel::launch`. After the words come how many units work, the function that they
/// run, and the functions that the kernel holds.
pub type Launch =
    fn(&Client, CubeDim, &mut Buffer<u32>, usize, usize, Range<usize>) -> Result<(), Error>;

/// A random function.
pub struct Case {
    /// What it was made from.
    pub seed: u64,
    /// Its file, as `file!()` gives it.
    pub file: &'static str,
    /// What that file holds.
    pub source: &'static str,
}

/// What rustc's build of a function does.
#[derive(Default)]
struct Oracle {
    /// Words before and after.
    results: Vec<(Words, Words)>,
    /// Inputs that panic, with the line if it is in the function's own file.
    panics: Vec<(Words, Option<u32>)>,
}

thread_local!(static PANICKED_AT: Cell<Option<(String, u32)>> = const { Cell::new(None) });

impl Oracle {
    fn of(case: &Case, run: impl Fn(&mut [u32])) -> Self {
        let (mut oracle, mut random) = (Self::default(), Random::new(!case.seed));
        for _ in 0..INPUTS {
            let before: Words = std::array::from_fn(|_| random.scalar(Elem::U32).bits() as u32);
            let mut after = before;
            if panic::catch_unwind(AssertUnwindSafe(|| run(&mut after))).is_ok() {
                oracle.results.push((before, after));
            } else if oracle.panics.len() < PANICS_TRIED {
                let own = PANICKED_AT.take().filter(|(file, _)| file == case.file);
                oracle.panics.push((before, own.map(|(_, line)| line)));
            }
        }
        oracle
    }

    /// How a device that `run`s the function on some inputs differs, if it does.
    fn check(&self, run: impl Fn(&[Words]) -> Result<Vec<u32>, Error>) -> Result<(), Difference> {
        let inputs: Vec<_> = self.results.iter().map(|&(before, _)| before).collect();
        for ((before, after), found) in self.results.iter().zip(run(&inputs)?.chunks(WORDS + 1)) {
            if found != after {
                return Err(Difference::Wrong(format!("{before:?} gave {found:?}, not {after:?}")));
            }
        }
        for &(input, panicked) in &self.panics {
            match run(&[input]) {
                Err(Error::Fault { line, .. }) if panicked.is_none_or(|host| host == line) => {}
                other => {
                    let line = panicked.map(|line| format!(" at line {line}")).unwrap_or_default();
                    return Err(Difference::Wrong(format!(
                        "{input:?} panics{line}, and gave {other:?}"
                    )));
                }
            }
        }
        Ok(())
    }
}

enum Difference {
    /// The device lacks a 64-bit type.
    Refused(String),
    Wrong(String),
}

impl From<Error> for Difference {
    fn from(error: Error) -> Self {
        match error {
            Error::Unsupported { reason, .. } if reason.contains("64`") => Self::Refused(reason),
            error => Self::Wrong(error.to_string()),
        }
    }
}

/// A batch's `main`. Its arguments name devices; with none, it uses all that there are.
pub fn run(cases: &[Case], host: fn(&mut [u32], usize), launch: Launch) -> ExitCode {
    panic::set_hook(Box::new(|panic| {
        PANICKED_AT.set(panic.location().map(|at| (at.file().into(), at.line())));
    }));
    let oracle = |(number, case)| Oracle::of(case, |words| host(words, number));
    let oracles: Vec<_> = cases.iter().enumerate().map(oracle).collect();
    drop(panic::take_hook());
    crate::watch();

    let mut devices: Vec<_> = std::env::args().skip(1).collect();
    if devices.is_empty() {
        devices = cubecl::devices().iter().map(|device| device.id()).collect();
    }
    let mut failed = false;
    for device in &devices {
        let client = cubecl::open(device).unwrap_or_else(|error| panic!("{error}"));
        for (number, (case, oracle)) in cases.iter().zip(&oracles).enumerate() {
            let work = format!("source seed {} on {device}", case.seed);
            announce(Some(work.clone()));
            let check = |group: Range<usize>| {
                oracle.check(|inputs| {
                    let mut words = client.upload(inputs.as_flattened())?;
                    let dim = CubeDim::new_1d(INPUTS as u32);
                    launch(&client, dim, &mut words, inputs.len(), number, group.clone())?;
                    client.read(&words)
                })
            };
            let first = number - number % GROUP;
            let Err(together) = check(first..first + GROUP) else { continue };
            // A neighbour may be what keeps the group from compiling.
            let (difference, company) = match (check(number..number + 1), together) {
                (Err(alone), _) => (alone, String::new()),
                (_, Difference::Refused(_)) => continue,
                (_, wrong) => (wrong, format!(", only in the group from {}", cases[first].seed)),
            };
            match difference {
                Difference::Refused(reason) => println!("{work} was refused: {reason}"),
                Difference::Wrong(how) => {
                    println!("MISMATCH: {work}{company}: {how}\n{}", case.source);
                    failed = true;
                }
            }
        }
    }
    let results: usize = oracles.iter().map(|oracle| oracle.results.len()).sum();
    let panics: usize = oracles.iter().map(|oracle| oracle.panics.len()).sum();
    let (count, devices) = (cases.len(), devices.join(", "));
    println!("{count} functions, {results} results and {panics} panics compared on {devices}");
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
