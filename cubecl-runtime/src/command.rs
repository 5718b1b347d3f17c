//! The commands that need nothing of the host once they are queued, and so can be recorded.

use crate::backend::Opaque;
use crate::span::Caller;
use crate::state::State;
use crate::{Allocation, Client, CompiledKernel, Error, tune};
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a launch must not allocate")]
pub(crate) enum Command {
    Clear(Allocation),
    Copy {
        from: (Allocation, u64),
        to: (Allocation, u64),
        bytes: u64,
    },
    Launch {
        kernel: Arc<CompiledKernel>,
        cube_count: [u32; 3],
        buffers: SmallVec<[Allocation; 16]>,
        params: SmallVec<[u32; 64]>,
    },
}

impl Command {
    /// The buffers that it may read.
    pub fn inputs(&self) -> &[Allocation] {
        match self {
            Self::Clear(_) => &[],
            Self::Copy { from, .. } => std::slice::from_ref(&from.0),
            Self::Launch { buffers, .. } => buffers,
        }
    }

    pub fn polls_faults(&self) -> bool {
        matches!(self, Self::Launch { kernel, .. } if kernel.polls_faults)
    }
}

impl Client {
    /// Queues a command, or adds it to the recording that is being made.
    pub(crate) fn submit(&self, command: Command) -> Result<(), Error> {
        match self.recorder() {
            Some(recorder) => recorder.push(command),
            None => self.on_stream(|state| state.run(&self.caller(), &command)),
        }
    }
}

impl State {
    pub fn run(&mut self, caller: &Caller, command: &Command) -> Result<(), Error> {
        // A loop polls only its own fault word, so it could spin for ever on another's results.
        let is_skipped = command.polls_faults()
            && self.depends_on_other_spans(caller, command.inputs())
            && self.wait_for_fault_in(command.inputs())?;
        let word = self.admit(caller, command)?;
        if is_skipped {
            return Ok(());
        }
        let issue = |state: &mut Self| state.retrying(|state| state.issue(command, word));
        match command {
            Command::Launch { kernel, .. } if self.profile.is_some() => {
                self.profiled(kernel, issue)
            }
            _ => issue(self),
        }
    }

    /// Prepares the stream for a command that is about to be queued. It returns the position of the
    /// fault word, which only a launch uses.
    pub fn admit(&mut self, caller: &Caller, command: &Command) -> Result<usize, Error> {
        match command {
            Command::Clear(buffer) => {
                self.order([(buffer.block(), true)])?;
                buffer.overwrite(0, buffer.bytes());
                Ok(0)
            }
            Command::Copy { from: (from, _), to: (to, offset), bytes } => {
                self.order([(from.block(), false), (to.block(), true)])?;
                to.overwrite(*offset, *bytes);
                self.spread(caller, None, [from], [to]);
                Ok(0)
            }
            Command::Launch { kernel, buffers, .. } => {
                let word = self.fault_word(caller)?;
                let uses = || buffers.iter().zip(kernel.writable.iter().copied());
                let launch = self.order(uses().map(|(buffer, writes)| (buffer.block(), writes)))?;
                let written = uses().filter_map(|(buffer, writes)| writes.then_some(buffer));
                self.spread(caller, Some(word), buffers, written);
                self.streams[self.current].fault_words[word].may_be_set |= kernel.reports_faults();
                kernel.set_last_launch(launch);
                tune::note_launch(kernel);
                Ok(word)
            }
        }
    }

    /// Gives the queue a command.
    pub fn issue(&mut self, command: &Command, word: usize) -> Result<(), Error> {
        match command {
            Command::Clear(buffer) => self.queue.clear(buffer.memory(), buffer.bytes()),
            Command::Copy { from, to, bytes } => {
                self.queue.copy((from.0.memory(), from.1), (to.0.memory(), to.1), *bytes)
            }
            Command::Launch { kernel, cube_count, buffers, params } => {
                let _span =
                    tracing::trace_span!("launch", kernel = kernel.name, ?cube_count).entered();
                let mut memories: SmallVec<[&Opaque; 18]> =
                    buffers.iter().map(Allocation::memory).collect();
                let stream = &mut self.streams[self.current];
                let mut params = SmallVec::<[u32; 64]>::from_slice(params);
                if let Some(sites) = &kernel.prints {
                    let (number, memory) = stream.prints.admit(sites, &mut *self.queue)?;
                    params.push(number);
                    memories.push(memory);
                }
                let word = &mut stream.fault_words[word];
                if kernel.polls_faults && word.found.is_some() {
                    // An interpreter has no fault word by which to end its loops.
                    return Ok(());
                }
                memories.extend(kernel.reports_faults().then_some(&word.memory));
                match self.queue.launch(&kernel.program, *cube_count, &memories, &params) {
                    Err(fault @ Error::Fault { .. }) => {
                        word.found.get_or_insert(fault);
                        Ok(())
                    }
                    launched => launched,
                }
            }
        }
    }
}
