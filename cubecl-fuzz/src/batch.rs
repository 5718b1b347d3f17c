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

/// The file, beside a batch's program, that names its latest case.
pub const PROGRESS: &str = "progress.txt";

type Words = [u32; WORDS + 1];

/// A batch's `kernel::launch`.
pub type Launch = fn(&Client, CubeDim, &mut Buffer<u32>, Work) -> Result<(), Error>;

/// What one launch does.
pub struct Work {
    /// How many units run a function.
    pub units: usize,
    /// Which that is.
    pub chosen: usize,
    /// How often, if the kernel has a loop. One that panics is given iterations without end.
    pub rounds: u64,
    /// The functions that the kernel holds.
    pub group: Range<usize>,
    /// The loop that they are in.
    pub repeat: Repeat,
}

/// A loop around a function, which a fault must end.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Repeat {
    /// There is none.
    Never,
    /// Each unit goes at its own pace.
    Alone,
    /// It holds a plane's operation.
    ByPlane,
    /// It holds a barrier.
    ByCube,
}

/// What the units do together at the end of each iteration.
#[cube]
pub fn meet(all: &[u32], #[comptime] repeat: Repeat) {
    if repeat == Repeat::ByCube {
        sync_cube();
    } else if repeat == Repeat::ByPlane {
        assert!(plane_max(UNIT_POS) as usize + all.len() >= UNIT_POS as usize);
    }
}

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
    results: Vec<Returned>,
    panics: Vec<Panicked>,
}

struct Returned {
    before: Words,
    after: Words,
}

struct Panicked {
    input: Words,
    /// The line, if it is in the function's own file.
    line: Option<u32>,
}

thread_local!(static PANICKED_AT: Cell<Option<(String, u32)>> = const { Cell::new(None) });

impl Oracle {
    fn of(case: &Case, run: impl Fn(&mut [u32])) -> Self {
        let (mut oracle, mut random) = (Self::default(), Random::new(!case.seed));
        for _ in 0..INPUTS {
            let before: Words = std::array::from_fn(|_| random.scalar(Elem::U32).bits() as u32);
            let mut after = before;
            if panic::catch_unwind(AssertUnwindSafe(|| run(&mut after))).is_ok() {
                oracle.results.push(Returned { before, after });
            } else if oracle.panics.len() < PANICS_TRIED {
                let own = PANICKED_AT.take().filter(|(file, _)| file == case.file);
                oracle.panics.push(Panicked { input: before, line: own.map(|(_, line)| line) });
            }
        }
        oracle
    }

    /// How a device that `run`s the function on some inputs differs, if it does.
    fn check(
        &self,
        run: impl Fn(&[Words], u64) -> Result<Vec<u32>, Error>,
    ) -> Result<(), Difference> {
        let inputs: Vec<_> = self.results.iter().map(|returned| returned.before).collect();
        for (Returned { before, after }, found) in
            self.results.iter().zip(run(&inputs, 1)?.chunks(WORDS + 1))
        {
            if found != after {
                return Err(Difference::Wrong(format!("{before:?} gave {found:?}, not {after:?}")));
            }
        }
        for &Panicked { input, line: panicked } in &self.panics {
            match run(&[input], u64::MAX) {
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
    /// The device lacks `f64`.
    Refused,
    Wrong(String),
}

impl From<Error> for Difference {
    fn from(error: Error) -> Self {
        match error {
            Error::Unsupported { reason, .. } if reason.contains("f64`") => Self::Refused,
            error => Self::Wrong(error.to_string()),
        }
    }
}

/// Unrelated work, which must neither get a fault nor take it away.
fn on_another_thread(client: &Client) -> Result<Vec<u32>, Error> {
    let work = || client.read(&client.upload(&[7])?);
    std::thread::scope(|scope| scope.spawn(work).join().expect("it does not panic"))
}

/// A batch's `main`. Its arguments name devices, where `bare-cpu` is `cpu` with no optional
/// capability. With none, it uses all that there are.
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
        devices.push("bare-cpu".into());
    }
    let (mut failed, mut refused) = (false, 0);
    let progress = std::env::current_exe().expect("it has a path").with_file_name(PROGRESS);
    for device in &devices {
        let client = match device.strip_prefix("bare-") {
            Some(device) => cubecl::open(device).and_then(|client| client.without("all")),
            None => cubecl::open(device),
        };
        let client = client.unwrap_or_else(|error| panic!("{error}"));
        let by_plane = client.capabilities().planes.map_or(Repeat::ByCube, |_| Repeat::ByPlane);
        for (number, (case, oracle)) in cases.iter().zip(&oracles).enumerate() {
            let work = format!("source seed {} on {device}", case.seed);
            announce(Some(work.clone()));
            // A driver that crashes leaves no other word of what it was given.
            std::fs::write(&progress, &work).expect("the batch's folder is writable");
            let repeats = [Repeat::Never, Repeat::ByCube, by_plane, Repeat::Alone, Repeat::Never];
            let repeat = repeats[number / GROUP % repeats.len()];
            let check = |group: Range<usize>| {
                oracle.check(|inputs, rounds| {
                    // A unit that waits for no other is not stopped by another's fault.
                    let all_fault = rounds > 1 && matches!(repeat, Repeat::Alone | Repeat::ByPlane);
                    let inputs = inputs.repeat(if all_fault { INPUTS } else { 1 });
                    let mut words = client.upload(inputs.as_flattened())?;
                    let (units, chosen, group) = (inputs.len(), number, group.clone());
                    let work = Work { units, chosen, rounds, group, repeat };
                    launch(&client, CubeDim::new_1d(INPUTS as u32), &mut words, work)?;
                    assert_eq!(on_another_thread(&client), Ok(vec![7]), "in seed {}", case.seed);
                    client.read(&words)
                })
            };
            let first = number - number % GROUP;
            let Err(together) = check(first..first + GROUP) else { continue };
            // A neighbour may be what keeps the group from compiling.
            let (difference, company) = match (check(number..number + 1), together) {
                (Err(alone), _) => (alone, String::new()),
                (_, Difference::Refused) => continue,
                (_, wrong) => (wrong, format!(", only in the group from {}", cases[first].seed)),
            };
            match difference {
                Difference::Refused => refused += 1,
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
    if refused > 0 {
        println!("{refused} times a device lacked the `f64` that a function needs");
    }
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
