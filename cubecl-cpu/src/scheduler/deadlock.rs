//! Explains why no unit of a cube can move.

use super::Scheduler;
use super::code::{Instruction, Team};
use crate::check::{self, Fault};
use cubecl_ir::Location;
use std::cmp::Reverse;

/// How many other blocked lines a message names.
const MAX_OTHERS: usize = 3;

impl Scheduler<'_, '_> {
    /// Reports a deadlock, unless every unit has reached the end.
    pub(super) fn check_all_ended(&mut self) -> Result<(), Fault> {
        self.check_collectives(Team::Warpgroup)?;
        self.check_collectives(Team::Cube)?;
        let (mut waits, mut blocked) = (Vec::new(), Vec::<(Location, u32)>::new());
        for (&counter, unit) in self.counters.iter().zip(0..) {
            let location = match self.code[counter] {
                Instruction::Wait(barrier, _) => {
                    let location = self.machine.program.location(barrier.site);
                    waits.push((location, self.machine.shortfall(barrier, unit)?));
                    location
                }
                Instruction::Collective { location, .. } => location,
                _ => continue,
            };
            if blocked.iter().all(|&(other, _)| other != location) {
                blocked.push((location, unit));
            }
        }
        // The phase that is nearest its end is the likeliest cause: the others wait for its waiters.
        let Some((location, wait)) = waits.iter().min_by_key(|(_, wait)| Reverse(wait.progress))
        else {
            return match blocked.first() {
                Some(&(location, unit)) => {
                    let cause =
                        format!("deadlock: unit {unit} waits here for units that never come");
                    Err(Fault::new(location, cause))
                }
                None => Ok(()),
            };
        };
        let mut cause = format!("deadlock: {}", wait.cause);
        for (other, unit) in blocked.iter().filter(|(other, _)| other != location).take(MAX_OTHERS)
        {
            cause += &format!("; unit {unit} waits at {other}");
        }
        Err(Fault::new(*location, cause))
    }

    /// Reports a step that part of a team has missed, unless a blocked mbarrier wait explains that.
    fn check_collectives(&self, kind: Team) -> Result<(), Fault> {
        for (&counter, unit) in self.counters.iter().zip(0..) {
            let Instruction::Collective { team, location, .. } = self.code[counter] else {
                continue;
            };
            let units = self.team(unit, kind.size());
            let instructions = || self.counters_of(&units).iter().map(|&at| self.code[at]);
            let has_waits = instructions().any(|at| matches!(at, Instruction::Wait(..)));
            let has_ended = instructions().any(|at| matches!(at, Instruction::End));
            if team != kind || has_waits && !has_ended {
                continue;
            }
            let (reached, missing): (Vec<_>, Vec<_>) =
                units.partition(|&unit| self.counters[unit as usize] == counter);
            let whole = match team {
                Team::Warpgroup => check::whole_warpgroup(&reached, location),
                Team::Cube => check::whole_cube(&reached, self.machine.program.units, location),
            };
            whole.map_err(|mut fault| {
                fault.cause.extend(missing.first().map(|&unit| self.whereabouts(unit)));
                fault
            })?;
        }
        Ok(())
    }

    fn whereabouts(&self, unit: u32) -> String {
        let location = match self.code[self.counters[unit as usize]] {
            Instruction::Wait(barrier, _) => self.machine.program.location(barrier.site),
            Instruction::Collective { location, .. } => location,
            Instruction::End => return format!("; unit {unit} has ended"),
            _ => return format!("; unit {unit} has skipped it"),
        };
        format!("; unit {unit} waits at {location}")
    }
}
