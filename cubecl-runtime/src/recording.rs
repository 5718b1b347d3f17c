//! Sequences of launches that are recorded once and run many times.

use crate::backend::Opaque;
use crate::client::lock;
use crate::command::Command;
use crate::state::State;
use crate::{Client, Error};
use std::fmt;
use std::sync::{Arc, Mutex};

/// Work that [`Client::record`] has kept. It keeps its buffers alive.
pub struct Recording {
    /// Before the commands, whose memory it uses.
    graph: Option<Opaque>,
    commands: Vec<Command>,
    client: Client,
}

/// The commands so far, until the recording ends.
pub(crate) struct Recorder(Mutex<Option<Vec<Command>>>);

impl Recorder {
    pub fn push(&self, command: Command) -> Result<(), Error> {
        let ended = || Error::InvalidArgument("this client's recording has ended".into());
        lock(&self.0).as_mut().ok_or_else(ended).map(|commands| commands.push(command))
    }
}

impl Client {
    /// Keeps the launches, writes and copies that `work` gives its client, instead of running them.
    /// It returns them with `work`'s own result, such as the buffers that it made.
    ///
    /// Each [`Recording::replay`] repeats them on the same buffers with the same scalars, for much
    /// less of the host's time. Write new inputs to those buffers between replays. A buffer that
    /// `work` makes holds zeros until the first. `work` cannot read, wait, tune or time.
    pub fn record<T>(
        &self,
        work: impl FnOnce(&Client) -> Result<T, Error>,
    ) -> Result<(Recording, T), Error> {
        self.refuse_in_recording("record")?;
        let recorder = Arc::new(Recorder(Mutex::new(Some(Vec::new()))));
        let result = work(&Self { recorder: Some(recorder.clone()), ..self.clone() });
        let commands = lock(&recorder.0).take().unwrap_or_default();
        let result = result?;
        let graph = self.on_stream(|state| state.retrying(|state| state.graph(&commands)))?;
        Ok((Recording { graph, commands, client: self.clone() }, result))
    }

    pub(crate) fn refuse_in_recording(&self, action: &str) -> Result<(), Error> {
        match self.recorder {
            Some(_) => Err(Error::InvalidArgument(format!("a recording cannot {action}"))),
            None => Ok(()),
        }
    }
}

impl State {
    fn graph(&mut self, commands: &[Command]) -> Result<Option<Opaque>, Error> {
        // A launch that prints is given a new number each time.
        let prints =
            |one: &_| matches!(one, Command::Launch { kernel, .. } if kernel.prints.is_some());
        if commands.is_empty() || commands.iter().any(prints) || !self.queue.start_graph()? {
            return Ok(None);
        }
        let issued = commands.iter().try_for_each(|command| self.issue(command));
        issued.and(self.queue.end_graph()).map(Some)
    }
}

impl Recording {
    /// Queues the work, on the client that recorded it.
    pub fn replay(&self) -> Result<(), Error> {
        let _span = tracing::trace_span!("replay", commands = self.commands.len()).entered();
        self.client.on_stream(|state| match &self.graph {
            Some(graph) if state.profile.is_none() => {
                self.commands.iter().try_for_each(|command| state.admit(command))?;
                state.queue.replay(graph)
            }
            _ => self.commands.iter().try_for_each(|command| state.run(command)),
        })
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recording({} commands on {})", self.commands.len(), self.client.info().id())
    }
}
