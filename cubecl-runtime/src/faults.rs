//! Gives each caller's launches a fault word, and follows their results from buffer to buffer.

use crate::backend::{ALLOCATION_GRAIN, Opaque};
use crate::span::{Caller, Span, Spans};
use crate::state::State;
use crate::stream::{Seen, Use};
use crate::{Allocation, Error};
use std::sync::Arc;

/// A stream with this many open spans is waited for, so threads that never wait use no more.
const MAX_WORDS: usize = 256;

/// Where the launches of an open span leave the code of their first fault.
pub(crate) struct FaultWord {
    pub memory: Opaque,
    /// It is made when the last one closes, since a launch must not allocate.
    pub span: Arc<Span>,
    pub is_open: bool,
    pub may_be_set: bool,
    /// The first fault that an interpreter returned from a launch.
    pub found: Option<Error>,
}

impl State {
    pub fn add_fault_word(&mut self) -> Result<FaultWord, Error> {
        let memory = self.retrying(|state| state.queue.allocate(ALLOCATION_GRAIN))?;
        if let Err(error) = self.queue.clear(&memory, ALLOCATION_GRAIN) {
            self.queue.free(memory);
            return Err(error);
        }
        let (span, is_open, may_be_set, found) = Default::default();
        Ok(FaultWord { memory, span, is_open, may_be_set, found })
    }

    /// The position of the stream's word for the next launch of `caller`.
    pub fn fault_word(&mut self, caller: &Caller) -> Result<usize, Error> {
        let (stream, time) = (self.current, self.now + 1);
        let words = &self.streams[stream].fault_words;
        if let Some(own) = words.iter().position(|word| word.is_open && word.span.owner == *caller)
        {
            return Ok(own);
        }
        let free = match (words.iter().position(|word| !word.is_open), words.len()) {
            (Some(free), _) => free,
            (None, MAX_WORDS) => self.collect_now().map(|()| 0)?,
            (None, count) => {
                let word = self.add_fault_word()?;
                self.streams[stream].fault_words.push(word);
                count
            }
        };
        let word = &mut self.streams[stream].fault_words[free];
        let span = Arc::get_mut(&mut word.span).expect("a span is shared only once it is open");
        (span.owner, span.start, word.is_open) = (caller.clone(), Use { stream, time }, true);
        Ok(free)
    }

    /// Makes `caller`, and what its command writes, depend on all that the command reads, and on its
    /// own span if it is a launch with this `word`.
    pub fn spread<'a>(
        &mut self,
        caller: &Caller,
        word: Option<usize>,
        reads: impl IntoIterator<Item = &'a Allocation>,
        writes: impl IntoIterator<Item = &'a Allocation>,
    ) {
        let inputs = &mut self.inputs;
        inputs.0.extend(word.map(|at| self.streams[self.current].fault_words[at].span.clone()));
        reads.into_iter().for_each(|buffer| inputs.inherit(&buffer.spans()));
        if inputs.0.is_empty() {
            return;
        }
        writes.into_iter().for_each(|buffer| buffer.spans().inherit(inputs));
        let known = self.callers.iter().position(|(known, _)| known == caller);
        let at = known.unwrap_or_else(|| {
            self.callers.push((caller.clone(), Spans::default()));
            self.callers.len() - 1
        });
        self.callers[at].1.inherit(inputs);
        inputs.0.clear();
    }

    /// Whether `buffers` may be spoilt by a fault that the open fault word of `caller` will not show.
    pub fn depends_on_other_spans(&self, caller: &Caller, buffers: &[Allocation]) -> bool {
        let own = self.streams[self.current].open_spans().find(|span| span.owner == *caller);
        let is_own = |span| own.is_some_and(|own| Arc::ptr_eq(own, span));
        self.runs && !Spans::of(buffers).0.iter().all(is_own)
    }

    /// Waits for the launches that `buffers` depend on, and says whether any of them faulted.
    pub fn wait_for_fault_in(&mut self, buffers: &[Allocation]) -> Result<bool, Error> {
        let (spans, current) = (Spans::of(buffers), self.current);
        for stream in 0..self.streams.len() {
            if self.streams[stream].open_spans().any(|span| spans.contains(span)) {
                self.on(stream, Self::collect_now)?;
            }
        }
        self.on(current, |_| Ok(spans.0.iter().any(|span| span.outcome.wait().is_err())))
    }

    /// The spans that any wait of `waiter` reports on: those that its commands depend on, and those
    /// of its thread on streams that it has `seen`, or that are closed.
    pub fn concerns(&self, waiter: &Caller, seen: &Seen) -> Spans {
        let mut concerns = Spans::default();
        for (caller, spans) in self.callers.iter().filter(|(one, _)| one.shares_thread(waiter)) {
            let is_earlier = |span: &Span| caller.has_closed() || seen.includes(span.start);
            let is_due =
                |span: &Span| caller == waiter || span.owner == *caller && is_earlier(span);
            spans.0.iter().filter(|span| is_due(span)).for_each(|span| concerns.add(span));
        }
        concerns
    }

    /// Waits for every stream, so that later launches share no span with earlier. It gives the time.
    pub fn close_spans(&mut self) -> Result<u64, Error> {
        self.collect_all().map(|()| self.now)
    }

    /// A fault of what the thread of `caller` has launched on any stream since the spans were closed
    /// at `start`.
    pub fn take_fault_since(&mut self, caller: &Caller, start: u64) -> Result<(), Error> {
        self.close_spans()?;
        let spans = self.callers.iter().flat_map(|(_, spans)| &spans.0);
        let mut own =
            spans.filter(|span| span.owner.shares_thread(caller) && span.start.time > start);
        own.try_for_each(|span| span.tell(&span.owner, None))
    }

    /// Forgets the callers that have nothing more to be told.
    pub fn prune_callers(&mut self) {
        self.callers.retain_mut(|(caller, spans)| {
            spans.prune_caller(caller);
            !spans.0.is_empty()
        });
    }
}
