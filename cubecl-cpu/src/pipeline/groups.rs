//! Commit groups, by which TMA stores and wgmmas are awaited.

use cubecl_ir::Location;
use std::collections::VecDeque;

/// One actor's operations. A group is represented by the line of its first one, if it has any.
#[derive(Clone, Default)]
pub(crate) struct Groups {
    uncommitted: Option<Location>,
    /// Each pending group and the time of its commit, oldest first.
    committed: VecDeque<(Option<Location>, u32)>,
    /// The operations issued before this time have been awaited.
    pub retired: u32,
}

impl Groups {
    pub(crate) fn issue(&mut self, location: Location) {
        self.uncommitted.get_or_insert(location);
    }

    pub(crate) fn commit(&mut self, time: u32) {
        self.committed.push_back((self.uncommitted.take(), time));
    }

    /// Retires all but the `pending` newest groups. Returns whether they held any operation.
    pub(crate) fn wait(&mut self, pending: u32) -> bool {
        let count = self.committed.len().saturating_sub(pending as usize);
        let newest = self.committed.drain(..count).rfind(|(first, _)| first.is_some());
        self.retired = newest.map_or(self.retired, |(_, time)| time);
        newest.is_some()
    }

    /// The line of the oldest operation that has not been awaited.
    pub(crate) fn in_flight(&self) -> Option<Location> {
        self.committed.iter().find_map(|&(first, _)| first).or(self.uncommitted)
    }
}
