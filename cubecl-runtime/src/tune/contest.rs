//! Checks candidates, and times those that pass.

use super::{Entry, Question};
use crate::faults::LAST_TOLD;
use crate::host::Instant;
use crate::kernels::launched;
use crate::readback::Wanted;
use crate::{Client, Error};
use std::time::Duration;

/// No round starts once the timing has taken this long.
const BUDGET: Duration = Duration::from_secs(1);
const MAX_ROUNDS: u32 = 12;
/// A short run is repeated to fill this time, which hides the cost of reading the clock. Browsers round theirs to
/// about 0.1 ms.
const SAMPLE: Duration = Duration::from_millis(if cfg!(target_family = "wasm") { 5 } else { 1 });
const MAX_REPEATS: u32 = 64;
/// After these rounds, a candidate that takes over twice the leader's time is timed no more.
const OPEN_ROUNDS: u32 = 3;

/// Says whether a candidate's output is right.
pub(super) trait Check<Output>: AsyncFnMut(usize, &Output) -> Result<bool, Error> {}

impl<Output, F: AsyncFnMut(usize, &Output) -> Result<bool, Error>> Check<Output> for F {}

/// The caller's closures, which here take a candidate's position.
pub(super) struct Contest<'a, Output, C> {
    pub client: &'a Client,
    pub prepare: &'a mut dyn FnMut() -> Result<Output, Error>,
    pub run: &'a mut dyn FnMut(usize, &mut Output) -> Result<(), Error>,
    pub check: C,
}

/// What came of trying a candidate: a value, or the reason to drop it.
type Verdict<T> = Result<T, String>;

/// For each candidate, the least time that one run has taken, or why it was dropped.
struct Standings<'a> {
    question: &'a Question,
    times: Vec<Verdict<Duration>>,
    /// Those that passed their checks.
    passed: Vec<Entry>,
}

