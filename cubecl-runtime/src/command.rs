//! The commands that need nothing of the host once they are queued, and so can be recorded.

use crate::backend::Opaque;
use crate::reports::Span;
use crate::state::State;
use crate::{Allocation, Client, CompiledKernel, Error};
use smallvec::SmallVec;
use std::sync::Arc;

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

impl Client {
    /// Queues a command, or adds it to the recording that this client makes.
    pub(crate) fn submit(&self, command: Command) -> Result<(), Error> {
        match &self.recorder {
            Some(recorder) => recorder.push(command),
            None => self.on_stream(|state| state.run(&command)),
        }
    }
}

impl State {
    pub fn run(&mut self, command: &Command) -> Result<(), Error> {
        self.admit(command)?;
        let issue = |state: &mut Self| state.retrying(|state| state.issue(command));
        match command {
            Command::Launch { kernel, .. } if self.profile.is_some() => {
                self.profiled(kernel, issue)
            }
            _ => issue(self),
        }
    }

    /// Prepares the stream for a command that is about to be queued.
    pub fn admit(&mut self, command: &Command) -> Result<(), Error> {
        match command {
            Command::Clear(buffer) => self.order([(buffer.block(), true)]).map(drop),
            Command::Copy { from, to, .. } => {
                self.order([(from.0.block(), false), (to.0.block(), true)]).map(drop)
            }
            Command::Launch { kernel, buffers, .. } => {
                let blocks = buffers.iter().map(Allocation::block);
                let launch = self.order(blocks.zip(kernel.writable.iter().copied()))?;
                kernel.set_last_launch(launch);
                let stream = &mut self.streams[self.current];
                let first = stream.uncollected.map_or(launch.time, |span| span.first);
                stream.uncollected = Some(Span { stream: launch.stream, first, last: launch.time });
                stream.may_have_faulted |= kernel.reports_faults();
                Ok(())
            }
        }
    }

    /// Gives the queue a command.
    pub fn issue(&mut self, command: &Command) -> Result<(), Error> {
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
                memories.extend(kernel.reports_faults().then_some(&stream.fault_word));
                self.queue.launch(&kernel.program, *cube_count, &memories, &params)
            }
        }
    }
}
