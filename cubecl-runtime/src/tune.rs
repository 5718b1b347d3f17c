//! Autotuning: finds which of a caller's candidates is fastest on a device, and remembers it.

mod contest;
mod record;
#[cfg(test)]
mod tests;
mod turns;

pub(crate) use turns::Turns;

use crate::blocking::is_blocking;
use crate::faults::apart;
use crate::files::cache_folder;
use crate::{Client, Error};
use contest::{Check, Contest};
use record::{Entry, Record};
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use tracing::Instrument;

/// What a caller asks. The candidates are part of it, so a winner holds only for its own list.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    name: String,
    key: String,
    candidates: Vec<String>,
}

/// The position of each winner among its question's candidates.
type Winners = HashMap<Arc<Question>, usize>;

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
    /// the error gives every reason. A failure of the device or of memory ends the tuning, and so
    /// does a fault of this thread's earlier work, or one that spoilt an input.
    ///
    /// The winner is remembered for this device, `name`, `key` and list of candidates, and this client
    /// then returns it **without calling any of the closures**. So problems that share a key and a
    /// list must be ones that the same candidates get right.
    ///
    /// It is kept on disk too. A later process runs it once, and takes it if it passes `check` with
    /// the kernels that were timed. `CUBECL_CACHE_DIR` moves the files, or turns them `off`.
    ///
    /// On the checking interpreter, whose times mean nothing, the first candidate that passes
    /// wins and nothing is remembered.
    pub fn tune<'c, C: Display, Output>(
        &self,
        name: &str,
        key: &str,
        candidates: &'c [C],
        prepare: impl FnMut() -> Result<Output, Error>,
        run: impl FnMut(&C, &mut Output) -> Result<(), Error>,
        mut check: impl FnMut(&C, &Output) -> Result<bool, Error>,
    ) -> Result<&'c C, Error> {
        let check = async |candidate: &C, output: &Output| check(candidate, output);
        self.block_on("tune_async", self.tune_async(name, key, candidates, prepare, run, check))
    }

    /// [`tune`](Self::tune) without blocking, for which `check` awaits what it reads. The candidates' faults are
    /// kept apart from those of other tasks on this thread. A browser keeps nothing on disk.
    pub async fn tune_async<'c, C: Display, Output>(
        &self,
        name: &str,
        key: &str,
        candidates: &'c [C],
        mut prepare: impl FnMut() -> Result<Output, Error>,
        mut run: impl FnMut(&C, &mut Output) -> Result<(), Error>,
        mut check: impl AsyncFnMut(&C, &Output) -> Result<bool, Error>,
    ) -> Result<&'c C, Error> {
        let contest = Contest {
            client: self,
            prepare: &mut prepare,
            run: &mut |index, output| run(&candidates[index], output),
            check: async |index, output: &Output| check(&candidates[index], output).await,
        };
        Ok(&candidates
            [answer(Question::new(name, key, candidates)?, contest, cache_folder).await?])
    }
}

/// Finds the winner in memory, on disk or by holding the contest.
async fn answer<Output>(
    question: Question,
    contest: Contest<'_, Output, impl Check<Output>>,
    folder: impl FnOnce() -> Option<PathBuf>,
) -> Result<usize, Error> {
    let (client, question) = (contest.client, Arc::new(question));
    let remembered =
        || client.target.cache.with(|winners: &mut Winners| winners.get(&question).copied());
    if let Some(winner) = remembered() {
        return Ok(winner);
    }
    let span = tracing::debug_span!("tune", name = question.name, key = question.key);
    let decide = client.device.tuners.take(Box::pin(async {
        if client.device.is_checker {
            return contest.first_to_pass(&question).await;
        }
        // Another thread may have tuned the same question while this one waited.
        if let Some(winner) = remembered() {
            return Ok(winner);
        }
        let winner = match folder() {
            Some(folder) => {
                stored_or_fastest(&Record::new(&folder, client, &question), contest).await?
            }
            None => contest.fastest(&question).await?.winner,
        };
        tracing::debug!(winner = question.candidates[winner], "tuned");
        client.target.cache.with(|winners: &mut Winners| winners.insert(question.clone(), winner));
        Ok(winner)
    }));
    if is_blocking() {
        return decide.instrument(span).await;
    }
    // The contest will not hear of this thread's earlier faults.
    client.sync_async().await?;
    apart(decide).instrument(span).await
}

/// A winner on disk that is still right, and runs the code that was timed. Otherwise a new one.
async fn stored_or_fastest<Output>(
    record: &Record<'_>,
    mut contest: Contest<'_, Output, impl Check<Output>>,
) -> Result<usize, Error> {
    let (stored, mut tried) = (record.read(), Vec::<Entry>::new());
    let first_format = stored.is_none().then(|| record.read_first_format()).flatten();
    let stored = stored.unwrap_or_default();
    let mut winners = Vec::from_iter(stored.iter().map(|entry| entry.winner).chain(first_format));
    winners.sort();
    winners.dedup();
    for winner in winners {
        let Ok(entry) = contest.verify(winner).await? else { continue };
        if first_format.is_some() {
            // Format 1 has no hash of the kernels, so it is stored again with today's.
            record.write([entry]);
            return Ok(winner);
        } else if stored.contains(&entry) {
            return Ok(winner);
        }
        tried.push(entry);
    }
    let fastest = contest.fastest(record.question).await?;
    let winner = fastest.winner;
    // A candidate's first run in a process may launch extra kernels. The next process hashes a
    // first run, so that hash is stored too.
    tried.retain(|entry| entry.winner == winner && *entry != fastest);
    record.write([fastest].into_iter().chain(tried).chain(stored));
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
        if let Some(repeated) = candidates.iter().find(|&text| !seen.insert(text)) {
            return refuse(&format!("two candidates are both displayed as `{repeated}`"));
        }
        Ok(Self { name: name.into(), key: key.into(), candidates })
    }
}
