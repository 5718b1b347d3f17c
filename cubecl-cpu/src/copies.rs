//! Asynchronous copies. The scalars move at once, and the checker reports any access to them
//! until the copying unit has waited.

use crate::check::{Actor, Fault};
use crate::machine::Machine;
use crate::memory::{Target, read, write};
use crate::program::{Access, Transfer};
use std::collections::VecDeque;
use std::ops::Range;

/// A unit's copies that it has not waited for.
#[derive(Clone, Default)]
pub(crate) struct PendingCopies {
    /// How many groups it has committed.
    committed: u32,
    /// Oldest first.
    ends: VecDeque<End>,
}

/// A copy's destination or its source.
#[derive(Clone)]
struct End {
    group: u32,
    memory: usize,
    scalars: Range<usize>,
}

impl Machine<'_> {
    pub(crate) fn start_copy(&mut self, copy: &Transfer, active: &[u32]) -> Result<(), Fault> {
        let (to, from, width) = (copy.to.memory, copy.from.memory, copy.width);
        self.start_end(&copy.from, width, active)?;
        // Only the units that want their item have a source.
        let mut sources = std::mem::take(&mut self.targets).into_iter().peekable();
        self.start_end(&copy.to, width, active)?;
        let size = self.program.memories[to].elem.size();
        for &Target { unit, first } in &self.targets {
            let source = sources.next_if(|source| source.unit == unit);
            for lane in 0..width {
                let data = self.memories[from].get();
                let bits = source.map_or(0, |source| read(data, size, source.first + lane));
                self.changes +=
                    u64::from(write(self.memories[to].get_mut(), size, first + lane, bits));
            }
        }
        Ok(())
    }

    /// Resolves one end of a copy, and marks it as in flight.
    fn start_end(&mut self, end: &Access, width: usize, active: &[u32]) -> Result<(), Fault> {
        self.resolve(end, width, active)?;
        let Some(mut watch) = self.checker.watch(end.memory, end.site) else { return Ok(()) };
        for &Target { unit, first } in &self.targets {
            let (copies, scalars) = (&mut self.copies[unit as usize], first..first + width);
            scalars.clone().try_for_each(|at| watch.start_copy(Actor::unit(unit), at))?;
            copies.ends.push_back(End { group: copies.committed, memory: end.memory, scalars });
        }
        Ok(())
    }

    pub(crate) fn commit_copies(&mut self, active: &[u32]) {
        active.iter().for_each(|&unit| self.copies[unit as usize].committed += 1);
    }

    /// Finishes all but the `pending` newest of each unit's committed groups.
    pub(crate) fn wait_copies(&mut self, pending: u32, active: &[u32]) {
        for &unit in active {
            self.retire_copies(unit, self.copies[unit as usize].committed.saturating_sub(pending));
        }
    }

    /// Finishes the copies that are still pending when a cube ends.
    pub(crate) fn finish_copies(&mut self) {
        for unit in 0..self.program.units {
            self.retire_copies(unit, u32::MAX);
            self.copies[unit as usize].committed = 0;
        }
    }

    fn retire_copies(&mut self, unit: u32, groups: u32) {
        let ends = &mut self.copies[unit as usize].ends;
        while let Some(End { memory, scalars, .. }) = ends.pop_front_if(|end| end.group < groups) {
            self.checker.finish_copy(Actor::unit(unit), memory, scalars);
        }
    }
}
