//! What a device's lock guards: its queue, its streams and its memory.

use crate::backend::{ALLOCATION_GRAIN, AnyQueue};
use crate::client::lock;
use crate::kernels::Sites;
use crate::pool::{self, Block, Pool};
use crate::prints::{self, Printed};
use crate::span::{Caller, Spans, print_uncollected};
use crate::stream::{self, OpenStream, Stream, Use};
use crate::timing::Profile;
use crate::{Capabilities, CompiledKernel, Error};
use std::sync::Arc;

pub(crate) struct State {
    pub queue: Box<dyn AnyQueue>,
    /// Whether the queue runs its commands, which an export's does not.
    pub runs: bool,
    /// Whether code gets only parameters that were checked against its assumptions.
    pub guards_assumptions: bool,
    /// They outlive the queue's work: fields drop in order.
    pub kernels: Vec<Arc<CompiledKernel>>,
    pub sites: Sites,
    pub streams: Vec<Stream>,
    /// The spans that each caller's commands depend on.
    pub callers: Vec<(Caller, Spans)>,
    /// Room for those of one command, which must not allocate.
    pub inputs: Spans,
    pub printed: Printed,
    /// The stream that the queue has selected.
    pub current: usize,
    /// The time of the last command.
    pub now: u64,
    pub pool: Pool,
    /// Whether freed memory is kept for reuse.
    pub pools: bool,
    max_binding_bytes: u64,
    max_buffer_bytes: u64,
    pub profile: Option<Profile>,
    lost: Option<Error>,
}

impl State {
    pub fn new(queue: Box<dyn AnyQueue>, pools: bool, device: &Capabilities) -> Self {
        let Capabilities { max_binding_bytes, max_buffer_bytes, .. } = *device;
        let (kernels, streams, current, now, pool, profile, lost) = Default::default();
        let (sites, callers, inputs, printed) = Default::default();
        Self {
            queue,
            runs: true,
            guards_assumptions: true,
            kernels,
            sites,
            streams,
            callers,
            inputs,
            printed,
            current,
            now,
            pool,
            pools,
            max_binding_bytes,
            max_buffer_bytes,
            profile,
            lost,
        }
    }

    /// Runs `work` on a stream, unless the device is lost.
    pub fn on<T>(
        &mut self,
        stream: usize,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.lost.clone().map_or(Ok(()), Err)?;
        let outcome = self.queue.select(stream).and_then(|()| {
            self.current = stream;
            work(self)
        });
        outcome.map_err(|error| self.explain(error))
    }

    /// If `error` is the device's loss, names the kernels that may have caused it, and keeps it.
    pub fn explain(&mut self, error: Error) -> Error {
        let Error::DeviceLost { reason, mut kernels } = error else { return error };
        let streams = &self.streams;
        let is_unfinished = |launch: Use| launch.time > streams[launch.stream].finished;
        let unfinished = self.kernels.iter().filter(|one| is_unfinished(one.last_launch()));
        kernels.extend(unfinished.map(|kernel| kernel.name.clone()));
        kernels.sort();
        kernels.dedup();
        self.lost.get_or_insert(Error::DeviceLost { kernels, reason }).clone()
    }

    /// A stream that has lost its clients, or else a new one.
    pub fn open_stream(&mut self) -> Result<Arc<OpenStream>, Error> {
        let closed = self.streams.iter().position(|stream| stream.clients.strong_count() == 0);
        self.on(closed.unwrap_or(self.streams.len()), |state| {
            if closed.is_none() {
                let fault_words = vec![state.add_fault_word()?];
                state.streams.push(Stream { fault_words, ..Stream::default() });
            }
            let open = Arc::new(OpenStream { index: state.current });
            state.streams[open.index].clients = Arc::downgrade(&open);
            Ok(open)
        })
    }

