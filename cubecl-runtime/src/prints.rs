//! The buffer that kernels print to, which exists once one of them does.

use crate::lock::lock;
use crate::queue::{AnyQueue, At, Opaque};
use crate::{Error, host};
use cubecl_ir::{PRINT_BYTES, Print, PrintSite};
use std::sync::{Arc, Mutex};

/// What has reached the host, and has yet to be shown.
pub(crate) type Printed = Arc<Mutex<Vec<Print>>>;

/// Prints what has arrived. Call it on the program's own thread, where a test captures `print!`.
pub(crate) fn show(printed: &Printed) {
    let mut prints = lock(printed);
    // A console starts a line at each call.
    for run in prints.chunk_by(|a, b| a.to_stderr == b.to_stderr) {
        host::print(&String::from_iter(run.iter().map(|print| &*print.text)), run[0].to_stderr);
    }
    prints.clear();
}

/// The sites of each launch that has been able to print since the last download.
pub(crate) type Launches = Vec<Arc<[PrintSite]>>;

#[derive(Default)]
pub(crate) struct PrintBuffer {
    pub memory: Option<Opaque>,
    pub launches: Launches,
}

impl PrintBuffer {
    /// Gives a launch its number and the buffer.
    pub(crate) fn admit(
        &mut self,
        sites: &Arc<[PrintSite]>,
        queue: &mut dyn AnyQueue,
    ) -> Result<(u32, &Opaque), Error> {
        let memory = self.memory.take().map_or_else(|| queue.allocate(PRINT_BYTES.into()), Ok)?;
        let memory = self.memory.insert(memory);
        if self.launches.is_empty() {
            queue.clear(memory, PRINT_BYTES.into())?;
        }
        self.launches.push(sites.clone());
        Ok((self.launches.len() as u32, memory))
    }

    /// The part to download, if anything may have been printed.
    pub(crate) fn part(&self) -> Option<(At<'_, Opaque>, u64)> {
        let memory = self.memory.as_ref().filter(|_| !self.launches.is_empty())?;
        Some(((memory, 0), PRINT_BYTES.into()))
    }
}
