//! Sequences of launches that are recorded once and run many times.

use crate::backend::Opaque;
use crate::client::{Device, lock};
use crate::command::Command;
use crate::state::State;
use crate::{Client, Error};
use std::cell::RefCell;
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

thread_local! {
    /// The recordings that this thread is within, each of another device.
    static ACTIVE: RefCell<Vec<(Arc<Device>, Arc<Recorder>)>> = const { RefCell::new(Vec::new()) };
}

/// Until it is dropped, this thread's work on a device goes to a recorder.
struct Capture;

impl Capture {
    fn start(device: &Arc<Device>, recorder: &Arc<Recorder>) -> Self {
        ACTIVE.with_borrow_mut(|active| active.push((device.clone(), recorder.clone())));
        Self
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        ACTIVE.with_borrow_mut(Vec::pop);
    }
}

impl Client {
    /// Keeps the launches, writes, copies and replays that `work` queues, instead of running them.
    /// It returns them with `work`'s own result, such as the buffers that it made.
    ///
    /// On this thread, that is whatever goes to any client or stream of the device. Another thread's
    /// work is recorded only if it goes to the client that `work` is given, or to a clone of that.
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
        let capture = Capture::start(&self.device, &recorder);
        let result = work(&Self { recorder: Some(recorder.clone()), ..self.clone() });
        drop(capture);
        let commands = lock(&recorder.0).take().unwrap_or_default();
        let result = result?;
        let graph = self.on_stream(|state| state.retrying(|state| state.graph(&commands)))?;
        Ok((Recording { graph, commands, client: self.clone() }, result))
    }

    /// What takes this client's commands on this thread, if they are being recorded.
    pub(crate) fn recorder(&self) -> Option<Arc<Recorder>> {
        let of_device = |active: &RefCell<Vec<(Arc<Device>, Arc<Recorder>)>>| {
            let active = active.borrow();
            Some(active.iter().find(|(device, _)| Arc::ptr_eq(device, &self.device))?.1.clone())
        };
        self.recorder.clone().or_else(|| ACTIVE.try_with(of_device).ok()?)
    }

    pub(crate) fn refuse_in_recording(&self, action: &str) -> Result<(), Error> {
        match self.recorder() {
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
        let issued = commands.iter().try_for_each(|command| self.issue(command, 0));
        issued.and(self.queue.end_graph()).map(Some)
    }
}

impl Recording {
    /// Queues the work, on the client that recorded it.
    pub fn replay(&self) -> Result<(), Error> {
        let _span = tracing::trace_span!("replay", commands = self.commands.len()).entered();
        if let Some(recorder) = self.client.recorder() {
            return self.commands.iter().try_for_each(|command| recorder.push(command.clone()));
        }
        let caller = &self.client.caller();
        let may_skip_a_launch = |state: &State| {
            self.commands.iter().any(Command::polls_faults)
                && self
                    .commands
                    .iter()
                    .any(|one| state.depends_on_other_spans(caller, one.inputs()))
        };
        self.client.on_stream(|state| match &self.graph {
            // A graph has the stream's first fault word, which another thread may be using.
            Some(graph)
                if state.profile.is_none()
                    && state.fault_word(caller)? == 0
                    && !may_skip_a_launch(state) =>
            {
                self.commands.iter().try_for_each(|one| state.admit(caller, one).map(drop))?;
                state.queue.replay(graph)
            }
            _ => self.commands.iter().try_for_each(|command| state.run(caller, command)),
        })
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recording({} commands on {})", self.commands.len(), self.client.info().id())
    }
}
