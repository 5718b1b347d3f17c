//! What all the clients and buffers of one open device share.

use crate::lock::lock;
use crate::prints::Printed;
use crate::queue::{AnyQueue, Compiler, Completion, Opaque};
use crate::state::{Block, State};
use crate::tune::Turns;
use crate::{Capabilities, DeviceInfo};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};

pub(crate) struct Device {
    pub info: DeviceInfo,
    /// [`Capabilities::is_checker`], which no client can take away.
    pub is_checker: bool,
    pub completion: Completion,
    state: Mutex<State>,
    pub printed: Printed,
    /// What dropped buffers have left, until `state` is next locked.
    returned: Mutex<Vec<Returned>>,
    pub compiler: Box<dyn Compiler<Program = Opaque>>,
    /// Whether a measurement is under way.
    pub is_timed: AtomicBool,
    pub tuners: Turns,
}

struct Returned {
    block: Block,
    was_lent: bool,
}

impl Device {
    pub(crate) fn new(
        info: DeviceInfo,
        capabilities: &Capabilities,
        compiler: Box<dyn Compiler<Program = Opaque>>,
        queue: Box<dyn AnyQueue>,
    ) -> Self {
        let is_checker = capabilities.is_checker;
        let state = State::new(queue, !is_checker, capabilities);
        Self {
            info,
            is_checker,
            completion: state.queue.completion(),
            printed: state.printed.clone(),
            state: Mutex::new(state),
            returned: Mutex::default(),
            compiler,
            is_timed: AtomicBool::new(false),
            tuners: Turns::default(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.with_returns(lock(&self.state))
    }

    /// Frees a dropped buffer's block, now or when the state is next locked. This thread may hold
    /// the lock already: wgpu runs the program's callbacks within our calls, and they may drop buffers.
    pub(crate) fn take_back(&self, block: Block, was_lent: bool) {
        lock(&self.returned).push(Returned { block, was_lent });
        drop(self.state.try_lock().map(|state| self.with_returns(state)));
    }

    fn with_returns<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let next = || lock(&self.returned).pop();
        std::iter::from_fn(next).for_each(|one| state.free(one.block, one.was_lent));
        state
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // Locking frees the blocks that are still waiting in `returned`.
        drop(self.state());
    }
}
