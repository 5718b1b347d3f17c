//! Turns the code that a faulting kernel stores into an error.

use crate::Error;
use cubecl_ir::{FaultSite, Kernel};
use std::collections::VecDeque;

/// The fault sites of every kernel compiled for a device, and the faults not yet returned.
#[derive(Default)]
pub(crate) struct Faults {
    /// Code `n` is entry `n - 1`.
    sites: Vec<(String, FaultSite)>,
    undelivered: VecDeque<Error>,
}

impl Faults {
    /// Gives codes to a kernel's sites, and returns the first.
    pub fn register(&mut self, kernel: &Kernel) -> u32 {
        let base = self.sites.len() as u32 + 1;
        self.sites.extend(kernel.faults.iter().map(|&site| (kernel.name.clone(), site)));
        base
    }

    /// Notes what the device's fault word held.
    pub fn record(&mut self, code: u32) {
        let Some(entry) = code.checked_sub(1) else { return };
        let error = match self.sites.get(entry as usize) {
            Some((kernel, FaultSite { cause, location })) => Error::Fault {
                kernel: kernel.clone(),
                cause: (*cause).into(),
                file: location.file,
                line: location.line,
            },
            None => Error::Device("an unchecked kernel wrote outside its buffers".into()),
        };
        self.defer(error);
    }

    /// Keeps an error for the next call that waits for the device.
    pub fn defer(&mut self, error: Error) {
        self.undelivered.push_back(error);
    }

    /// Returns the oldest error that no caller has seen.
    pub fn deliver(&mut self) -> Result<(), Error> {
        self.undelivered.pop_front().map_or(Ok(()), Err)
    }
}
