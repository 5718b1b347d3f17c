//! Autotuning: finds which of a caller's candidates is fastest on a device, and remembers it.

mod contest;
mod record;
#[cfg(test)]
mod tests;

use crate::client::lock;
use crate::files::cache_folder;
use crate::{Client, DeviceClass, Error};
use contest::Contest;
use record::Record;
use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

/// What a caller asks. The candidates are part of it, so a winner holds only for its own list.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Question {
    name: String,
    key: String,
    candidates: Vec<String>,
}

/// The position of each winner among its question's candidates.
pub(crate) type Winners = Mutex<HashMap<Question, usize>>;

impl Client {
    /// Returns the fastest of the `candidates` that give the right result on this device.
    ///
    /// `name` says what is tuned, and `key` for which problem: its types and sizes. A candidate is
    /// known by its text, which must differ from the others'.
    ///
    /// - `prepare` makes an output that does not yet hold the result. Each candidate gets a fresh
    ///   one, so none can pass on another's work.
    /// - `run` queues a candidate's work. For timing, it is called many times on one output.
    /// - `check` says whether the output of one run is right.
    ///
    /// A candidate that fails its check, faults or returns an error is dropped, and if none is left
    /// the error gives every reason. A failure of the device or of memory ends the tuning.
    ///
    /// The winner is remembered, in memory and on disk, for this device, `name`, `key` and list of
    /// candidates, and is then returned **without calling any of the closures**. So problems that
    /// share a key and a list must be ones that the same candidates get right. `CUBECL_CACHE_DIR`
    /// moves the files, and there are none if it is `off` or empty.
    ///
    /// On a [`DeviceClass::Interpreter`], whose times mean nothing, the first candidate that passes
    /// wins and nothing is remembered.
    pub fn tune<'c, C: Display, Output>(
        &self,
        name: &str,
        key: &str,
        candidates: &'c [C],
        mut prepare: impl FnMut() -> Result<Output, Error>,
        mut run: impl FnMut(&C, &mut Output) -> Result<(), Error>,
        mut check: impl FnMut(&C, &Output) -> Result<bool, Error>,
    ) -> Result<&'c C, Error> {
        let contest = Contest {
            client: self,
            prepare: &mut prepare,
            run: &mut |index, output| run(&candidates[index], output),
            check: &mut |index, output| check(&candidates[index], output),
        };
        let folder = || cache_folder(std::env::var_os("CUBECL_CACHE_DIR"));
        Ok(&candidates[answer(Question::new(name, key, candidates)?, contest, folder)?])
    }
}

/// Finds the winner in memory, on disk or by holding the contest.
fn answer<Output>(
    question: Question,
    contest: Contest<'_, Output>,
    folder: impl FnOnce() -> Option<PathBuf>,
) -> Result<usize, Error> {
    let client = contest.client;
    let remembered = || lock(&client.target.winners).get(&question).copied();
    if let Some(winner) = remembered() {
        return Ok(winner);
    }
    let _span = tracing::debug_span!("tune", name = question.name, key = question.key).entered();
    let _turn = Turn::wait(client);
    if client.info().class == DeviceClass::Interpreter {
        return contest.first_to_pass(&question);
    }
    // The thread that had the turn may have asked the same.
    if let Some(winner) = remembered() {
        return Ok(winner);
    }
    let record = folder().map(|folder| Record::new(&folder, client, &question));
    let winner = match record.as_ref().and_then(Record::read) {
        Some(winner) => winner,
        None => {
            let winner = contest.fastest(&question)?;
            if let Some(record) = record {
                record.write(winner);
            }
            winner
        }
    };
    tracing::debug!(winner = question.candidates[winner], "tuned");
    lock(&client.target.winners).insert(question, winner);
    Ok(winner)
}

impl Question {
    fn new(name: &str, key: &str, candidates: &[impl Display]) -> Result<Self, Error> {
        let refuse =
            |why: &str| Err(Error::InvalidArgument(format!("cannot tune `{name}`: {why}")));
        let candidates: Vec<_> = candidates.iter().map(ToString::to_string).collect();
        if candidates.is_empty() {
            return refuse("there are no candidates");
        }
        let mut seen = HashSet::new();
        if let Some(twin) = candidates.iter().find(|&text| !seen.insert(text)) {
            return refuse(&format!("two candidates are both displayed as `{twin}`"));
        }
        Ok(Self { name: name.into(), key: key.into(), candidates })
    }
}

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// The right to tune on a device. Two contests at once would see each other's times and faults.
struct Turn<'a> {
    _held: MutexGuard<'a, ()>,
}

impl<'a> Turn<'a> {
    /// A candidate that itself tunes does so within its caller's turn, and gets none.
    fn wait(client: &'a Client) -> Option<Self> {
        (!HAS_TURN.replace(true)).then(|| Self { _held: lock(&client.device.tuner) })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}
