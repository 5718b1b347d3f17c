//! The threads that share a launch's cubes, or a long copy's pieces.

use crate::memory::Block;
use cubecl_runtime::Error;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Each worker's stack, of which only what is touched takes memory.
pub(crate) const STACK_BYTES: usize = 16 << 20;

/// How long a thread waits awake. Launches come in bursts, and waking takes tens of microseconds.
const SPIN: Duration = Duration::from_micros(100);

/// More scratch memory than this is not kept for the next launch.
const KEPT_SCRATCH_BYTES: usize = 8 << 20;

/// What each thread runs, given its number.
type Job = dyn Fn(usize) + Sync;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    /// The caller does it all.
    Alone,
    /// Ranges start in order, so a cube may wait for an earlier one.
    InOrder,
    /// Each thread starts on a part of its own.
    InParts,
}

/// The start of a part's next range, in a line of the cache of its own.
#[repr(align(128))]
struct Cursor(AtomicU64);

pub(crate) struct Pool {
    threads: usize,
    /// They start when they are first needed.
    workers: Vec<JoinHandle<()>>,
    shared: Arc<Shared>,
    /// One for each thread that has had any.
    scratch: Vec<Block>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Counts the jobs. It changes under the lock, and is read without.
    posted: AtomicU64,
    /// The workers that are inside the job.
    working: AtomicUsize,
    wake_workers: Condvar,
    wake_caller: Condvar,
}

#[derive(Default)]
struct State {
    /// The job that workers may still join, and how many threads it has room for.
    job: Option<(&'static Job, usize)>,
    sleeping_workers: usize,
    caller_sleeps: bool,
    is_closed: bool,
}

/// Waits awake until something is `done`, or [`SPIN`] has passed.
fn spin(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < SPIN {
        (0..16).take_while(|_| !done()).for_each(|_| std::hint::spin_loop());
    }
}

fn builder() -> thread::Builder {
    thread::Builder::new().name("cubecl".into()).stack_size(STACK_BYTES)
}

/// Runs `work` on a stack as large as a worker's.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        let thread = builder()
            .spawn_scoped(scope, work)
            .map_err(|_| Error::out_of_memory(STACK_BYTES as u64))?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn post(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        let has_sleepers = state.sleeping_workers > 0;
        self.posted.fetch_add(1, Relaxed);
        drop(state);
        if has_sleepers {
            self.wake_workers.notify_all();
        }
    }

    fn serve(&self, number: usize) {
        let mut seen = 0;
        loop {
            spin(|| self.posted.load(Relaxed) != seen);
            let mut state = self.lock();
            state.sleeping_workers += 1;
            state = (self.wake_workers.wait_while(state, |_| self.posted.load(Relaxed) == seen))
                .unwrap_or_else(PoisonError::into_inner);
            state.sleeping_workers -= 1;
            seen = self.posted.load(Relaxed);
            if state.is_closed {
                return;
            }
            let Some((job, _)) = state.job.filter(|&(_, room)| number < room) else { continue };
            self.working.fetch_add(1, Relaxed);
            drop(state);
            job(number);
            if self.working.fetch_sub(1, Release) == 1 && self.lock().caller_sleeps {
                self.wake_caller.notify_one();
            }
        }
    }
}

/// Ends a job when it is dropped, even by a panic: no worker joins, and those that have are waited for.
struct Posted<'a>(&'a Shared);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        let (shared, is_done) = (self.0, || self.0.working.load(Acquire) == 0);
        shared.lock().job = None;
        spin(is_done);
        if !is_done() {
            let mut state = shared.lock();
            state.caller_sleeps = true;
            state = shared
                .wake_caller
                .wait_while(state, |_| !is_done())
                .unwrap_or_else(PoisonError::into_inner);
            state.caller_sleeps = false;
        }
    }
}

impl Pool {
    pub(crate) fn new(threads: usize) -> Self {
        Self { threads, workers: Vec::new(), shared: Arc::default(), scratch: Vec::new() }
    }

    /// Calls `work` on ranges that cover `0..count`, with so many bytes of the thread's own. If it gives
    /// false, later ranges may be left out.
    pub(crate) fn share(
        &mut self,
        count: u64,
        sharing: Sharing,
        scratch_bytes: usize,
        work: &(dyn Fn(Range<u64>, *mut u8) -> bool + Sync),
    ) -> Result<(), Error> {
        let threads = if sharing != Sharing::Alone {
            self.start(count.min(self.threads as u64) as usize)
        } else {
            1
        };
        let provided = self.provide_scratch(threads, scratch_bytes);
        match provided {
            Ok(()) if threads == 1 => _ = work(0..count, self.scratch[0].start()),
            Ok(()) => self.deal(count, threads, sharing == Sharing::InOrder, work),
            Err(_) => {}
        }
        self.scratch.retain(|block| block.bytes <= KEPT_SCRATCH_BYTES);
        provided
    }

    fn deal(
        &self,
        count: u64,
        threads: usize,
        in_order: bool,
        work: &(dyn Fn(Range<u64>, *mut u8) -> bool + Sync),
    ) {
        let (parts, scratch) = (if in_order { 1 } else { threads as u64 }, &self.scratch);
        let bound = |part: u64| (u128::from(count) * u128::from(part) / u128::from(parts)) as u64;
        let cursors =
            SmallVec::<[_; 8]>::from_iter((0..parts).map(|part| Cursor(bound(part).into())));
        // Ranges shrink, so that threads finish together, and none is so long that a slow part of the grid
        // falls to one thread.
        let len = |left: u64| ((left * parts).min(count / 4) / (2 * threads as u64)).max(1);
        // A thread keeps to its own part, whose memory the processor prefetches, and then helps with the others.
        let job = |number: usize| {
            for part in (0..parts).map(|nth| (number as u64 + nth) % parts) {
                let (Cursor(next), end) = (&cursors[part as usize], bound(part + 1));
                let take = |start| (start < end).then(|| start + len(end - start));
                while let Ok(start) = next.fetch_update(Relaxed, Relaxed, take)
                    && work(start..start + len(end - start), scratch[number].start())
                {
                }
            }
        };
        // SAFETY: `posted` is dropped before `job`, and waits until no worker has the reference.
        let lent = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static Job>(&job) };
        let posted = Posted(&self.shared);
        self.shared.post(|state| state.job = Some((lent, threads)));
        job(0);
        drop(posted);
    }

    /// Gives how many of the `wanted` threads there are. Fewer only take longer.
    fn start(&mut self, wanted: usize) -> usize {
        while self.workers.len() + 1 < wanted {
            let (shared, number) = (self.shared.clone(), self.workers.len() + 1);
            match builder().spawn(move || shared.serve(number)) {
                Ok(worker) => self.workers.push(worker),
                Err(error) => {
                    tracing::warn!(threads = number, %error, "cannot start another thread");
                    self.threads = number;
                    return number;
                }
            }
        }
        wanted
    }

    fn provide_scratch(&mut self, threads: usize, bytes: usize) -> Result<(), Error> {
        for number in 0..threads {
            match self.scratch.get_mut(number) {
                Some(block) if block.bytes >= bytes => {}
                Some(block) => *block = Block::new(bytes as u64)?,
                None => self.scratch.push(Block::new(bytes.max(1) as u64)?),
            }
        }
        Ok(())
    }

    pub(crate) fn release_scratch(&mut self) {
        self.scratch.clear();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.post(|state| state.is_closed = true);
        self.workers.drain(..).for_each(|worker| _ = worker.join());
    }
}
