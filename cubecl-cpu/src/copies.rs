//! Asynchronous copies. The scalars move at once, and the checker keeps every unit away from them
//! until the one that copies has waited.

use crate::check::{Actor, Fault};
use crate::machine::Machine;
use crate::memory::{Target, read, write};
use crate::program::{Access, Transfer};
use std::collections::VecDeque;
use std::ops::Range;

/// A unit's copies that it has not waited for.
#[derive(Clone, Default)]
pub struct Flights {
    /// How many groups it has closed.
    closed: u32,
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
    pub fn start_copy(&mut self, copy: &Transfer, active: &[u32]) -> Result<(), Fault> {
        let (to, from, width) = (copy.to.memory, copy.from.memory, copy.width);
        self.claim(&copy.from, width, active)?;
        // Only the units that want their item have a source.
        let mut sources = std::mem::take(&mut self.targets).into_iter().peekable();
        self.claim(&copy.to, width, active)?;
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

    /// Aims at one end of a copy, and marks it as in flight.
    fn claim(&mut self, end: &Access, width: usize, active: &[u32]) -> Result<(), Fault> {
        self.aim(end, width, active)?;
        let Some(mut watch) = self.checker.watch(end.memory, end.site) else { return Ok(()) };
        for &Target { unit, first } in &self.targets {
            let (flights, scalars) = (&mut self.flights[unit as usize], first..first + width);
            scalars.clone().try_for_each(|at| watch.start_copy(Actor::unit(unit), at))?;
            flights.ends.push_back(End { group: flights.closed, memory: end.memory, scalars });
        }
        Ok(())
    }

    pub fn commit_copies(&mut self, active: &[u32]) {
        active.iter().for_each(|&unit| self.flights[unit as usize].closed += 1);
    }

    /// Finishes all but the `unfinished` newest of each unit's closed groups.
    pub fn wait_copies(&mut self, unfinished: u32, active: &[u32]) {
        for &unit in active {
            self.land(unit, self.flights[unit as usize].closed.saturating_sub(unfinished));
        }
    }

    /// A cube's end finishes what nobody waited for.
    pub fn finish_copies(&mut self) {
        for unit in 0..self.program.units {
            self.land(unit, u32::MAX);
            self.flights[unit as usize].closed = 0;
        }
    }

    fn land(&mut self, unit: u32, groups: u32) {
        let ends = &mut self.flights[unit as usize].ends;
        while let Some(End { memory, scalars, .. }) = ends.pop_front_if(|end| end.group < groups) {
            self.checker.finish_copy(Actor::unit(unit), memory, scalars);
        }
    }
}
