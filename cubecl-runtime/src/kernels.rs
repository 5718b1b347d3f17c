//! The compiled kernels that a device keeps, and the codes of their faults.
//!
//! The device owns each kernel, and a client's cache only refers to it. So one that nothing else holds
//! can be evicted, once its launches have finished and their faults have been decoded.

use crate::state::State;
use crate::{CompiledKernel, Error};
use cubecl_ir::{FaultSite, Kernel};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most kernels that a device keeps, besides those of recordings.
pub(crate) const MAX_KERNELS: usize = 1024;

/// Eviction waits for the device, so it makes room for many.
const KEPT_KERNELS: usize = MAX_KERNELS / 4 * 3;

/// A kernel's name and fault sites.
type Named = (String, Vec<FaultSite>);

/// Each kernel's sites, by the code of the first. A download keeps the table that it began with, so
/// codes may be reused while it is on its way.
#[derive(Clone, Default)]
pub(crate) struct Sites(pub Arc<BTreeMap<u32, Arc<Named>>>);

impl Sites {
    /// Gives the lowest free codes to a kernel's sites, and returns the first.
    pub fn register(&mut self, kernel: &Kernel) -> u32 {
        let mut base = 1;
        for (&next, entry) in self.0.iter() {
            if (next - base) as usize >= kernel.faults.len().max(1) {
                break;
            }
            base = next + entry.1.len().max(1) as u32;
        }
        let entry = Arc::new((kernel.name.clone(), kernel.faults.clone()));
        Arc::make_mut(&mut self.0).insert(base, entry);
        base
    }

    /// The meaning of what a fault word held.
    pub fn decode(&self, code: u32) -> Option<Error> {
        let fault = self.0.range(..=code).next_back().and_then(|(base, entry)| {
            let FaultSite { cause, location } = entry.1.get((code - base) as usize)?;
            Some(Error::fault(&entry.0, *cause, location.file, location.line))
        });
        let stray = || Error::Device("an unchecked kernel wrote outside its buffers".into());
        (code != 0).then(|| fault.unwrap_or_else(stray))
    }
}

fn is_idle(kernel: &Arc<CompiledKernel>) -> bool {
    Arc::strong_count(kernel) == 1
}

impl State {
    /// Makes room for one more kernel.
    pub fn bound_kernels(&mut self) -> Result<(), Error> {
        match self.kernels.iter().filter(|kernel| is_idle(kernel)).count() >= MAX_KERNELS {
            true => self.evict_kernels(KEPT_KERNELS),
            false => Ok(()),
        }
    }

    /// Waits for every stream, and keeps only so many of the idle kernels: those launched last.
    pub fn evict_kernels(&mut self, kept: usize) -> Result<(), Error> {
        self.collect_all()?;
        self.queue.settle()?;
        let mut kernels = std::mem::take(&mut self.kernels);
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.last_launch().time));
        let mut idle = 0;
        for kernel in kernels {
            idle += usize::from(is_idle(&kernel));
            // Another thread may find it in a cache until the moment that it is unwrapped.
            match if idle > kept { Arc::try_unwrap(kernel) } else { Err(kernel) } {
                Ok(CompiledKernel { fault_base: Some(base), .. }) => {
                    Arc::make_mut(&mut self.sites.0).remove(&base);
                }
                Ok(_) => {}
                Err(kernel) => self.kernels.push(kernel),
            }
        }
        Ok(())
    }
}