    /// Gives the next command its time, and makes it wait for the other streams that it must.
    /// Each block comes with whether the command writes to it.
    pub fn order<'a>(
        &mut self,
        blocks: impl IntoIterator<Item = (&'a Block, bool)>,
    ) -> Result<Use, Error> {
        self.now += 1;
        let command = Use { stream: self.current, time: self.now };
        for (block, writes) in blocks {
            let mut uses = lock(&block.uses);
            for earlier in uses.conflicts(writes) {
                if !stream::follows(&self.streams, self.current, earlier) {
                    self.queue.join(earlier.stream)?;
                    let mut joined = self.streams[earlier.stream].seen.clone();
                    joined.add(Use { time: self.now, ..earlier });
                    self.streams[self.current].seen.add_all(&joined);
                }
                // Even if that has finished, its faults are this stream's concern.
                self.streams[self.current].seen.add(earlier);
            }
            uses.add(command, writes);
        }
        Ok(command)
    }

    /// A block of at least `bytes`, with anything in it.
    pub fn allocate(&mut self, bytes: u64) -> Result<Block, Error> {
        if bytes > self.max_buffer_bytes {
            return Err(Error::OutOfMemory { bytes, limit: Some(self.max_buffer_bytes) });
        }
        // A buffer that a kernel can bind must not get a block that it cannot.
        let limit = Some(self.max_binding_bytes).filter(|&limit| bytes <= limit);
        let limit = limit.unwrap_or(u64::MAX).min(self.max_buffer_bytes);
        let limit = limit - limit % ALLOCATION_GRAIN;
        let size = if self.pools { pool::rounded(bytes).min(limit) } else { bytes };
        let (streams, current) = (&self.streams, self.current);
        let is_ready = |block: &Block| {
            lock(&block.uses).conflicts(true).all(|old| stream::follows(streams, current, old))
        };
        let most = bytes.saturating_add(bytes / 8).clamp(size, limit);
        let block = match self.pool.take(bytes, most, is_ready) {
            Some(block) => {
                lock(&block.uses).forget(|old| old.time <= self.streams[old.stream].finished);
                block
            }
            None => {
                while self.pool.is_over_with(size) && self.evict() {}
                let mut sizes = [size, bytes].into_iter();
                self.retrying(|state| {
                    let size = sizes.next().unwrap_or(bytes);
                    Ok(Block::new(state.queue.allocate(size)?, size))
                })?
            }
        };
        self.pool.count_use(block.bytes);
        Ok(block)
    }

    /// Takes back a block. One that the program's own code has seen is not reused.
    pub fn free(&mut self, block: Block, was_lent: bool) {
        self.pool.usage.in_use -= block.bytes;
        match self.pools && !was_lent {
            true => self.pool.cache(block),
            false => self.queue.free(block.memory),
        }
    }

    /// Frees a cached block, if there is one.
    fn evict(&mut self) -> bool {
        self.pool.evict().map(|block| self.queue.free(block.memory)).is_some()
    }

    /// Gives the driver all that is cached.
    pub fn release(&mut self) -> Result<(), Error> {
        while self.evict() {}
        self.queue.settle()
    }

    /// If `attempt` runs out of memory, releases what can be and tries once more.
    pub fn retrying<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match attempt(self) {
            Err(Error::OutOfMemory { bytes, .. }) => {
                tracing::debug!(bytes, "out of memory, so releasing the cache");
                self.release().and_then(|()| attempt(self))
            }
            other => other,
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let is_collected = self.runs
            && self.lost.is_none()
            && self.collect_all().inspect_err(print_uncollected).is_ok();
        let spans = || self.callers.iter().flat_map(|(_, spans)| &spans.0);
        // A wait that was dropped may still be fetching them.
        spans().filter(|_| is_collected).for_each(|span| _ = span.outcome.wait());
        prints::show(&self.printed);
        spans().for_each(|span| span.abandon());
        while self.evict() {}
        for Stream { fault_words, prints, .. } in self.streams.drain(..) {
            let words = fault_words.into_iter().map(|word| word.memory);
            words.chain(prints.memory).for_each(|memory| self.queue.free(memory));
        }
    }
}
