//! Holds commands back from the device while they are being recorded.

use crate::Error;
use crate::command::Command;
use crate::lock::lock;
use crate::open_device::Device;
use std::cell::RefCell;
use std::sync::{Arc, Mutex};

/// The commands so far, until the recording ends.
pub(crate) struct Recorder(Mutex<Option<Vec<Command>>>);

impl Recorder {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// The recorder that has captured this thread's work on `device`, if one has.
    pub(crate) fn capturing(device: &Arc<Device>) -> Option<Arc<Self>> {
        let find = |all: &RefCell<Vec<Active>>| {
            let all = all.borrow();
            all.iter().find(|one| Arc::ptr_eq(&one.device, device)).map(|one| one.recorder.clone())
        };
        ACTIVE.try_with(find).ok()?
    }

    pub(crate) fn push(&self, command: Command) -> Result<(), Error> {
        let ended = || Error::InvalidArgument("this client's recording has ended".into());
        lock(&self.0).as_mut().ok_or_else(ended).map(|commands| commands.push(command))
    }

    /// Ends the recording.
    pub(crate) fn finish(&self) -> Vec<Command> {
        lock(&self.0).take().unwrap_or_default()
    }
}

struct Active {
    device: Arc<Device>,
    recorder: Arc<Recorder>,
}

thread_local! {
    /// The recordings that this thread is within, each of another device.
    static ACTIVE: RefCell<Vec<Active>> = const { RefCell::new(Vec::new()) };
}

/// Until it is dropped, this thread's work on a device goes to a recorder.
pub(crate) struct Capture;

impl Capture {
    pub(crate) fn start(device: &Arc<Device>, recorder: &Arc<Recorder>) -> Self {
        ACTIVE.with_borrow_mut(|active| {
            active.push(Active { device: device.clone(), recorder: recorder.clone() })
        });
        Self
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        ACTIVE.with_borrow_mut(Vec::pop);
    }
}
