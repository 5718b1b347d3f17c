//! Numbers the places where kernels can fault, so that one word can name any of them.

use crate::Error;
use cubecl_ir::{FaultSite, Kernel};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct KernelSites {
    kernel: String,
    sites: Vec<FaultSite>,
}

/// Each kernel's sites, by the code of the first. A download keeps the table that it began with, so
/// codes may be reused while it is on its way.
#[derive(Clone, Default)]
pub(crate) struct Sites(pub Arc<BTreeMap<u32, Arc<KernelSites>>>);

impl Sites {
    /// Gives the lowest free codes to a kernel's sites, and returns the first.
    pub(crate) fn register(&mut self, kernel: &Kernel) -> u32 {
        let mut base = 1;
        for (&next, entry) in self.0.iter() {
            if (next - base) as usize >= kernel.faults.len().max(1) {
                break;
            }
            base = next + entry.sites.len().max(1) as u32;
        }
        let entry =
            Arc::new(KernelSites { kernel: kernel.name.clone(), sites: kernel.faults.clone() });
        Arc::make_mut(&mut self.0).insert(base, entry);
        base
    }

    /// Frees the codes that [`register`](Self::register) gave from `base`.
    pub(crate) fn remove(&mut self, base: u32) {
        Arc::make_mut(&mut self.0).remove(&base);
    }

    /// The meaning of what a fault word held.
    pub(crate) fn decode(&self, code: u32) -> Option<Error> {
        let fault = self.0.range(..=code).next_back().and_then(|(base, entry)| {
            let FaultSite { cause, location } = entry.sites.get((code - base) as usize)?;
            Some(Error::fault(&entry.kernel, *cause, location.file, location.line))
        });
        let stray = || Error::Device("an unchecked kernel wrote outside its buffers".into());
        (code != 0).then(|| fault.unwrap_or_else(stray))
    }
}