impl<Output, C: Check<Output>> Contest<'_, Output, C> {
    pub(crate) async fn first_to_pass(mut self, question: &Question) -> Result<usize, Error> {
        Ok(self.qualify(question, 1).await?.winner()?.winner)
    }

    pub(crate) async fn fastest(mut self, question: &Question) -> Result<Entry, Error> {
        let mut standings = self.qualify(question, usize::MAX).await?;
        if standings.remaining().count() > 1 {
            self.race(&mut standings).await?;
        }
        standings.winner()
    }

    /// Checks candidates in order, until `wanted` have passed.
    async fn qualify<'q>(
        &mut self,
        question: &'q Question,
        wanted: usize,
    ) -> Result<Standings<'q>, Error> {
        let mut standings = Standings { question, times: Vec::new(), passed: Vec::new() };
        for index in 0..question.candidates.len() {
            if standings.remaining().count() == wanted {
                break;
            }
            standings.times.push(Ok(Duration::MAX));
            match self.verify(index).await? {
                Ok(entry) => standings.passed.push(entry),
                Err(reason) => standings.disqualify(index, reason),
            }
        }
        Ok(standings)
    }

    /// Runs a candidate once, and checks it.
    pub(crate) async fn verify(&mut self, index: usize) -> Result<Verdict<Entry>, Error> {
        let mut output = (self.prepare)()?;
        // A fault in earlier work is the caller's to see, and not this candidate's.
        self.client.sync_async().await?;
        let start = self.close_spans().await?;
        let (ran, code) = launched::watch(|| (self.run)(index, &mut output));
        let right = async {
            ran?;
            self.sync(start).await?;
            (self.check)(index, &output).await
        };
        let right = right.await;
        let (verdict, entry) = (self.judge(right, start).await?, Entry { winner: index, code });
        Ok(verdict.and_then(|right| right.then_some(entry).ok_or("its result is wrong".into())))
    }

    /// Times the candidates in turn, so that a change of clock speed reaches all of them. Noise
    /// only adds time, so each keeps its least.
    async fn race(&mut self, standings: &mut Standings<'_>) -> Result<(), Error> {
        let mut output = (self.prepare)()?;
        let start = Instant::now();
        for round in 0..MAX_ROUNDS {
            let cutoff = match standings.leader() {
                Some((_, time)) if round >= OPEN_ROUNDS => time.saturating_mul(2),
                _ => Duration::MAX,
            };
            let field: Vec<_> = standings.remaining().filter(|&(_, time)| time <= cutoff).collect();
            if field.len() < 2 || round > 0 && start.elapsed() > BUDGET {
                break;
            }
            for (index, least) in field {
                let repeats = (SAMPLE.div_duration_f32(least) as u32).clamp(1, MAX_REPEATS);
                match self.sample(index, repeats, &mut output).await? {
                    Ok(time) => standings.times[index] = Ok(least.min(time / repeats)),
                    Err(reason) => standings.disqualify(index, reason),
                }
            }
        }
        for (index, time) in standings.remaining() {
            tracing::debug!(candidate = standings.question.candidates[index], ?time, "timed");
        }
        Ok(())
    }

    async fn sample(
        &mut self,
        index: usize,
        repeats: u32,
        output: &mut Output,
    ) -> Result<Verdict<Duration>, Error> {
        let mut start = None;
        let time = self.client.time_async(|| {
            start = Some(self.client.device.state().timeline.now());
            (0..repeats).try_for_each(|_| (self.run)(index, output))
        });
        let time = time.await;
        let Some(start) = start else { return time.map(Ok) };
        let time = if time.is_ok() { self.sync(start).await.and(time) } else { time };
        self.judge(time, start).await
    }

    /// Waits for every stream, so that later launches start new spans, and returns the time.
    async fn close_spans(&self) -> Result<u64, Error> {
        self.client.wait_async(Wanted::Quiet, |_| ()).await?;
        Ok(self.client.device.state().timeline.now())
    }

    /// Waits for what this thread has launched since `start`, on whatever stream.
    async fn sync(&self, start: u64) -> Result<(), Error> {
        self.client.sync_async().await?;
        self.close_spans().await?;
        self.client.device.state().ledger.tell_since(&self.client.caller(), start)
    }

    /// Sorts an error into one that drops the candidate that began at `start`, and one that ends the
    /// contest.
    async fn judge<T>(&self, outcome: Result<T, Error>, start: u64) -> Result<Verdict<T>, Error> {
        let fatal = |error: Error| {
            use Error::{Device, DeviceLost, Fault, NoDevice, OutOfMemory};
            match error {
                Device(_) | DeviceLost { .. } | NoDevice(_) | OutOfMemory { .. } => Err(error),
                // The fault is not the candidate's: it came from another thread, or from earlier work.
                Fault { .. } if LAST_TOLD.get() <= start => Err(error),
                _ => Ok(error),
            }
        };
        let mut verdict = match outcome {
            Ok(value) => return Ok(Ok(value)),
            Err(error) => fatal(error),
        };
        // What it queued before failing may fault too, which must not fall on whatever runs next.
        while let Err(later) = self.sync(start).await {
            let may_be_more = matches!(later, Error::Fault { .. });
            verdict = verdict.and_then(|first| fatal(later).map(|_| first));
            if !may_be_more {
                break;
            }
        }
        verdict.map(|error| Err(error.to_string()))
    }
}

impl Standings<'_> {
    fn remaining(&self) -> impl Iterator<Item = (usize, Duration)> {
        self.times
            .iter()
            .enumerate()
            .filter_map(|(index, time)| Some((index, *time.as_ref().ok()?)))
    }

    /// A tie goes to the earlier candidate.
    fn leader(&self) -> Option<(usize, Duration)> {
        self.remaining().min_by_key(|&(_, time)| time)
    }

    fn disqualify(&mut self, index: usize, reason: String) {
        tracing::debug!(candidate = self.question.candidates[index], reason, "dropped");
        self.times[index] = Err(reason);
    }

    fn winner(self) -> Result<Entry, Error> {
        let leader = self.leader().map(|(index, _)| index);
        if let Some(winner) = self.passed.into_iter().find(|entry| Some(entry.winner) == leader) {
            return Ok(winner);
        }
        let reasons = self.times.into_iter().filter_map(Result::err);
        let lines = self.question.candidates.iter().zip(reasons);
        let lines: String = lines.map(|(text, reason)| format!("\n  {text}: {reason}")).collect();
        Err(Error::Unsupported {
            kernel: self.question.name.clone(),
            reason: format!("no candidate works for `{}`{lines}", self.question.key),
        })
    }
}
